"""What the owner says should run."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Self

from pydantic import Field

from leaseguard.model.activity import Activity, Closing, HookCall, Resuming, Saving, Timer
from leaseguard.model.agent import AgentSeen
from leaseguard.model.job_parts import Admission, Snapshots, Spend, Starts, Stops, Terms
from leaseguard.model.job_rental import JobRental, Origin
from leaseguard.model.launch import Collection, NextRun, Resume
from leaseguard.model.policy import UnderPolicy
from leaseguard.model.provider import Traits, traits_of
from leaseguard.model.record import Key
from leaseguard.model.snapshot import (
    PendingSnapshot,
)
from leaseguard.model.subject import About, Subject
from leaseguard.model.times import format_duration
from leaseguard.model.words import RESTING, JobKind, JobState

MARKER = "LEASEGUARD_JOB"
MEMBER = "LEASEGUARD_MEMBER"
MOST_RENTALS_A_JOB = 1000  # A job is one table item, so it can have only this many open rentals.
FEW_RENTALS = 8  # Up to this many rentals are read one by one, and more are read from a list.


class Job(Subject, key=Key("job", ("id",))):
    id: str
    account: str
    provider: str
    kind: JobKind
    created_at: datetime
    state: JobState = "admitted"
    state_since: datetime
    reason: str | None = None  # The reason is shown to people, and no rule reads it.
    admission: Admission
    terms: Terms
    spend: Spend = Field(default_factory=Spend)
    starts: Starts = Starts()
    stops: Stops = Stops()
    snapshots: Snapshots = Snapshots()
    collection: Collection | None = None
    policy: UnderPolicy | None = None
    rentals: tuple[JobRental, ...] = ()
    # Each agent is stored under its `key`.
    agents: dict[str, AgentSeen] = Field(default_factory=dict)

    def with_terms(self, **changes: Any) -> Self:
        return self.replace(terms=self.terms.replace(**changes))

    def with_spend(self, **changes: Any) -> Self:
        return self.replace(spend=self.spend.replace(**changes))

    def with_starts(self, **changes: Any) -> Self:
        return self.replace(starts=self.starts.replace(**changes))

    def with_stops(self, **changes: Any) -> Self:
        return self.replace(stops=self.stops.replace(**changes))

    def with_snapshots(self, **changes: Any) -> Self:
        return self.replace(snapshots=self.snapshots.replace(**changes))

    def allows(self, activity: Activity | None) -> bool:
        match activity:
            case None:
                return self.state not in ("pausing", "closing", "resuming")
            case Timer(cause="next_run"):
                return self.state in RESTING
            case Timer() | HookCall():
                return self.state == "running"
            case Saving():
                return self.state == ("pausing" if activity.closes else "running")
            case Closing():
                return self.state == "closing"
            case Resuming():
                return self.state == "resuming"
        return False

    @property
    def saving(self) -> Saving | None:
        return self.activity if isinstance(self.activity, Saving) else None

    @property
    def in_routine(self) -> bool:
        """Returns whether a routine snapshot is due or under way. Any other activity ends it."""
        return self.activity is not None and self.activity.cause == "routine"

    @property
    def is_busy(self) -> bool:
        return self.activity is not None and not self.in_routine

    @property
    def is_stopping_to_save(self) -> bool:
        return self.pending_snapshot is not None and not self.in_routine

    @property
    def pending_snapshot(self) -> PendingSnapshot | None:
        return self.activity.pending if isinstance(self.activity, Saving) else None

    @property
    def resume(self) -> Resume | None:
        """Returns the resume that is under way, or that has failed and is being undone."""
        return self.activity.resume if isinstance(self.activity, Resuming | Closing) else None

    @property
    def next_run(self) -> NextRun | None:
        return self.starts.next_run

    @property
    def origin(self) -> Origin | None:
        return self.starts.origin

    @property
    def traits(self) -> Traits:
        return traits_of(self.provider)

    @property
    def paths(self) -> tuple[str, ...]:
        return self.terms.snapshot_method.paths if self.terms.snapshot_method else ()

    @property
    def every(self) -> timedelta | None:
        return self.terms.snapshot_method.every if self.terms.snapshot_method else None

    @property
    def hook(self) -> str | None:
        return self.terms.snapshot_method.hook if self.terms.snapshot_method else None

    @property
    def runtime(self) -> timedelta | None:
        """Returns the job's runtime, or None if no runtime applies to its open rentals."""
        rentals = self.open_rentals
        spared = self.terms.runtime_is_default and rentals and all(each.by_hand for each in rentals)
        return None if spared else self.terms.max_runtime

    def runtime_of(self, rental: JobRental) -> timedelta | None:
        return None if self.terms.runtime_is_default and rental.by_hand else self.terms.max_runtime

    @property
    def stopped_pods(self) -> tuple[JobRental, ...]:
        """Returns the pods that ran until the job came to rest, and can be started again."""
        ran = set(self.stops.last_running)
        return tuple(r for r in self.rentals if r.id in ran and r.state == "stopped" and r.can_stop)

    @property
    def has_expired_pod(self) -> bool:
        return any(pod.is_expired for pod in self.stopped_pods)

    @property
    def limit_usd(self) -> Decimal | None:
        if self.terms.cap_usd is None or self.spend.granted_usd is None:
            return self.terms.cap_usd
        return min(self.terms.cap_usd, self.spend.granted_usd)

    @property
    def has_limit(self) -> bool:
        return bool(self.terms.cap_usd or self.runtime or self.terms.max_crashes)

    @property
    def may_act(self) -> bool:
        """Returns False while the job's policy only tells of its limits."""
        return self.policy is None or self.policy.may_act

    @property
    def needs_a_key(self) -> bool:
        """Returns whether the guard may have to end the job of its own accord."""
        terms = self.terms
        ends_idle = terms.unused_after or terms.on_exit in ("stop", "close")
        return self.may_act and bool(self.has_limit or ends_idle)

    @property
    def stays_exited(self) -> bool:
        """Returns whether a command that has succeeded is not run again."""
        return self.kind == "batch" and self.terms.on_exit != "restart"

    @property
    def launches_rentals(self) -> bool:
        """Returns whether a program launches rentals for the job, and so may leave an orphan."""
        named = self.admission.registration.rentals
        launched = (not r.by_hand and (r.kind or r.id not in named) for r in self.rentals)
        return self.policy is None and (not self.rentals or any(launched))

    def has_launch(self, provider: str | None = None) -> bool:
        """Returns whether the job has a launch for this provider, or else for its own."""
        providers = self.terms.launch_for or (self.provider,)
        return self.terms.launch_digest is not None and (provider or self.provider) in providers

    def may_go_back_to(self, account: str, rental_id: str) -> bool:
        origin = self.origin
        pods = origin.pods if origin and origin.account == account else ()
        return any(pod.id == rental_id for pod in pods)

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

    def is_closing(self, rental_id: str) -> bool:
        return self.closing is not None and rental_id in self.closing.rentals

    def is_billing(self, rental_id: str) -> bool:
        return any(rental.id == rental_id and rental.state == "billing" for rental in self.rentals)

    def stored(self) -> Self:
        return super().stored().with_spend(new_charges=()).with_starts(leaving=())

    def with_agent(self, agent: AgentSeen) -> Self:
        return self.replace(agents=self.agents | {agent.key: agent})

    def why(self, cause: str) -> str:
        if cause == "runtime" and self.terms.max_runtime:
            return f"it reached its runtime of {format_duration(self.terms.max_runtime)}"
        if cause == "cap":
            return (
                "it reached its cap"
                if self.spend.granted_usd is None
                else "its tenant's cap is spent"
            )
        if cause == "pause" and self.next_run:
            is_asked = self.next_run.cause == "move"
            return (
                "its owner asked for a move" if is_asked else "its provider takes its rental back"
            )
        if cause == "collect":
            return "the time for collecting its output is over"
        if cause == "crashes":
            return f"its workload failed {self.terms.max_crashes} times"
        if cause == "unused" and self.terms.unused_after:
            return f"it was unused for {format_duration(self.terms.unused_after)}"
        return "its command has exited" if cause == "exit" else "its owner asked for a pause"

    def about(self) -> About:
        return About("job", account=self.account, job=self.id, labels=self.terms.labels)
