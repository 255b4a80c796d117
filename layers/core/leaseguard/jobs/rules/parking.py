"""Parking: an activity that is stuck or under the hold waits in the table, with no workflow.

A workflow that polls is billed for each step, and AWS ends one after 25,000 events.
"""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import TypeVar

from leaseguard.budgets.rules import meters
from leaseguard.jobs.rules import states
from leaseguard.model.activity import Activity, Circumstances, Parking, Saving
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import MINUTE, Clock

S = TypeVar("S", Job, RentalRecord)

HELD_AFTER = 2 * MINUTE  # A shorter hold parks nothing, and so adds no delay to a close.
STUCK_AFTER = 20 * MINUTE
_LONGEST_WAIT = 15 * MINUTE
# A wait costs at most this, so a costly rental is tried at every tick.
_RENT_A_WAIT_USD = Decimal("0.05")


def is_parked(subject: Job | RentalRecord) -> bool:
    parking = subject.activity.parking if subject.activity else None
    return parking is not None and parking.generation == subject.generation


def waiting_for(activity: Activity, now: datetime) -> timedelta:
    return now - activity.due_at


def park(subject: S, circumstances: Circumstances, clock: Clock, now: datetime) -> S:
    """Parks the activity, unless it is still better for its workflow to wait."""
    activity = subject.activity
    if activity is None or _is_busy(subject, now):
        return subject
    waited = waiting_for(activity, now)
    if waited < (HELD_AFTER if circumstances.is_held else STUCK_AFTER):
        return subject

    # The hold does not keep the guard from calling a hook.
    is_indefinite = circumstances.is_held and activity.cause != "release"
    until = None if is_indefinite else now + min(waited / 10, _affordable(subject, clock))
    parking = Parking(generation=subject.generation, circumstances=circumstances, until=until)
    return states.update(subject, activity.replace(parking=parking))


def wake_if_due(subject: S, circumstances: Circumstances, now: datetime) -> S:
    parking = subject.activity.parking if subject.activity else None
    if parking is None or not is_parked(subject):
        return subject
    is_due = parking.until is not None and parking.until <= now
    return _wake(subject) if is_due or parking.circumstances != circumstances else subject


def wake_if_changed(before: S | None, subject: S) -> S:
    """Wakes a parked activity whose work has changed, as a workflow would have noticed that."""
    if before is None or not is_parked(before) or before.generation != subject.generation:
        return subject
    return _wake(subject) if subject.activity and _work(before) != _work(subject) else subject


def _wake(subject: S) -> S:
    activity = subject.activity
    return states.begin(subject, activity.replace(parking=None)) if activity else subject


def _work(subject: Job | RentalRecord) -> object:
    activity = subject.activity and subject.activity.replace(parking=None)
    if isinstance(activity, Saving):  # Agents' reports change the pending snapshot all the time.
        activity = activity.replace(pending=None)
    if isinstance(subject, RentalRecord):
        return activity
    billing = [rental.id for rental in subject.billing]
    return (
        activity,
        billing,
        subject.state,
        subject.snapshots.unreleased,
        subject.snapshots.hook_restore,
    )


def _is_busy(subject: Job | RentalRecord, now: datetime) -> bool:
    """Returns whether the job's hook must still be polled.

    A hook keeps its workload frozen only while it is polled, and a restore has a deadline.
    """
    if isinstance(subject, RentalRecord):
        return False
    pending = subject.pending_snapshot
    is_saving = bool(subject.hook and pending and now < pending.deadline + HELD_AFTER)
    return is_saving or (subject.state == "running" and subject.snapshots.hook_restore is not None)


def _affordable(subject: Job | RentalRecord, clock: Clock) -> timedelta:
    if isinstance(subject, RentalRecord):
        rate = (subject.seen and subject.seen.meter.rate_usd) or ZERO
    else:
        closing = subject.closing.rentals if subject.closing else ()
        if closing and any(rental.id not in closing for rental in subject.billing):
            return timedelta(0)  # A rental outside the close has a limit of its own to keep.
        rate = meters.rate_usd(subject)
    is_cheap = rate * clock.ticks_in(_LONGEST_WAIT) <= _RENT_A_WAIT_USD
    return _LONGEST_WAIT if is_cheap else clock.span_of(_RENT_A_WAIT_USD / rate)
