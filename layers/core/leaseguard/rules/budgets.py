"""Findings that need the table alone: limits that are near, and closes that do not end."""

from datetime import datetime
from decimal import Decimal

from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.operation import Operation
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import MINUTE, Clock, format_duration
from leaseguard.rules import advice, lifecycle, limits, meters

WARN_AT = Decimal("0.8")
CLOSE_SHOULD_TAKE = 2 * MINUTE


def near_limit(job: Job, clock: Clock, now: datetime) -> Finding | None:
    if job.state != "running" or not (job.cap_usd or job.max_runtime):
        return None
    near = []
    if job.cap_usd and meters.spent_usd(job, clock, now) >= job.cap_usd * WARN_AT:
        what = f"{say_usd(job.cap_usd)} cap"
        near.append(
            (limits.cap_reached_at(job, clock, now) or now, what, advice.raise_cap(job, ZERO))
        )
    ends_at = limits.runtime_reached_at(job)
    if ends_at and job.max_runtime and ends_at - now <= job.max_runtime * float(1 - WARN_AT):
        near.append((ends_at, f"runtime of {format_duration(job.max_runtime)}", advice.extend(job)))
    if not near:
        return None
    at, what, command = min(near)
    return Finding(
        kind="near_limit",
        account=job.account,
        subject=f"job:{job.id}",
        job=job.id,
        as_of=now,
        summary=f"Job {job.id} has used {WARN_AT:.0%} of its {what}, and will be stopped there.",
        action=f"If it needs more, run {command}.",
        runs_out_at=at,
        usd_per_hour=clock.hourly(meters.rate_usd(job)),
    )


def job_close_failing(job: Job, clock: Clock, now: datetime) -> Finding | None:
    if not job.operation or not _is_overdue(job.operation, now):
        return None
    left = [rental.id for rental in lifecycle.left_to_close(job)]
    return Finding(
        kind="close_failing",
        account=job.account,
        subject=f"job:{job.id}",
        job=job.id,
        rental=left[0] if left else None,
        as_of=now,
        summary=f"Job {job.id} should be closed, since {job.reason}, but {_why(job.operation)}.",
        action=f"Close {', '.join(left[:10])} by hand at the provider. The guard keeps trying.",
        urgent=True,
        usd_per_hour=clock.hourly(meters.rate_usd(job)),
        cost_usd=meters.spent_usd(job, clock, now),
    )


def rental_close_failing(record: RentalRecord, clock: Clock, now: datetime) -> Finding | None:
    if not record.operation or not _is_overdue(record.operation, now):
        return None
    rate = record.seen.meter.rate_usd if record.seen else None
    return Finding(
        kind="close_failing",
        account=record.account,
        subject=record.id,
        rental=record.id,
        as_of=now,
        summary=f"{record} should be closed, but {_why(record.operation)}.",
        action=f"Close {record.id} by hand at the provider. The guard keeps trying.",
        urgent=True,
        usd_per_hour=clock.hourly(rate or ZERO),
    )


def _is_overdue(operation: Operation, now: datetime) -> bool:
    return now - (operation.closing_since or now) >= CLOSE_SHOULD_TAKE


def _why(operation: Operation) -> str:
    return operation.error or "the provider does not show it closed"
