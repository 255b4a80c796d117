"""The steps of the pause workflow: the one road to closing."""

from datetime import timedelta

from leaseguard.actions import leaks, observing, snapshotting, steps, transactions
from leaseguard.actions.closing import send_closes
from leaseguard.actions.guard import Guard, until_committed
from leaseguard.actions.saving import save_rental
from leaseguard.actions.steps import HELD_FOR, Next, then
from leaseguard.model.errors import RemoteError
from leaseguard.model.job import Job
from leaseguard.model.operation import CLOSING_CAUSES, HOOK_CAUSES, Operation, Ticket
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import MINUTE, SECOND, utcnow
from leaseguard.rules import closes, timers

_TIME_TO_TAKE_EFFECT = {"runpod": 2 * SECOND, "akash": 7 * SECOND}
_RELEASE_AGAIN_AFTER = 20 * SECOND
_POLL_RESTORE_AFTER = 10 * SECOND


def recheck(guard: Guard, ticket: Ticket) -> Next:
    """Whether the cause still holds, and whether it is time."""
    if ticket.job is None:  # with no job there is no state to save: a call or a rule discards it
        return then("discard" if steps.operation(guard, ticket) else "done")
    if (job := steps.change(guard, ticket)) is None:
        return then("done")
    return then(*timers.next_step(job, guard.clock(job.account), utcnow()))


def snapshot(guard: Guard, ticket: Ticket) -> Next:
    operation = steps.operation(guard, ticket)
    if operation and operation.cause in CLOSING_CAUSES and guard.hold().on:
        return then("wait", utcnow() + HELD_FOR)  # or the workload would stand still for nothing
    snapshotting.begin(guard, ticket)
    return recheck(guard, ticket)


def verify(guard: Guard, ticket: Ticket) -> Next:
    snapshotting.verify(guard, ticket)
    return recheck(guard, ticket)


def release(guard: Guard, ticket: Ticket) -> Next:
    if snapshotting.release(guard, ticket):
        return recheck(guard, ticket)
    return _ask_again(guard, ticket, _RELEASE_AGAIN_AFTER)


def restore(guard: Guard, ticket: Ticket) -> Next:
    """For a rental that came outside a resume."""
    job = snapshotting.restore(guard, ticket)
    if job and job.hook_restore:
        return _ask_again(guard, ticket, _POLL_RESTORE_AFTER)
    return recheck(guard, ticket)


def claim(guard: Guard, ticket: Ticket) -> Next:
    if guard.hold().on:  # before the point of no return, so that a limit can still be raised
        return then("wait", utcnow() + HELD_FOR)
    subject = (
        steps.change(guard, ticket, closes.claim) if ticket.job else _claim_rental(guard, ticket)
    )
    operation = steps.operation_of(subject, ticket)
    if operation is None:
        return then("done")
    return then("close") if operation.closing_since else then("wait", utcnow() + SECOND)


def close(guard: Guard, ticket: Ticket) -> Next:
    subject = steps.load(guard, ticket)
    operation = steps.operation_of(subject, ticket)
    if operation is None or operation.closing_since is None:
        return then("done")
    wait = _TIME_TO_TAKE_EFFECT[guard.config.account(ticket.account).provider]
    try:
        records = observing.load_records(guard, ticket.account, _left(subject))
        send_closes(
            guard, ticket.account, records, operation, lambda: steps.operation(guard, ticket)
        )
    except RemoteError as error:
        _note_try(guard, ticket, str(error))
        return then("confirm", max(utcnow() + wait, error.retry_at or utcnow()))
    return then("confirm", utcnow() + wait)


def confirm(guard: Guard, ticket: Ticket) -> Next:
    """Closed means that the provider shows it closed. Until then, this leads back to `close`."""
    subject = steps.load(guard, ticket)
    operation = steps.operation_of(subject, ticket)
    if subject is None or operation is None:
        return then("done")
    retry_at = utcnow() + _backoff(operation)
    try:
        _read_again(guard, subject)
        account = guard.config.account(ticket.account)
        if account.provider == "akash" and account.signer and not _left(steps.load(guard, ticket)):
            transactions.settle(guard, account)  # frees the key, and records the result code
    except RemoteError as error:
        _note_try(guard, ticket, operation.error or f"it cannot be read ({error})")
        retry_at = max(retry_at, error.retry_at or retry_at)
    return then("wait", retry_at) if steps.operation(guard, ticket) else then("done")


STEPS: dict[str, steps.Step] = {
    step.__name__: step
    for step in (recheck, snapshot, verify, release, restore, claim, close, confirm)
}


def _ask_again(guard: Guard, ticket: Ticket, pause: timedelta) -> Next:
    """A hook that is slow to answer must not make a timer late."""
    at, operation = utcnow() + pause, steps.operation(guard, ticket)
    is_timer = operation is not None and operation.cause not in HOOK_CAUSES
    return then("wait", min(at, operation.due_at) if operation and is_timer else at)


def _claim_rental(guard: Guard, ticket: Ticket) -> RentalRecord | None:
    def attempt() -> RentalRecord | None:
        record = guard.table.get(RentalRecord, ticket.account, str(ticket.rental))
        return leaks.claim(guard, record) if record and steps.operation_of(record, ticket) else None

    return until_committed(attempt)


def _read_again(guard: Guard, subject: Job | RentalRecord) -> None:
    job_id = subject.id if isinstance(subject, Job) else subject.job
    observing.refresh(guard, subject.account, job_id, _left(subject), patience=timedelta(0))


def _backoff(operation: Operation) -> timedelta:
    """Quick at first, since each second costs; never slower than a minute."""
    return min((utcnow() - (operation.closing_since or utcnow())) / 4, MINUTE)


def _left(subject: Job | RentalRecord | None) -> list[str]:
    if subject is None or subject.operation is None:
        return []
    if isinstance(subject, Job):
        return [rental.id for rental in closes.left_to_close(subject)]
    return [subject.id]


def _note_try(guard: Guard, ticket: Ticket, error: str) -> None:
    def on_rental() -> None:
        record = steps.load(guard, ticket)
        if isinstance(record, RentalRecord):
            save_rental(guard, record, closes.note_try(record, error, utcnow()))

    if ticket.job:
        steps.change(guard, ticket, lambda job, _, now: closes.note_try(job, error, now))
    else:
        until_committed(on_rental)
