"""What is known of the work inside a rental, from its agent and from its provider's samples."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from leaseguard.model.times import HOUR, MINUTE, Duration
from leaseguard.model.values import Value

# A warning comes this long before an unused job is ended, or a policy erases a rental.
NOTICE = 15 * MINUTE
TELL_UNUSED_AFTER = HOUR
LEAST_UNUSED_AFTER = 30 * MINUTE
MOST_CRASHES = 20


def _long_enough(span: timedelta) -> timedelta:
    if span < LEAST_UNUSED_AFTER:
        raise ValueError('give "30m" or more, since a GPU often rests for less than that')
    return span


UnusedAfter = Annotated[Duration, AfterValidator(_long_enough)]
MaxCrashes = Annotated[int, Field(ge=1, le=MOST_CRASHES, strict=True)]


class Sample(NamedTuple):
    """One read of a provider's telemetry for one rental. What it does not tell is None."""

    run: Decimal | None  # The rental's present run began at this tick.
    at: datetime
    is_up: bool | None  # False means that the provider shows no container.
    uptime: timedelta | None = None
    has_gpu: bool = True
    gpu_percent: int | None = None  # This is the use of the busiest GPU.
    cpu_percent: int | None = None

    @property
    def up_since(self) -> datetime:
        return self.at - (self.uptime or timedelta(0))


class Failures(Value):
    """A streak of failures, each within an hour of the one before."""

    times: tuple[datetime, ...] = ()  # A long streak keeps its first and its last few.
    is_loop: bool = False  # Three of them came within ten minutes.
    exit_code: int | None = None  # The last one had this code, if an agent saw it.


NO_FAILURES = Failures()


class Quiet(Value):
    """A time in which no sample has shown work."""

    since: datetime
    last_at: datetime
    samples: int = 1
    is_proven: bool = False  # It has lasted long enough to be told, with enough samples.


class Suspect(Value):
    """A rental whose last samples did not simply show steady work."""

    run: Decimal | None
    is_unknown: bool = False  # The last sample said too little.
    is_waiting: bool = False  # It needs a sample each minute, and the budget has none left.
    absences: int = 0  # This many samples in a row showed no container.
    up_since: datetime | None = None
    up_at: datetime | None = None  # A sample last showed the container then.
    failures: Failures = NO_FAILURES
    quiet: Quiet | None = None  # The GPUs are quiet.
    idle: Quiet | None = None  # The CPU is at rest too.


class Telemetry(Value):
    """An account's sampling. It is part of the reading, which each pass stores in any case."""

    sampled_at: datetime | None = None
    paid_until: datetime | None = None  # Each call moves this time on, which keeps the budget.
    spare_calls: int | None = None  # The provider's quota had this much room at the last look.
    cursors: dict[str, str] = Field(default_factory=dict)  # Each round goes on after this id.
    covered: frozenset[str] | None = None  # None means that the budget covers every rental.
    suspects: dict[str, Suspect] = Field(default_factory=dict)

    @property
    def is_on(self) -> bool:
        """Returns False where the provider has no telemetry, or nothing runs."""
        return self.paid_until is not None or self.covered is not None

    def covers(self, rental_id: str) -> bool:
        suspect = self.suspects.get(rental_id)
        is_covered = self.covered is None or rental_id in self.covered
        return is_covered and not (suspect and suspect.is_waiting)


NO_TELEMETRY = Telemetry()


class AgentWork(Value):
    """What one agent has said of its workload, in the present run of its rental."""

    run: Decimal | None = None
    boots: tuple[str, ...] = ()  # These are short ids of its last boots, with the newest first.
    booted_at: datetime | None = None
    ended_boot: str | None = None  # The end of this boot has been accounted for.
    twin_at: datetime | None = None  # A second container last reported under the same name then.
    has_started: bool = False
    is_measured: bool = False  # The agent can read the GPUs.
    quiet_since: datetime | None = None
    exited_at: datetime | None = None
    outlasts_run: bool = False  # The command is not run again in the rental's next run either.
    failures: Failures = NO_FAILURES


NO_WORK = AgentWork()


class UnusedOrder(Value):
    """A pass's decision to end a job that is unused. It lapses unless it is carried out soon."""

    at: datetime
    unconfirmed: tuple[str, ...] = ()  # These agents have yet to report that they are still quiet.
