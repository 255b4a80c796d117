"""What the owner says should run."""

import base64
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from leaseguard.model.agent import AgentSeen
from leaseguard.model.charge import Charge, Margin
from leaseguard.model.event import About, Key, Subject
from leaseguard.model.launch import Collection, Launch, Resume
from leaseguard.model.money import ZERO, UsdLimit
from leaseguard.model.operation import Operation
from leaseguard.model.provider import Traits, traits_of
from leaseguard.model.quote import Estimate, Seconds, Work
from leaseguard.model.rental import EndedBy, Facts, RentalState
from leaseguard.model.snapshot import (
    Attempt,
    HookRestore,
    Rollback,
    Snapshot,
    SnapshotFailure,
    SnapshotMethod,
)
from leaseguard.model.tenant import Booking
from leaseguard.model.times import Duration, format_duration
from leaseguard.model.values import AccountName, Name, Note, RentalId, Value, or_none

JobKind = Literal["batch", "service"]
JobState = Literal[
    "admitted",
    "running",
    "pausing",
    "closing",
    "paused",
    "budget_exceeded",
    "lost",
    "resuming",
    "finished",
]
RESTING: tuple[JobState, ...] = ("paused", "budget_exceeded", "lost")

AtLimit = Literal["pause", "stop", "erase", "page"]

MARKER = "LEASEGUARD_JOB"
MEMBER = "LEASEGUARD_MEMBER"
MOST_RENTALS_A_JOB = 1000  # open ones: a job is one table item
_NO_BOOKING = Booking()  # Jobs share it, where a plain default would be copied for each.
FEW_RENTALS = 8  # Up to so many are read one by one, and more by a list.
MOST_RENTALS_A_CALL = 64  # they are bound in one transaction with the job


def _check_hash(text: str) -> str:
    """In base64, as the chain writes it."""
    try:
        digest = bytes.fromhex(text) if len(text) == 64 else base64.b64decode(text, validate=True)
    except ValueError:
        digest = b""
    if len(digest) != 32:
        raise ValueError("give the manifest's SHA-256, in hex or base64")
    return base64.b64encode(digest).decode()


class Expect(Value):
    """How to know a deployment, in case its deploy call never answers."""

    dseq: RentalId | None = None
    manifest_hash: Annotated[str, AfterValidator(_check_hash)] | None = None

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.dseq is None) == (self.manifest_hash is None):
            raise ValueError("give either dseq or manifest_hash")
        return self


class Expected(Value):
    manifest_hash: str
    since: datetime


Labels = Annotated[dict[AccountName, Note], Field(max_length=8)]
Rentals = Annotated[tuple[RentalId, ...], Field(max_length=MOST_RENTALS_A_CALL)]
Off = Literal["none"]


class Naming(Value):
    """Rentals that the owner says belong to a job."""

    rentals: Rentals = ()
    expect: Expect | None = None
    by_hand: StrictBool = Field(False, description="A person started them: no default runtime.")
    discard: StrictBool = Field(False, description="Take them even if that ends them at once.")

    @property
    def named(self) -> tuple[str, ...]:
        """An expected dseq is a rental that may not exist yet."""
        dseq = self.expect and self.expect.dseq
        return (*self.rentals, dseq) if dseq else self.rentals


class Registration(Naming):
    """The body of `PUT /v1/jobs/{id}`."""

    account: AccountName
    kind: JobKind
    tenant: Name | None = None
    quote: Name | None = None
    cap_usd: UsdLimit | None = None
    max_runtime: Annotated[Duration | Off | None, or_none(Duration)] = None
    snapshot: SnapshotMethod | None = None
    limit_wins: StrictBool | None = None
    launch: Launch | None = None
    labels: Labels | None = None


class Amendment(Naming):
    """The body of `PATCH /v1/jobs/{id}`. Null leaves a field as it is, and "none" removes it."""

    cap_usd: Annotated[UsdLimit | Off | None, or_none(UsdLimit)] = None
    max_runtime: Annotated[Duration | Off | None, or_none(Duration)] = None
    snapshot: Annotated[SnapshotMethod | Off | None, or_none(SnapshotMethod)] = None
    limit_wins: StrictBool | None = None
    launch: Launch | None = None
    tenant: Name | None = None
    labels: Labels | None = None
    release: Rentals = ()
    ended: Rentals = Field((), description="You have just ended these, so they are read now.")
    preview: StrictBool = Field(False, description="Answer as if it were done, and store nothing.")

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if both := set(self.release) & set(self.named):
            raise ValueError(f"release: {min(both)} is in rentals too; take it out of one")
        if len(self.release) + len(self.rentals) + len(self.ended) > MOST_RENTALS_A_CALL:
            most = f"{MOST_RENTALS_A_CALL} ids in all"
            raise ValueError(
                f"give rentals, release and ended {most}, and the rest in another call"
            )
        return self


