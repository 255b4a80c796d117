"""The steps of the pause workflow, which is the only way that the guard closes a rental."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from leaseguard.budgets.rules import limits, stagger
from leaseguard.budgets.rules.limits import Plan
from leaseguard.jobs.rules import closes, timers
from leaseguard.jobs.rules.saving import snapshots
from leaseguard.jobs.storage import load_job, save_rental
from leaseguard.model.activity import CLOSING_CAUSES, LIMITS, Closing, HookCall
from leaseguard.model.errors import RemoteError
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import EPOCH, MINUTE, SECOND, Clock, utcnow
from leaseguard.model.workflow import Next, Ticket, then
from leaseguard.policies import braking, leaks, policy_jobs, unused
from leaseguard.providers.protocol import CloseBatch
from leaseguard.providers.remote import BUDGET_SECONDS, Rejected
from leaseguard.rentals import recording
from leaseguard.rentals.rules import stuck_closes
from leaseguard.runtime.guard import Guard, until_committed
from leaseguard.workflows import snapshotting, steps
from leaseguard.workflows.closing import after_close, send_closes
from leaseguard.workflows.next_runs import next_run
from leaseguard.workflows.steps import HOLD_CHECK_EVERY

_RELEASE_AGAIN_AFTER = 20 * SECOND
_POLL_RESTORE_AFTER = 10 * SECOND
_NEXT_BLOCK = 6 * SECOND
_JUST_READ = 5 * SECOND  # A read that began within this time is fresh enough to act on.
_LAST_LIST = 90 * SECOND


class _Basis(NamedTuple):
    clock: Clock
    is_unread: bool = False


def recheck(guard: Guard, ticket: Ticket) -> Next:
    """Checks that the cause still applies, and returns the next step and its time."""
    # With no job there is no state to save, so a call or a rule discards it.
    if ticket.job is None:
        return then("discard" if steps.activity(guard, ticket) else "done")
    if (job := steps.change(guard, ticket)) is None:
        return then("done")
    return then(*timers.next_step(job, guard.clock(job.account), utcnow()))


def snapshot(guard: Guard, ticket: Ticket) -> Next:
    activity = steps.activity(guard, ticket)
    if activity and activity.cause in CLOSING_CAUSES and guard.is_held():
        # Under the hold no close can follow, so a snapshot would freeze the workload for nothing.
        return steps.wait(guard, ticket, utcnow() + HOLD_CHECK_EVERY)
    if _on_a_fresh_read(guard, ticket, lambda plan: plan.acts_at) is None:
        return steps.wait(guard, ticket, utcnow() + _NEXT_BLOCK)
    if activity and activity.cause == "unused":
        unused.check_again(guard, load_job(guard, str(ticket.job)))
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
    """Has the hook restore into a rental that came outside a resume."""
    job = snapshotting.restore(guard, ticket)
    if job and job.snapshots.hook_restore:
        return _ask_again(guard, ticket, _POLL_RESTORE_AFTER)
    return recheck(guard, ticket)


def commit_to_close(guard: Guard, ticket: Ticket) -> Next:
    # The hold is checked before the commit, so that a limit can still be raised.
    if guard.is_held():
        return steps.wait(guard, ticket, utcnow() + HOLD_CHECK_EVERY)
    subject: Job | RentalRecord | None
    if ticket.job is None:
        subject = _commit_for_rental(guard, ticket)
    elif basis := _on_a_fresh_read(guard, ticket, lambda plan: plan.hard_at):
        subject = _commit_for_job(guard, ticket, basis)
    else:
        return steps.wait(guard, ticket, utcnow() + _NEXT_BLOCK)

    activity = steps.activity_of(subject, ticket)
    if activity is None:
        return then("done")
    return then("close") if isinstance(activity, Closing) else then("wait", utcnow() + SECOND)


def close(guard: Guard, ticket: Ticket) -> Next:
    subject = steps.load(guard, ticket)
    if isinstance(subject, Job) and stuck_closes.may_meet_a_new_run(subject, utcnow()):
        with suppress(RemoteError):
            _read_again(guard, subject)
        subject = steps.load(guard, ticket)
    if not isinstance(closing := steps.activity_of(subject, ticket), Closing):
        return then("done")
    traits = guard.config.account(ticket.account).traits
    at = utcnow() + traits.close_takes
    accepted: dict[str, Decimal] = {}
    try:
        records = recording.load_records(guard, ticket.account, _left(subject))
        wanted = partial(steps.activity, guard, ticket)
        batch = CloseBatch(records, closing.discard, closing.rentals, wanted)
        send_closes(guard, ticket.account, batch, accepted)
        if not closing.discard and any(r.seen and r.seen.state == "billing" for r in records):
            at = max(at, utcnow() + traits.shows_after)
    except RemoteError as error:
        at = max(at, error.retry_at or at)
        if not (accepted and error.retry_at):  # A wide close expects to wait for its quota.
            refused = isinstance(error, Rejected) and error.lasting
            _note_try(guard, ticket, str(error), key_refused=refused)

    if accepted and ticket.job:
        job = steps.change(guard, ticket, lambda job, *at: closes.note_accepted(job, accepted, *at))
        at = max(at, closing.due_at + stagger.time_to_spare(job)) if job else at
    return then("confirm", at)


def confirm(guard: Guard, ticket: Ticket) -> Next:
    """Reads whether the provider shows the rentals closed. Until then, `close` is tried again."""
    subject = steps.load(guard, ticket)
    if subject is None or not isinstance(closing := steps.activity_of(subject, ticket), Closing):
        return steps.wait(guard, ticket, utcnow())
    retry_at = utcnow() + _backoff(subject, closing)
    try:
        _read_again(guard, subject)
        if not _left(steps.load(guard, ticket)):
            after_close(guard, ticket.account)
    except RemoteError as error:
        if not closing.error:
            _note_try(guard, ticket, f"it cannot be read ({error})")
        retry_at = max(retry_at, error.retry_at or retry_at)
    return steps.wait(guard, ticket, retry_at)


STEPS: dict[str, steps.Step] = {
    step.__name__: step
    for step in (recheck, snapshot, verify, release, restore, next_run, close, confirm)
} | {"claim": commit_to_close}  # The name stays, since workflows that outlive an upgrade send it.


def _ask_again(guard: Guard, ticket: Ticket, pause: timedelta) -> Next:
    """Schedules the next call to the hook, so that a slow hook cannot make a timer late."""
    at, activity = utcnow() + pause, steps.activity(guard, ticket)
    if activity and not isinstance(activity, HookCall):
        return then("wait", min(at, activity.due_at))
    return steps.wait(guard, ticket, at)


def _commit_for_job(guard: Guard, ticket: Ticket, basis: _Basis) -> Job | None:
    before = load_job(guard, str(ticket.job))
    if steps.activity_of(before, ticket) and before.closing is None:
        policy_jobs.check_again(guard, before, is_unread=basis.is_unread)
        unused.check_again(guard, before)
    decide = partial(closes.commit_to_close, clock=basis.clock, is_unread=basis.is_unread)
    job = steps.change(guard, ticket, lambda job, _, now: decide(job, now=now))
    if job and before.closing is None:
        braking.count_end(guard, job)
    return job


def _commit_for_rental(guard: Guard, ticket: Ticket) -> RentalRecord | None:
    def try_once() -> RentalRecord | None:
        record = guard.table.get(RentalRecord, ticket.account, str(ticket.rental))
        return (
            leaks.commit_to_close(guard, record)
            if record and steps.activity_of(record, ticket)
            else None
        )

    return until_committed(try_once)


def _on_a_fresh_read(
    guard: Guard, ticket: Ticket, due_at: Callable[[Plan], datetime | None]
) -> _Basis | None:
    """Returns the clock to act by, or None if the limit rests on blocks that no read has shown.

    If the read fails, a limit applies all the same, except on a chain that takes no rent in a halt.
    """
    job, reading = load_job(guard, str(ticket.job)), guard.reading(ticket.account)
    activity = steps.activity_of(job, ticket)
    was_unread = job.closing is not None and job.closing.is_unread
    is_settled = job.state == "closing" and not was_unread
    # A close that is under way takes in later rentals at the job's limit, which needs proof too.
    may_widen = job.traits.can_halt and not all(job.is_closing(each.id) for each in job.billing)
    is_for_a_limit = activity is not None and activity.cause in LIMITS
    # A hard limit may also overtake a snapshot that was begun for another cause.
    is_overtaken = timers.warrant(job, reading.billing_clock, utcnow()) == "hard_limit"
    if not (may_widen if is_settled else (is_for_a_limit or is_overtaken) and job.billing):
        return _Basis(reading.billing_clock)

    basis, read_at = _Basis(reading.clock), reading.read_at or EPOCH
    fresh_for = _LAST_LIST if stagger.may_go_by_the_list(job) else _JUST_READ
    if utcnow() - read_at > fresh_for or reading.error or was_unread:
        ids = [rental.id for rental in job.billing]
        try:
            basis = _Basis(recording.refresh(guard, job.account, job, ids).clock)
        except RemoteError:
            basis = _Basis(reading.clock, is_unread=not job.traits.can_halt)
        job = load_job(guard, job.id)
    if not job.traits.can_halt or snapshots.is_safe_to_close(job, utcnow()):
        return basis

    clock = basis.clock.halted_until(utcnow() - basis.clock.span_of(Decimal(2)))
    plan = limits.plan(job, clock, utcnow())
    at = due_at(plan) if plan else None
    is_due = is_settled or at is None or at <= utcnow() + timers.EARLY
    return basis._replace(clock=clock) if is_due else None


def _read_again(guard: Guard, subject: Job | RentalRecord) -> None:
    job = subject if isinstance(subject, Job) else guard.table.get(Job, subject.job or "")
    recording.refresh(guard, subject.account, job, _left(subject), timedelta(0), BUDGET_SECONDS)


def _backoff(subject: Job | RentalRecord, closing: Closing) -> timedelta:
    """Returns the wait until the next try: short at first, since rent runs, and at most 60 s."""
    if isinstance(subject, Job) and closes.is_wide(subject) and not closing.error:
        return timedelta(0) if _has_more_to_send(subject) else 10 * SECOND
    return min((utcnow() - closing.due_at) / 4, MINUTE)


def _has_more_to_send(job: Job) -> bool:
    return any(rental.closed_at for rental in job.rentals) and any(
        rental.state == "billing" and not rental.closed_at for rental in closes.left_to_close(job)
    )


def _left(subject: Job | RentalRecord | None) -> list[str]:
    """Returns the ids left to close: first those with no accepted close, the costliest first."""
    if subject is None or subject.activity is None:
        return []
    if isinstance(subject, Job):
        left = sorted(closes.left_to_close(subject), key=lambda r: (bool(r.closed_at), -r.rate_usd))
        return [rental.id for rental in left]
    return [subject.id]


def _note_try(guard: Guard, ticket: Ticket, error: str, *, key_refused: bool = False) -> None:
    note = partial(closes.note_try, error=error, now=utcnow(), key_refused=key_refused)

    def on_rental() -> None:
        record = steps.load(guard, ticket)
        if isinstance(record, RentalRecord):
            save_rental(guard, record, note(record))

    if ticket.job:
        steps.change(guard, ticket, lambda job, *_: note(job))
    else:
        until_committed(on_rental)
