"""When a job reaches a limit, and when the guard must act so that it never passes it."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal

from leaseguard.model.job import Job
from leaseguard.model.money import ZERO
from leaseguard.model.times import HOUR, SECOND, Clock, next_month
from leaseguard.rules import meters

DEFAULT_BATCH_RUNTIME = 4 * HOUR

# Time for a cold start and the call; on Akash also for a transaction to land.
LEAD = {"runpod": 10 * SECOND, "akash": 40 * SECOND}


@dataclass(frozen=True)
class Plan:
    limit: Literal["cap", "runtime"]
    limit_at: datetime  # when it is reached
    hard_at: datetime  # when closing starts
    fund_until: datetime | None  # no top-up reaches past it


def plan(job: Job, clock: Clock, now: datetime) -> Plan | None:
    """For the limit that comes first. None while no limit is being used up."""
    reached: list[tuple[datetime, Literal["cap", "runtime"]]] = []
    if at := cap_reached_at(job, clock, now):
        reached.append((at, "cap"))
    if at := runtime_reached_at(job):
        reached.append((at, "runtime"))
    if not reached:
        return None
    limit_at, limit = min(reached)
    return Plan(limit, limit_at, hard_at=limit_at - LEAD[job.provider], fund_until=limit_at)


def cap_reached_at(job: Job, clock: Clock, now: datetime) -> datetime | None:
    if job.cap_usd is None or not job.billing:
        return None
    left, rate = job.cap_usd - meters.spent_usd(job, clock, now), meters.rate_usd(job)
    if not rate:
        return now if left <= 0 else None
    at = now + clock.span_of(left / rate)
    if job.kind == "service" and at >= next_month(now):
        return next_month(now) + clock.span_of(job.cap_usd / rate)  # its cap starts afresh
    return at


def runtime_reached_at(job: Job) -> datetime | None:
    if job.max_runtime is None:
        return None
    starts = [r.running_since - r.earlier_seconds * SECOND for r in job.billing if r.running_since]
    return min(starts) + job.max_runtime if starts else None


def room_usd(job: Job, clock: Clock, now: datetime) -> Decimal | None:
    if job.cap_usd is None:
        return None
    return max(job.cap_usd - meters.spent_usd(job, clock, now), ZERO)


def has_room(job: Job, clock: Clock, now: datetime) -> bool:
    """Whether a new rental could be seen, a minute on, before it passes the cap."""
    room = room_usd(job, clock, now)
    return room is None or room > job.last_rate_usd_per_hour / 60