class Finish(Value):
    """The body of `POST /v1/jobs/{id}/finish`."""

    discard: StrictBool = False
    outcome: Literal["succeeded", "failed", "cancelled"] | None = None
    work: Work | None = None  # as done, if not as quoted
    startup_seconds: Seconds | None = None  # from a pod's start to its first work


class JobRental(Facts):
    """A job's own meter on one rental, so that a limit can be judged from the job alone."""

    id: str
    kind: str | None = None  # None until a read has shown it.
    state: RentalState | Literal["named"] = "named"
    banked_usd: Decimal = ZERO  # spent before `since`
    rate_usd: Decimal = ZERO  # for each tick from `since` on
    since: Decimal = ZERO
    started: Decimal | None = None  # tick; tells one run of a pod from the next
    running_since: datetime | None = None
    earlier_seconds: int = 0  # the length of its earlier runs
    prior_usd: Decimal = ZERO  # Other jobs have counted this much of it.
    funded_usd: Decimal = ZERO
    refund_usd: Decimal | None = None
    priced: bool = True
    has_disk: bool = False
    has_volume: bool = False
    volumes: tuple[str, ...] = ()  # The first release did not store their ids.
    came_used: bool = False  # Its disk had been in use before, and no pause has saved it since.
    containers: int = 1
    persistent_volumes: int = 0
    manifest_hash: str | None = None
    by_hand: bool = False  # It was not launched for the job, so the default runtime spares it.
    wanted: bool = False  # The owner has named it, and has not given it up for a retry.
    unrestored: bool = False  # The job's hook has yet to restore into it.
    restore_error: str | None = None  # That has failed, and the hook is asked no more.
    doubted: bool = False
    seen_until: Decimal | None = None  # A read last showed it then. None: the last pass did.
    missed_at: Decimal | None = None  # Lists have lacked it since, and it has not been asked for.
    closed_at: Decimal | None = None  # The provider accepted the guard's close then.
    run_rate_usd: Decimal | None = None  # It has this rate again if it is started.
    reason: str | None = None
    ended_by: EndedBy | None = None

    @property
    def name(self) -> None:
        """A job knows its rentals by their ids alone."""


class Relaunches(Value):
    """Rentals that began when their job was past its limit."""

    count: int
    first_at: datetime
    last_at: datetime
    spent_before_usd: Decimal


class Finishing(Value):
    """The owner's call to finish, which also covers rentals that no read had shown by then."""

    at: datetime
    discard: bool = False


