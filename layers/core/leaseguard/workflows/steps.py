"""What the steps of both workflows share. Each step reads the table afresh, and may repeat."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from leaseguard.jobs.rules import parking
from leaseguard.jobs.storage import change_job, save_rental
from leaseguard.model.activity import Activity, Circumstances
from leaseguard.model.errors import Conflict
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import SECOND, Clock, utcnow
from leaseguard.model.workflow import Next, Ticket, then
from leaseguard.runtime.guard import Guard

HOLD_CHECK_EVERY = 20 * SECOND  # A workflow waits this long between checks of the hold.
Decide = Callable[[Job, Clock, datetime], Job]


Step = Callable[[Guard, Ticket], Next]


def load(guard: Guard, ticket: Ticket) -> Job | RentalRecord | None:
    if ticket.job:
        return guard.table.get(Job, ticket.job)
    return guard.table.get(RentalRecord, ticket.account, str(ticket.rental))


def activity_of(subject: Job | RentalRecord | None, ticket: Ticket) -> Activity | None:
    """Returns the activity, or None if it is done or has passed to a newer workflow."""
    return subject.activity if subject and subject.generation == ticket.generation else None


def activity(guard: Guard, ticket: Ticket) -> Activity | None:
    return activity_of(load(guard, ticket), ticket)


def change(guard: Guard, ticket: Ticket, decide: Decide = lambda job, *_: job) -> Job | None:
    """Stores the decision and returns the job, or None if the ticket was or has become void."""
    job = change_job(
        guard,
        str(ticket.job),
        lambda job, clock, now: decide(job, clock, now) if activity_of(job, ticket) else job,
    )
    return job if activity_of(job, ticket) else None


def circumstances(guard: Guard, account: str) -> Circumstances:
    is_readable = guard.reading(account).error is None
    return Circumstances(is_held=guard.is_held(), is_readable=is_readable, push=guard.settings.push)


def wait(guard: Guard, ticket: Ticket, at: datetime) -> Next:
    """Waits for something outside the guard's control. A long wait parks the activity."""
    subject = load(guard, ticket)
    if subject is None or (current := activity_of(subject, ticket)) is None:
        return then("done")
    if parking.waiting_for(current, utcnow()) < parking.HELD_AFTER:
        return then("wait", at)

    found = circumstances(guard, ticket.account)
    if isinstance(subject, Job):
        subject = change(guard, ticket, lambda job, *now: parking.park(job, found, *now))
    else:
        with suppress(Conflict):  # On a conflict the workflow waits, and parks the next time.
            parked = parking.park(subject, found, guard.clock(ticket.account), utcnow())
            subject = save_rental(guard, subject, parked)
    return then("wait", at) if subject and not parking.is_parked(subject) else then("done")
