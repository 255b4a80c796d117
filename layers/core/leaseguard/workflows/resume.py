"""The steps of the resume workflow: launch once, restore, confirm running."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from leaseguard.jobs.rules import resumes
from leaseguard.jobs.storage import load_job
from leaseguard.model.errors import RemoteError
from leaseguard.model.job import Job
from leaseguard.model.times import Clock, utcnow
from leaseguard.model.workflow import Next, Ticket, then
from leaseguard.providers.protocol import LaunchFailed
from leaseguard.rentals import recording
from leaseguard.runtime.guard import Guard
from leaseguard.workflows import launching, snapshotting, steps
from leaseguard.workflows.steps import HOLD_CHECK_EVERY


def launch(guard: Guard, ticket: Ticket) -> Next:
    job = steps.change(guard, ticket, resumes.check)
    if job is None or job.resume is None or _next(guard, job).step != "launch":
        return _next(guard, job)
    if guard.is_held():
        return then("launch", utcnow() + HOLD_CHECK_EVERY)
    send, sent, mine = launching.prepare(guard, ticket, job), job.resume.sent, False

    def record_first(job: Job, clock: Clock, now: datetime) -> Job:
        nonlocal mine
        is_due = resumes.next_step(job, clock, now)[0] == "launch"
        mine = is_due and job.resume is not None and job.resume.sent == sent
        return resumes.mark_sent(job, now) if mine else job

    # Only the invocation that counted the launch sends it. After a crash here, none does.
    if steps.change(guard, ticket, record_first) and mine:
        with _failing_the_resume(guard, ticket):
            send()
    return confirm(guard, ticket, may_complete=False)


def confirm(guard: Guard, ticket: Ticket, *, may_complete: bool = True) -> Next:
    """Checks on the resume.

    `may_complete` is False in a step that has too little time left for a launch's second call.
    """
    job = steps.change(guard, ticket)
    if job and may_complete and (rental_id := resumes.to_complete(job)) and not guard.is_held():
        with suppress(RemoteError), _failing_the_resume(guard, ticket):
            launching.complete(guard, ticket, job, rental_id)
        job = steps.change(guard, ticket)

    if job and job.resume and job.resume.sent_at and not resumes.is_launched(job):
        with suppress(RemoteError):  # A later step reads again, until the resume's deadline.
            _adopt(guard, job)
            steps.change(guard, ticket, resumes.miss_launch)
    elif job and (rental := resumes.to_sample(job)):
        with suppress(RemoteError):
            view = recording.refresh(guard, job.account, job, [rental.id])
            within = guard.config.account(job.account).never_started_after
            steps.change(guard, ticket, lambda job, *at: resumes.miss_start(job, view, within, *at))
    return _next(guard, steps.change(guard, ticket, resumes.check))


def restore(guard: Guard, ticket: Ticket) -> Next:
    steps.change(guard, ticket, resumes.check)
    return _next(guard, snapshotting.restore(guard, ticket))


STEPS: dict[str, steps.Step] = {step.__name__: step for step in (launch, confirm, restore)}


@contextmanager
def _failing_the_resume(guard: Guard, ticket: Ticket) -> Iterator[None]:
    try:
        yield
    except LaunchFailed as error:
        why = str(error)
        # The read finds any pod that did start, so that it is stopped again.
        with suppress(RemoteError):
            _adopt(guard, load_job(guard, str(ticket.job)))
        steps.change(guard, ticket, lambda job, *at: resumes.fail(job, why, *at))


def _adopt(guard: Guard, job: Job) -> None:
    """Takes in what was launched: by its id if the answer gave one, or else by its marker."""
    if (resume := job.resume) is None:
        return
    provider = guard.provider(guard.reading(job.account))
    ids = [rental.id for rental in job.open_rentals if rental.id not in resume.old]
    if len(ids) >= len(resume.pods) + resume.sent - bool(resume.pods) and ids:
        view = provider.find(recording.load_records(guard, job.account, ids))
    else:
        view, ids = provider.look(), list(resume.pods)
    recording.adopt_marked(guard, job, view, ids)


def _next(guard: Guard, job: Job | None) -> Next:
    if job is None:
        return then("done")
    return then(*resumes.next_step(job, guard.clock(job.account), utcnow()))