class Job(Subject, key=Key("job", ("id",))):
    id: str
    account: str
    provider: str
    kind: JobKind
    tenant: str | None = None
    estimate: Estimate | None = None
    launch_digest: str | None = None
    registered_launch: str | None = None  # The digest that a repeat of its registration must have.
    registration: Registration  # as first given, to tell a repeat from a change
    created_at: datetime
    cap_usd: Decimal | None
    max_runtime: Duration | None
    runtime_is_default: bool = False
    limit_wins: bool
    snapshot_method: SnapshotMethod | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    state: JobState = "admitted"
    state_since: datetime
    reason: str | None = None
    attempts: int = 1
    launch_by: datetime | None = None
    attempt_at: datetime | None = None  # its owner may launch, and no run since has been seen
    expected: Expected | None = None
    finishing: Finishing | None = None
    rentals: tuple[JobRental, ...] = ()
    released: tuple[str, ...] = ()  # Their agents still report, and must be told to stand down.
    banked_usd: dict[str, Decimal] = Field(default_factory=dict)  # by UTC month
    margins: dict[str, Margin] = Field(default_factory=dict)  # of `banked_usd`
    earlier_usd: dict[str, Decimal] = Field(default_factory=dict)  # before its pods were its own
    new_charges: tuple[tuple[str, Charge], ...] = Field(default=(), exclude=True)  # by rental
    deposited_usd: dict[str, Decimal] = Field(default_factory=dict)
    refunded_usd: dict[str, Decimal] = Field(default_factory=dict)
    last_rate_usd_per_hour: Decimal = ZERO
    head_start: timedelta = timedelta(0)  # on its limit, because others are due with it
    save_by: datetime | None = None  # The hold has kept it from its pause, so it has until then.
    runs: int = 0  # how often it has begun running
    churned_at: datetime | None = None  # Its rentals last came and went quickly then.
    relaunches: Relaunches | None = None
    passed_cap_usd: Decimal | None = None  # Its owner knows that it has passed this cap.
    stopped_by: str | None = None  # the cost layer that last stopped it
    booking: Booking = Field(default_factory=lambda: _NO_BOOKING)  # Its tenant's books have this.
    granted_usd: Decimal | None = None  # less than its cap, where its tenant had no more
    generation: int = 0
    operation: Operation | None = None
    snapshotting: Attempt | None = None
    snapshots: tuple[Snapshot, ...] = ()  # verified ones, the newest last
    snapshot_failure: SnapshotFailure | None = None
    unreleased: str | None = None  # an attempt for which its hook may still hold the workload
    last_running: tuple[str, ...] = ()  # the rentals that billed when it last stopped
    closed_over: str | None = None  # This snapshot has all that it held when it last came to rest.
    rescued_for: datetime | None = None  # the deadline of a reclaim
    resume: Resume | None = None
    collection: Collection | None = None
    rollback: Rollback | None = None
    awaited: tuple[str, ...] = ()  # These members have not been restored since it came to rest.
    hook_restore: HookRestore | None = None
    agents: dict[str, AgentSeen] = Field(default_factory=dict)  # by rental and name

    @property
    def traits(self) -> Traits:
        return traits_of(self.provider)

    @property
    def paths(self) -> tuple[str, ...]:
        return self.snapshot_method.paths if self.snapshot_method else ()

    @property
    def hook(self) -> str | None:
        return self.snapshot_method.hook if self.snapshot_method else None

    @property
    def runtime(self) -> timedelta | None:
        """Its runtime, unless that applies to none of its rentals."""
        rentals = self.open_rentals
        spared = self.runtime_is_default and rentals and all(each.by_hand for each in rentals)
        return None if spared else self.max_runtime

    def runtime_of(self, rental: JobRental) -> timedelta | None:
        return None if self.runtime_is_default and rental.by_hand else self.max_runtime

    @property
    def stopped_pods(self) -> tuple[JobRental, ...]:
        """Those that ran until it came to rest, and can be started again."""
        stopped = (each for each in self.rentals if each.state == "stopped" and each.can_stop)
        return tuple(each for each in stopped if each.id in self.last_running)

    @property
    def limit_usd(self) -> Decimal | None:
        if self.cap_usd is None or self.granted_usd is None:
            return self.cap_usd
        return min(self.cap_usd, self.granted_usd)

    @property
    def billing(self) -> tuple[JobRental, ...]:
        return tuple(rental for rental in self.rentals if rental.state == "billing")

    @property
    def open_rentals(self) -> tuple[JobRental, ...]:
        return tuple(rental for rental in self.rentals if rental.state != "ended")

    @property
    def is_full(self) -> bool:
        return len(self.open_rentals) >= MOST_RENTALS_A_JOB

    def rental(self, rental_id: str) -> JobRental | None:
        return next((rental for rental in self.rentals if rental.id == rental_id), None)

    def is_billing(self, rental_id: str) -> bool:
        return any(rental.id == rental_id and rental.state == "billing" for rental in self.rentals)

    def stored(self) -> Self:
        return super().stored().but(new_charges=())

    def with_agent(self, agent: AgentSeen) -> Self:
        return self.but(agents=self.agents | {agent.key: agent})

    def why(self, cause: str) -> str:
        if cause == "runtime" and self.max_runtime:
            return f"it reached its runtime of {format_duration(self.max_runtime)}"
        if cause == "cap":
            return "it reached its cap" if self.granted_usd is None else "its tenant's cap is spent"
        if cause == "collect":
            return "the time for collecting its output is over"
        return "its owner asked for a pause"

    def about(self) -> About:
        return About("job", account=self.account, job=self.id)
