"""How the guard can start a job again, and a resume under way."""

import hashlib
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, StrictBool, model_validator

from leaseguard.model.money import UsdLimit
from leaseguard.model.times import HOUR, MINUTE, Duration
from leaseguard.model.values import AccountName, Name, Value

MOST_LAUNCH_BYTES = 90_000  # Providers take about 100,000 bytes, and pod_env must fit too.
COLLECT_FOR = 10 * MINUTE


Way = Literal["start", "launch", "owner"]
Rest = Literal["paused", "budget_exceeded", "lost"]


class AkashLaunch(Value):
    sdl: str
    max_usd_per_hour: UsdLimit
    deposit_usd: Annotated[UsdLimit, Field(ge=Decimal("0.5"))] = Decimal(5)


class Launch(Value):
    """A launch for each provider, under its name. It may hold secrets, so no answer shows it."""

    model_config = ConfigDict(extra="allow")

    runpod: dict[str, JsonValue] | None = Field(None, description="The body of `POST /pods`.")
    akash: AkashLaunch | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @property
    def specs(self) -> dict[str, JsonValue]:
        return {
            name: spec for name, spec in self.model_dump(mode="json").items() if spec is not None
        }

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not self.specs:
            raise ValueError("give a launch, under the name of its account's provider")
        if len(self.model_dump_json()) > MOST_LAUNCH_BYTES:
            raise ValueError(f"is over {MOST_LAUNCH_BYTES} bytes; move data out of it")
        return self


class ResumeRequest(Value):
    """The body of `POST /v1/jobs/{id}/resume`."""

    account: AccountName | None = Field(None, description="Run it there, on a new rental.")
    new_rentals: StrictBool = Field(False, description="Leave its stopped pods behind.")
    snapshot: Name | None = None
    discard: StrictBool = False


class AttemptRequest(Value):
    """The body of `POST /v1/jobs/{id}/attempts`."""

    account: AccountName | None = Field(
        None, description="Where you will deploy. Default: the account of its registration."
    )


class MoveRequest(Value):
    """The body of `POST /v1/jobs/{id}/move`."""

    account: AccountName


class Recover(Value):
    """How the guard runs a lost job again by itself."""

    max_per_day: int = Field(3, ge=1, le=48)
    accounts: tuple[AccountName, ...] = Field(
        (), max_length=8, description="They are tried in order. Default: the job's own."
    )

    @model_validator(mode="before")
    @classmethod
    def _not_a_switch(cls, given: object) -> object:
        if isinstance(given, bool):
            raise ValueError('give {} for the defaults, or "none" in a PATCH to remove it')
        return given


class Try(Value):
    account: str
    starts_pods: bool = False  # The job's stopped pods are started, and no new rental is launched.


class NextRun(Value):
    """The guard is to run the job again, as soon as it is at rest."""

    cause: Literal["loss", "reclaim", "move"]
    since: datetime
    what: str  # This tells what happened to the job, as in "lost pod 1".
    at: datetime  # The next try is not made before this time.
    tries: tuple[Try, ...] = ()  # These are left in the present round.
    rounds: int = 0  # Every account has failed this many times.
    errors: dict[str, str] = Field(default_factory=dict)  # These are keyed by account.
    is_counted: bool = False  # The next try counts against `max_per_day` already.


class Resume(Value):
    id: str
    way: Way
    back_to: Rest
    old: tuple[str, ...]  # The job had these rentals before, so a failed resume leaves them alone.
    deadline: datetime
    pods: tuple[str, ...] = ()  # The resume starts these stopped pods.
    # Each entry launches one new rental, and names that rental's member if it has one.
    launches: tuple[str, ...] = ()
    sent: int = 0  # Each call is counted before it is sent, so that none is sent twice.
    sent_at: datetime | None = None
    created: tuple[str, ...] = ()  # The guard has launched these, or taken their first step.
    completed: tuple[str, ...] = ()
    rolls_back: bool = False  # The owner named a snapshot, which replaces whatever is on disk.
    # These are set when the resume fails.
    error: str | None = None
    has_billed: bool = False

    @property
    def calls(self) -> int:
        """Returns the number of calls: one to start all the pods, and one for each launch."""
        return bool(self.pods) + len(self.launches)


class CollectRequest(Value):
    """The body of `POST /v1/jobs/{id}/collect`."""

    duration: Annotated[Duration, Field(alias="for")] = COLLECT_FOR

    @model_validator(mode="after")
    def _brief(self) -> Self:
        if not MINUTE <= self.duration <= 2 * HOUR:
            raise ValueError("for: give 1m to 2h; to run for longer, resume the job")
        return self


class Collection(Value):
    """Stopped pods that run for a short while, whatever their job's limits say."""

    pods: tuple[str, ...]
    since: datetime
    until: datetime
    back_to: Rest
