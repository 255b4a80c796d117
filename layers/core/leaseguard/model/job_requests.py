"""The bodies of the owner's calls about a job."""

import base64
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from leaseguard.model.launch import Launch, Recover
from leaseguard.model.money import UsdLimit
from leaseguard.model.quote import Seconds, Work
from leaseguard.model.snapshot import (
    SnapshotMethod,
)
from leaseguard.model.times import Duration
from leaseguard.model.values import AccountName, Labels, Name, RentalId, Value, or_none
from leaseguard.model.words import JobKind, OnExit
from leaseguard.model.workload import MaxCrashes, UnusedAfter

MOST_RENTALS_A_CALL = 64  # A call's rentals are bound in one transaction with the job.


def _check_hash(text: str) -> str:
    """Returns the hash in base64, as the chain writes it."""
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


Rentals = Annotated[tuple[RentalId, ...], Field(max_length=MOST_RENTALS_A_CALL)]
Off = Literal["none"]


class Naming(Value):
    """Rentals that the owner says belong to a job."""

    rentals: Rentals = ()
    expect: Expect | None = None
    by_hand: StrictBool = Field(
        False, description="A person started them, so they get no default runtime."
    )
    discard: StrictBool = Field(
        False, description="Add them even if the job's limits would then end them at once."
    )

    @property
    def named(self) -> tuple[str, ...]:
        """Returns the rental ids, with any expected dseq, whose rental may not exist yet."""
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
    recover: Recover | None = None
    labels: Labels | None = None
    max_crashes: MaxCrashes | None = None
    on_exit: OnExit | None = None
    unused_after: UnusedAfter | None = None


class Amendment(Naming):
    """The body of `PATCH /v1/jobs/{id}`. Null leaves a field as it is, and "none" removes it."""

    cap_usd: Annotated[UsdLimit | Off | None, or_none(UsdLimit)] = None
    max_runtime: Annotated[Duration | Off | None, or_none(Duration)] = None
    snapshot: Annotated[SnapshotMethod | Off | None, or_none(SnapshotMethod)] = None
    limit_wins: StrictBool | None = None
    launch: Launch | None = None
    recover: Annotated[Recover | Off | None, or_none(Recover)] = None
    tenant: Name | None = None
    labels: Labels | None = None
    max_crashes: Annotated[MaxCrashes | Off | None, or_none(MaxCrashes)] = None
    on_exit: OnExit | None = None
    unused_after: Annotated[UnusedAfter | Off | None, or_none(UnusedAfter)] = None
    release: Rentals = ()
    ended: Rentals = Field((), description="You have just ended these, so they are read now.")
    raise_only: StrictBool = Field(
        False, description="Refuse a cap or a runtime that is below the job's present one."
    )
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
    work: Work | None = None  # This is the work that was done, if it differs from the quote.
    startup_seconds: Seconds | None = None  # This is the time from a pod's start to its first work.
