"""Ending a job that is unused: a warning first, and then only on evidence that is still fresh."""

from datetime import datetime

from leaseguard.budgets.rules import limits, stakes
from leaseguard.jobs.rules.states import move
from leaseguard.model import workload
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.rental import View
from leaseguard.model.times import EPOCH, Clock, format_duration, say_span, say_time
from leaseguard.model.workload import UnusedOrder
from leaseguard.rentals.rules import work_findings
from leaseguard.rentals.rules.drift import Drift
from leaseguard.workloads.rules import samples, verdicts


def due_at(job: Job, drift: Drift) -> datetime | None:
    """Returns when the job will have been unused for as long as it may, if it can then be ended."""
    allowed, since = job.terms.unused_after, work_findings.idle_since(job, drift)
    if not (allowed and since and limits.can_end_unused(job)) or job.collection:
        return None
    return since + allowed


def is_ordered(job: Job) -> bool:
    return job.stops.unused is not None or (
        job.closing is not None and job.closing.cause == "unused"
    )


def with_notice(finding: Finding, job: Job, at: datetime) -> Finding:
    notice = say_span(workload.NOTICE)
    return finding.replace(
        summary=f"{finding.summary} Unless it is used or this is snoozed, the guard ends it at "
        f"{say_time(at)}, or {notice} after this notice if that is later.",
        stake=stakes.of_unused(job),
        will_close=True,
    )


def without_notice(finding: Finding, job: Job, drift: Drift) -> Finding:
    """Says why a job's `unused_after` will not end it."""
    if not limits.can_end_unused(job):
        why = "ending it would erase it"
    elif not job.may_act:
        why = stakes.why_spared(job)
    elif due_at(job, drift) is None:
        why = "its CPU is not shown to be at rest"
    else:
        return finding
    allowed = format_duration(job.terms.unused_after or workload.NOTICE)
    return finding.replace(
        summary=f"{finding.summary} It is not ended after {allowed}, since {why}."
    )


def decide(job: Job, warning: Finding | None, drift: Drift) -> Job:
    """Orders the job's end if that is due, and takes the order back as soon as it is not."""
    now, at, order = drift.now, due_at(job, drift), job.stops.unused
    told_at = warning.told_at if warning and warning.will_close else None
    is_due = bool(at and told_at and now >= max(at, told_at + workload.NOTICE))
    if job.state == "closing":
        return job if at else _call_off_close(job, drift.clock, now)
    if job.state == "pausing" and warning and (warning.snoozed_until or EPOCH) <= now:
        return job  # The snapshot itself keeps the rental busy.
    if not is_due:
        return job.with_stops(unused=None) if order else job
    if job.state != "running" or (order and now - order.at < limits.ORDER_LASTS):
        return job
    agents = (agent for own in verdicts.witnesses(job).values() for agent in own)
    asked = tuple(agent.key for agent in agents if agent.work.is_measured)
    return job.with_stops(unused=UnusedOrder(at=now, unconfirmed=asked))


def confirm(job: Job, view: View | None) -> Job:
    """Takes the order back unless a read, just before the end, shows each rental idle.

    Where an agent has confirmed that, the read can only contradict it.
    """
    agents = verdicts.witnesses(job)
    for rental in job.billing:
        sample = view.samples.get(rental.id) if view else None
        if (own := agents.get(rental.id)) and all(agent.work.is_measured for agent in own):
            is_idle = sample is None or samples.is_quiet(sample) is not False
        else:
            is_idle = bool(sample and sample.run == rental.started and samples.is_idle(sample))
        if not is_idle:
            return job.with_stops(unused=None)
    return job


def _call_off_close(job: Job, clock: Clock, now: datetime) -> Job:
    """A stop that the provider has yet to accept must not hit a rental that is in use again."""
    closing = job.closing
    if closing is None or (closing.cause, closing.warrant) != ("unused", "hard_limit"):
        return job
    if not job.billing or any(rental.closed_at for rental in job.rentals) or not closing.error:
        return job
    reason = "it could not be stopped, and is no longer known to be unused"
    return move(job.with_stops(unused=None), "others_run_on", reason, clock, now)
