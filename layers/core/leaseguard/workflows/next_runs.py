"""The step that runs a job again, after a loss or for a move."""

import secrets
from contextlib import suppress
from datetime import datetime

from leaseguard.calls import owner_calls
from leaseguard.jobs.rules import binding
from leaseguard.jobs.rules.moving import next_runs, tries
from leaseguard.jobs.storage import load_job, save_rental
from leaseguard.model.errors import Conflict, Refused, RemoteError
from leaseguard.model.job import Job
from leaseguard.model.launch import NextRun
from leaseguard.model.times import MINUTE, SECOND, Clock, utcnow
from leaseguard.model.workflow import Next, Ticket, then
from leaseguard.rentals import recording
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.guard import Guard
from leaseguard.workflows import steps
from leaseguard.workflows.steps import HOLD_CHECK_EVERY

_ASK_AGAIN_AFTER = 5 * SECOND
_WAIT_FOR_REFUND = MINUTE


def next_run(guard: Guard, ticket: Ticket) -> Next:
    if (job := steps.change(guard, ticket)) is None or (run := job.next_run) is None:
        return then("done")
    if guard.is_held() or not _is_shown_down(guard, job):
        return steps.wait(guard, ticket, utcnow() + HOLD_CHECK_EVERY)
    if _gets_deposits_back(guard, job, run):
        return then("wait", utcnow() + _ASK_AGAIN_AFTER)

    def make(job: Job, clock: Clock, now: datetime) -> Job:
        if tries.may_run_twice(job):
            return job
        return tries.make(job, guard.config, secrets.token_hex(8), clock, now)

    try:
        job = steps.change(guard, ticket, make)
    except Refused as refusal:  # The job's tenant has no room.
        why = str(refusal)
        job = steps.change(guard, ticket, lambda job, *at: next_runs.give_up(job, why, *at))
    owner_calls.watch_for_orphans(guard, load_job(guard, str(ticket.job)).account)
    return steps.wait(guard, ticket, utcnow() + _ASK_AGAIN_AFTER) if job else then("done")


def _is_shown_down(guard: Guard, job: Job) -> bool:
    """Looks once more, since somebody may have started a pod of the job since the last pass."""
    try:
        provider = guard.provider(guard.reading(job.account))
        recording.adopt_marked(guard, job, provider.look(), [pod.id for pod in job.stopped_pods])
    except RemoteError:
        # What has ended stays so, and a provider that is down is a reason to go elsewhere.
        return not job.stopped_pods
    pods = recording.load_records(guard, job.account, [pod.id for pod in job.stopped_pods])
    return not any(pod.activity for pod in pods)


def _gets_deposits_back(guard: Guard, job: Job, run: NextRun) -> bool:
    """Closes the job's dead deployments, and returns whether to wait for that.

    They hold no files, and their deposits may be what the new rental needs.
    """
    account, now = guard.config.account(job.account), utcnow()
    ids = [rental.id for rental in job.rentals if rental.state == "idle" and account.can_write]
    if not ids:
        return False
    drift, is_closing = (
        Drift(account, guard.known(job.account), guard.clock(job.account), now),
        False,
    )
    for record in recording.load_records(guard, job.account, ids):
        is_dead = record.seen is not None and record.seen.state == "idle" and not record.doubt
        if is_dead and not (record.activity or drift.is_protected(record)):
            why = f"job {job.id} is to run on a new rental"
            with suppress(Conflict):
                record = save_rental(guard, record, binding.close(record, "asked", why, now))
        is_closing = is_closing or record.closing is not None
    return is_closing and now - run.at < _WAIT_FOR_REFUND
