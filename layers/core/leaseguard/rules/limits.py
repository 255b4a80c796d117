"""When a job reaches a limit, and when the guard must act so that it never passes it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from leaseguard.model.errors import Refused
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.times import HOUR, MINUTE, SECOND, WALL_CLOCK, Clock, next_month, seconds
from leaseguard.rules import meters

DEFAULT_BATCH_RUNTIME = 4 * HOUR

# Time for a cold start and the call; on Akash also for a transaction to land.
LEAD = {"runpod": 10 * SECOND, "akash": 40 * SECOND}


@dataclass(frozen=True)
class Plan:
    limit: Literal["cap", "runtime"]
    limit_at: datetime  # when it is reached
    pause_at: datetime | None  # when the snapshot starts, if there is a method
    hard_at: datetime | None  # when closing starts regardless, unless the limit is soft
    fund_until: datetime | None  # no top-up reaches past it

    @property
    def acts_at(self) -> datetime:
        return self.pause_at or self.hard_at or self.limit_at


def is_hard(job: Job) -> bool:
    return job.snapshot_method is None or job.limit_wins


def plan(job: Job, clock: Clock, now: datetime) -> Plan | None:
    """For the limit that comes first. None while no limit is being used up."""
    reached: list[tuple[datetime, Literal["cap", "runtime"], timedelta]] = []
    if at := cap_reached_at(job, clock, now):
        reached.append(
            (at, "cap", clock.span_of((job.cap_usd or ZERO) / (meters.rate_usd(job) or 1)))
        )
    if (at := runtime_reached_at(job)) and job.max_runtime:
        reached.append((at, "runtime", job.max_runtime))
    if not reached:
        return None
    limit_at, limit, whole = min(reached)
    close_at = limit_at - LEAD[job.provider] - job.head_start
    return Plan(
        limit=limit,
        limit_at=limit_at,
        pause_at=close_at - _time_to_save(job, whole) if job.snapshot_method else None,
        hard_at=close_at if is_hard(job) else None,
        fund_until=limit_at if is_hard(job) else None,
    )


def _time_to_save(job: Job, whole: timedelta) -> timedelta:
    """Never over half of all the time that the limit gives, or the job would do no work."""
    return min(job.snapshot_method.timeout, whole / 2) if job.snapshot_method else timedelta(0)


def cap_reached_at(job: Job, clock: Clock, now: datetime) -> datetime | None:
    cap, rate = job.limit_usd, meters.rate_usd(job)
    if cap is None or not job.billing:
        return None
    left = cap - meters.spent_usd(job, clock, now)
    if not rate:
        return now if left <= 0 else None
    at = now + clock.span_of(left / rate)
    if job.kind == "service" and at >= next_month(now):
        return next_month(now) + clock.span_of(cap / rate)  # its cap starts afresh
    return at


def runtime_reached_at(job: Job) -> datetime | None:
    if job.max_runtime is None:
        return None
    starts = [r.running_since - r.earlier_seconds * SECOND for r in job.billing if r.running_since]
    return min(starts) + job.max_runtime if starts else None


def room_usd(job: Job, clock: Clock, now: datetime) -> Decimal | None:
    if job.limit_usd is None:
        return None
    return max(job.limit_usd - meters.spent_usd(job, clock, now), ZERO)


def check_room(job: Job, clock: Clock, now: datetime) -> None:
    """A new rental must be seen, a minute on, and saved before it passes the cap."""
    room, rate = room_usd(job, clock, now), job.last_rate_usd_per_hour / 3600
    if room is None or job.cap_usd is None:
        return
    saving = _time_to_save(job, WALL_CLOCK.span_of(job.cap_usd / (rate or 1)))
    if room <= rate * seconds(MINUTE + job.head_start + saving):
        raise Refused(
            f"job {job.id} has spent {say_usd(meters.spent_usd(job, clock, now))} of its "
            f"{say_usd(job.cap_usd)} cap; raise its cap first"
        )


def least_runtime(job: Job) -> timedelta:
    """That must be left for a stopped pod to be worth starting."""
    return LEAD[job.provider] * 2 + _time_to_save(job, job.max_runtime or timedelta(0))
