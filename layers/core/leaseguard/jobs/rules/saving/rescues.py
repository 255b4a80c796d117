"""A snapshot that nobody asked for, because the rental is about to be taken away."""

from datetime import datetime, timedelta

from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules import states
from leaseguard.jobs.rules.saving import snapshots
from leaseguard.model.activity import HookCall, Saving
from leaseguard.model.job import Job
from leaseguard.model.rental import View
from leaseguard.model.times import MINUTE, say_time

LEAST_WARNING = 30 * MINUTE


def warning_for(job: Job) -> timedelta:
    """Returns how long before its money runs out the job is saved."""
    method = job.terms.snapshot_method
    return max(LEAST_WARNING, 3 * method.timeout) if method else timedelta(0)


def rescue(job: Job, view: View, credit_ends_at: datetime | None, now: datetime) -> Job:
    method = job.terms.snapshot_method
    is_busy = job.is_busy and not isinstance(job.activity, HookCall)
    if method is None or job.state != "running" or is_busy:
        return job
    if now < (snapshots.retry_at(job) or now):
        return job
    rentals = [view.rentals[each.id] for each in job.billing if each.id in view.rentals]
    reclaim_at = min((rental.reclaim_at for rental in rentals if rental.reclaim_at), default=None)
    ends = [credit_ends_at, reclaim_at, *(each.meter.dry_at(view.clock) for each in rentals)]
    ends_at = min((at for at in ends if at and at > now - 10 * MINUTE), default=None)
    plan = limits.plan(job, view.clock, now)
    if ends_at and plan and plan.hard_at and plan.hard_at <= ends_at:
        return job  # The job's limit comes first, and takes a snapshot of its own.
    window = warning_for(job)
    tries = [each for each in job.snapshots.kept if each.is_sound or not each.is_live]
    saved_lately = tries and now - tries[-1].created_at < window * 2 / 3
    announced = reclaim_at is not None and reclaim_at != job.snapshots.rescued_for
    if ends_at is None or not (announced or (ends_at - now < window and not saved_lately)):
        return job
    job = snapshots.drop_pending(job, "it gave way to a rescue", now)
    job = states.begin(job, Saving(cause="rescue", due_at=now)).with_snapshots(
        rescued_for=reclaim_at
    )
    message = (
        f"Job {job.id} may lose its rental by {say_time(ends_at)}, so its state is being saved."
    )
    return job.with_event("rescue", now, message)
