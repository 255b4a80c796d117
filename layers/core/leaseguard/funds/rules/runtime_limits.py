"""Console funds a lease for ever, so its runtime limit stands in for an escrow that runs dry.

It closes with no snapshot, so it is only for a hard limit, and always comes after that limit.
"""

from datetime import datetime
from math import ceil

from leaseguard.alerts.rules import advice
from leaseguard.budgets.rules import limits, stakes
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.launch import RuntimeLimit
from leaseguard.model.times import HOUR, MINUTE, Clock

MOST_HOURS = 8760
STEP_HOURS = 48  # A limit starts at no more than this, and rises by no more at a time.
_WARN_AHEAD = 24 * HOUR
_MARGIN = 10 * MINUTE  # A raise at the last moment has this long to reach Console.


def wanted_hours(limit: RuntimeLimit, job: Job | None, clock: Clock, now: datetime) -> int | None:
    """Whole hours from its lease's start. None if Console should not close it."""
    line = job.rental(limit.dseq) if job else None
    plan = limits.plan_for(job, line, clock, now) if job and line else None
    if plan is None or plan.hard_at is None:
        return None
    hours = max(ceil((plan.limit_at + _MARGIN - limit.since) / HOUR), 1)
    return hours if hours <= MOST_HOURS else None


def is_young(limit: RuntimeLimit, now: datetime) -> bool:
    """On an older lease, a first step would be in the past, and so close it."""
    return now - limit.since < (STEP_HOURS - 1) * HOUR


def should_move(limit: RuntimeLimit, wanted: int | None, now: datetime) -> bool:
    is_first = limit.hours is None and wanted is not None and is_young(limit, now)
    return is_first or not limit.is_sure or is_too_early(limit, wanted)


def is_near(limit: RuntimeLimit, now: datetime) -> bool:
    return limit.closes_at is not None and limit.closes_at - now < _WARN_AHEAD


def is_too_early(limit: RuntimeLimit, wanted: int | None) -> bool:
    return limit.hours is not None and (wanted is None or limit.hours < wanted)


def early_close(limit: RuntimeLimit, job: Job | None, why: str, now: datetime) -> Finding:
    remedies = [advice.offer("To try Console's key", advice.run("doctor"))]
    if job and job.snapshot_method:
        remedies.append(advice.offer("To save its state", advice.on_job("snapshot", job)))
    line = job and job.rental(limit.dseq)
    return Finding(
        kind="early_close",
        account=limit.account,
        subject=limit.dseq,
        rental=limit.dseq,
        job=job and job.id,
        as_of=now,
        summary=f"Console will close deployment {limit.dseq} at its own runtime limit, with no "
        f"snapshot. The guard cannot move that limit, because {why}. You can, on its website.",
        stake=stakes.of_job(job, [line], "close") if job and line else None,
        runs_out_at=limit.closes_at,
        remedies=tuple(remedies),
        urgent=True,
    )
