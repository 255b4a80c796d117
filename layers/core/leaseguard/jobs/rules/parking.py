"""An operation that is held or stuck gives up its workflow, and waits in the table.

A workflow that polls is billed for each step, and AWS ends one after 25,000 events.
"""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import TypeVar

from leaseguard.budgets.rules import meters
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO
from leaseguard.model.operation import Circumstances, Operation, Parking
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import MINUTE, Clock

S = TypeVar("S", Job, RentalRecord)

HELD_AFTER = 2 * MINUTE  # A short hold costs a close no delay.
STUCK_AFTER = 20 * MINUTE
_LONGEST_WAIT = 15 * MINUTE
_RENT_A_WAIT_USD = Decimal("0.05")  # So a dear rental is tried at every tick.


def is_parked(subject: Job | RentalRecord) -> bool:
    parking = subject.operation.parking if subject.operation else None
    return parking is not None and parking.generation == subject.generation


def waiting_for(operation: Operation, now: datetime) -> timedelta:
    return now - (operation.closing_since or operation.due_at)


def park(subject: S, circumstances: Circumstances, clock: Clock, now: datetime) -> S:
    """Unchanged while it is better for its workflow to wait."""
    operation = subject.operation
    if operation is None or _is_busy(subject, now):
        return subject
    waited = waiting_for(operation, now)
    if waited < (HELD_AFTER if circumstances.is_held else STUCK_AFTER):
        return subject

    # The hold does not keep the guard from calling a hook.
    is_indefinite = circumstances.is_held and operation.cause != "release"
    until = None if is_indefinite else now + min(waited / 10, _affordable(subject, clock))
    parking = Parking(generation=subject.generation, circumstances=circumstances, until=until)
    return subject.but(operation=operation.but(parking=parking))


def wake_if_due(subject: S, circumstances: Circumstances, now: datetime) -> S:
    parking = subject.operation.parking if subject.operation else None
    if parking is None or not is_parked(subject):
        return subject
    is_due = parking.until is not None and parking.until <= now
    return _wake(subject) if is_due or parking.circumstances != circumstances else subject


def wake_if_changed(before: S | None, subject: S) -> S:
    """A workflow would have noticed the change at its next step."""
    if before is None or not is_parked(before) or before.generation != subject.generation:
        return subject
    return _wake(subject) if subject.operation and _work(before) != _work(subject) else subject


def _wake(subject: S) -> S:
    operation = subject.operation and subject.operation.but(parking=None)
    return subject.but(operation=operation, generation=subject.generation + 1)


def _work(subject: Job | RentalRecord) -> object:
    operation = subject.operation and subject.operation.but(parking=None)
    if isinstance(subject, RentalRecord):
        return operation
    billing = [rental.id for rental in subject.billing]
    return operation, billing, subject.state, subject.unreleased, subject.hook_restore


def _is_busy(subject: Job | RentalRecord, now: datetime) -> bool:
    """A hook holds its workload only for as long as it is asked, and a restore has a deadline."""
    if isinstance(subject, RentalRecord):
        return False
    attempt = subject.snapshotting
    is_saving = bool(subject.hook and attempt and now < attempt.deadline + HELD_AFTER)
    return is_saving or (subject.state == "running" and subject.hook_restore is not None)


def _affordable(subject: Job | RentalRecord, clock: Clock) -> timedelta:
    if isinstance(subject, RentalRecord):
        rate = (subject.seen and subject.seen.meter.rate_usd) or ZERO
    else:
        closing = subject.operation.closing if subject.operation else ()
        if closing and any(rental.id not in closing for rental in subject.billing):
            return timedelta(0)  # That one has a limit of its own to keep.
        rate = meters.rate_usd(subject)
    is_cheap = rate * clock.ticks_in(_LONGEST_WAIT) <= _RENT_A_WAIT_USD
    return _LONGEST_WAIT if is_cheap else clock.span_of(_RENT_A_WAIT_USD / rate)
