"""The steps of the pause workflow. Each reads the table afresh, and may run any number of times."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Literal

from leaseguard.actions import leaks, observing, passes, seeing, transactions
from leaseguard.actions.closing import send_closes
from leaseguard.actions.guard import Guard, until_committed
from leaseguard.actions.saving import change_job, save_rental, ticket_for
from leaseguard.model.errors import RemoteError
from leaseguard.model.job import Job
from leaseguard.model.operation import Operation, Ticket
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import MINUTE, SECOND, Clock, utcnow
from leaseguard.model.values import Value
from leaseguard.rules import lifecycle

_HELD_FOR = 20 * SECOND
_TIME_TO_TAKE_EFFECT = {"runpod": 2 * SECOND, "akash": 7 * SECOND}


class Next(Value):
    """Where the workflow goes from here, and when."""

    step: Literal["wait", "claim", "close", "confirm", "done"]
    at: datetime


def _next(
    step: Literal["wait", "claim", "close", "confirm", "done"], at: datetime | None = None
) -> Next:
    return Next(step=step, at=(at or utcnow()).replace(microsecond=0))


def recheck(guard: Guard, ticket: Ticket) -> Next:
    """Whether the cause still holds, and whether it is time."""
    operation = _operation(_change(guard, ticket, lambda job, _clock, _now: job), ticket)
    if operation is None:
        return _next("done")
    return _next("wait", operation.due_at) if operation.due_at > utcnow() else _next("claim")


def claim(guard: Guard, ticket: Ticket) -> Next:
    if guard.hold().on:  # before the point of no return, so that a limit can still be raised
        return _next("wait", utcnow() + _HELD_FOR)

    def attempt() -> Job | RentalRecord | None:
        subject = _change(guard, ticket, lifecycle.claim)
        is_leak = isinstance(subject, RentalRecord) and _operation(subject, ticket)
        return (
            leaks.claim(guard, subject)
            if isinstance(subject, RentalRecord) and is_leak
            else subject
        )

    operation = _operation(until_committed(attempt), ticket)
    if operation is None:
        return _next("done")
    return _next("close") if operation.closing_since else _next("wait", operation.due_at)


def close(guard: Guard, ticket: Ticket) -> Next:
    subject = _load(guard, ticket)
    operation = _operation(subject, ticket)
    if subject is None or operation is None or operation.closing_since is None:
        return _next("done")
    confirm_at = utcnow() + _TIME_TO_TAKE_EFFECT[guard.config.account(ticket.account).provider]
    try:
        records = observing.load_records(guard, ticket.account, _left(subject))
        send_closes(guard, ticket.account, records, operation)
    except RemoteError as error:
        _note_try(guard, ticket, str(error))
        return _next("confirm", max(confirm_at, error.retry_at or confirm_at))
    return _next("confirm", confirm_at)


def confirm(guard: Guard, ticket: Ticket) -> Next:
    """Closed means that the provider shows it closed. Until then, this leads back to `close`."""
    subject = _load(guard, ticket)
    operation = _operation(subject, ticket)
    if subject is None or operation is None:
        return _next("done")
    retry_at = utcnow() + _backoff(operation)
    try:
        _read_again(guard, subject)
    except RemoteError as error:
        _note_try(guard, ticket, operation.error or f"it cannot be read ({error})")
        retry_at = max(retry_at, error.retry_at or retry_at)
    return _next("wait", retry_at) if _operation(_load(guard, ticket), ticket) else _next("done")


STEPS: dict[str, Callable[[Guard, Ticket], Next]] = {
    "recheck": recheck,
    "claim": claim,
    "close": close,
    "confirm": confirm,
}


def _read_again(guard: Guard, subject: Job | RentalRecord) -> None:
    provider = guard.provider(guard.reading(subject.account))
    job_id = subject.id if isinstance(subject, Job) else subject.job
    for ids in passes.chunks(_left(subject)):
        records = observing.load_records(guard, subject.account, ids)
        view = seeing.vouch(provider, provider.find(records), records)
        observing.observe(guard, subject.account, job_id, ids, view, patience=timedelta(0))
    account = guard.config.account(subject.account)
    if (
        account.provider == "akash"
        and account.signer
        and not _left(_load(guard, ticket_for(subject)))
    ):
        transactions.settle(guard, account)  # frees the key, and records the result code


def _backoff(operation: Operation) -> timedelta:
    """Quick at first, since each second costs; never slower than a minute."""
    return min((utcnow() - (operation.closing_since or utcnow())) / 4, MINUTE)


def _left(subject: Job | RentalRecord | None) -> list[str]:
    if subject is None or subject.operation is None:
        return []
    if isinstance(subject, Job):
        return [rental.id for rental in lifecycle.left_to_close(subject)]
    return [subject.id]


def _load(guard: Guard, ticket: Ticket) -> Job | RentalRecord | None:
    if ticket.job:
        return guard.table.get(Job, ticket.job)
    return guard.table.get(RentalRecord, ticket.account, str(ticket.rental))


def _operation(subject: Job | RentalRecord | None, ticket: Ticket) -> Operation | None:
    """None when the work is done, or has passed to a newer workflow."""
    return subject.operation if subject and subject.generation == ticket.generation else None


def _change(
    guard: Guard, ticket: Ticket, decide: Callable[[Job, Clock, datetime], Job]
) -> Job | RentalRecord | None:
    if ticket.job is None:
        return _load(guard, ticket)
    return change_job(
        guard,
        ticket.job,
        lambda job, clock, now: decide(job, clock, now) if _operation(job, ticket) else job,
    )


def _note_try(guard: Guard, ticket: Ticket, error: str) -> None:
    def attempt() -> None:
        subject = _change(guard, ticket, lambda job, _, now: lifecycle.note_try(job, error, now))
        if isinstance(subject, RentalRecord):
            save_rental(guard, subject, lifecycle.note_try(subject, error, utcnow()))

    until_committed(attempt)
