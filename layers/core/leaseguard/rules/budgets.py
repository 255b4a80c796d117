"""Findings that need the table alone: about limits, snapshots and agents."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal

from leaseguard.model.finding import Finding
from leaseguard.model.job import Job, JobRental
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.operation import CLOSING_CAUSES, LIMITS
from leaseguard.model.times import MINUTE, Clock, format_duration, say_time
from leaseguard.rules import advice, limits, meters

WARN_AT = Decimal("0.8")
SILENT_AFTER = 30 * MINUTE


def may_need_attention(job: Job, clock: Clock, now: datetime, ahead: timedelta) -> bool:
    """A quick test that most jobs fail. Those that do have no timer or warning within `ahead`."""
    if job.operation or job.snapshot_failure or (job.unreleased and job.billing):
        return True
    ahead += job.head_start + (job.snapshot_method.timeout if job.snapshot_method else timedelta(0))
    if (cap := job.limit_usd) is not None:
        soon = meters.spent_usd(job, clock, now) + meters.rate_usd(job) * clock.ticks_in(ahead)
        if soon >= cap * WARN_AT:
            return True
    ends_at = limits.runtime_reached_at(job)
    return bool(
        ends_at
        and job.max_runtime
        and ends_at - now <= ahead + job.max_runtime * float(1 - WARN_AT)
    )


def limit_findings(job: Job, clock: Clock, now: datetime) -> Iterator[Finding]:
    for judge in (near_limit, snapshot_failed):
        if finding := judge(job, clock, now):
            yield finding


def agent_findings(job: Job, clock: Clock, now: datetime) -> Iterator[Finding]:
    if job.state in ("running", "pausing") and (job.agents or job.snapshot_method):
        yield from filter(None, (_agent(job, rental, clock, now) for rental in job.billing))


def snapshot_failed(job: Job, clock: Clock, now: datetime) -> Finding | None:
    failure = job.snapshot_failure
    if failure is None or job.state not in ("running", "pausing"):
        return None
    plan = limits.plan(job, clock, now)
    stopped_anyway = plan.hard_at if plan and failure.cause in LIMITS else None
    fate = (
        "It will be stopped at its limit all the same."
        if stopped_anyway
        else "Waiting has a price."
    )
    again = "pause" if failure.cause in CLOSING_CAUSES else "snapshot"
    return Finding(
        kind="snapshot_failed",
        account=job.account,
        subject=f"job:{job.id}",
        job=job.id,
        as_of=now,
        summary=f"The snapshot of job {job.id} failed: {failure.error}. It is still running, and "
        f"its state is not saved. {fate}",
        action=f"Mend the cause and run `leaseguard {again} {job.id}`. To stop paying and lose its "
        f"state, run `leaseguard finish {job.id} --discard`.",
        urgent=failure.cause != "snapshot",
        runs_out_at=stopped_anyway,
        usd_per_hour=clock.hourly(meters.rate_usd(job)),
        cost_usd=meters.spent_usd(job, clock, now),
    )


def _agent(job: Job, rental: JobRental, clock: Clock, now: datetime) -> Finding | None:
    agent = job.agents.get(rental.id)
    if agent is None and not (job.snapshot_method and job.snapshot_method.paths):
        return None
    last = max(filter(None, (agent.heard_at if agent else None, rental.running_since)), default=now)
    complaints = agent.complaints if agent else ()
    if now - last < SILENT_AFTER and not complaints:
        return None
    about = Finding(
        kind="silent_agent",
        account=job.account,
        subject=rental.id,
        rental=rental.id,
        job=job.id,
        as_of=now,
        summary=f"Job {job.id} pays for {rental.id}, and its agent has given no sign of life since "
        f"{say_time(last)}. Silence alone closes nothing.",
        action="Read its logs at the provider. "
        f"To end it, run `leaseguard finish {job.id} --discard`.",
        usd_per_hour=clock.hourly(rental.rate_usd),
    )
    if now - last >= SILENT_AFTER:
        return about
    return about.but(
        kind="agent_unfit",
        summary=f"The agent in {rental.id} of job {job.id} says: {'; '.join(complaints)}",
        action="Mend its image or its pod. Until then, its limit holds only while the guard is up: "
        f"{advice.why(job)} says when that is due.",
        usd_per_hour=None,
    )


def near_limit(job: Job, clock: Clock, now: datetime) -> Finding | None:
    if job.state not in ("running", "pausing") or not (job.cap_usd or job.max_runtime):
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
