"""A person's calls. Each is stored with an event that says whose token made it."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import TypeVar

from leaseguard.jobs.storage import change_job, save_rental
from leaseguard.model.controls import Brake, CloseOrder, Hold, HoldRequest
from leaseguard.model.errors import Damaged, NotFound, RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.record import Record
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.policies import braking, policy_jobs
from leaseguard.policies.rules import controls
from leaseguard.rentals import recording
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.guard import Guard, until_committed

R = TypeVar("R", bound=Record)


def protect(guard: Guard, account: str, rental_id: str, note: str | None, by: str) -> RentalRecord:
    load = partial(_load_rental, guard, account, rental_id)
    record = _change(guard, load, lambda record: controls.protect(record, note, by, utcnow()))
    if note and record.job and (job := guard.table.get(Job, record.job)) and job.policy:
        policy_jobs.check_again(guard, job)
        return load()
    return record


def close_rental(
    guard: Guard,
    account: str,
    rental_id: str,
    order: CloseOrder,
    by: str,
    of_job: str | None = None,
) -> RentalRecord:
    stored = _load_rental(guard, account, rental_id)
    if controls.rests_on_a_read(stored, order):
        try:
            recording.refresh(guard, account, guard.table.get(Job, stored.job or ""), [rental_id])
        except RemoteError as error:
            if not order.discard:
                raise controls.unread(rental_id, error) from None
        controls.check_still_stopped(stored, _load_rental(guard, account, rental_id))

    def try_once() -> RentalRecord:
        record = _load_rental(guard, account, rental_id)
        if of_job not in (None, record.job):
            raise NotFound(f"job {of_job} has no rental {rental_id}; see the job's `rentals`")
        known = guard.known_around(record, guard.table.get(Job, record.job) if record.job else None)
        drift = Drift(guard.config.account(account), known, guard.clock(account), utcnow())
        return save_rental(guard, record, controls.close(record, drift, order, by))

    return until_committed(try_once)


def snooze(guard: Guard, finding_id: str, duration: timedelta, by: str) -> Finding:
    def load() -> Finding:
        kind, account, subject = [*finding_id.split(":", 2), "", ""][:3]
        if finding := guard.table.get(Finding, account, kind, subject):
            return finding
        raise NotFound(f"there is no open finding {finding_id}; list them, and copy its id")

    snoozed = _change(guard, load, lambda finding: controls.snooze(finding, duration, by, utcnow()))
    if snoozed.kind == "unused" and snoozed.job:  # Any use resolves the finding, snooze and all.
        until = snoozed.snoozed_until
        change_job(guard, snoozed.job, lambda job, *_: job.with_stops(spared_until=until))
    return snoozed


def release_brake(guard: Guard, account: str, by: str) -> Brake:
    guard.config.account(account)
    return _change(
        guard,
        lambda: braking.load(guard, account),
        lambda brake: controls.release(brake, by, utcnow()),
    )


def switch_hold(guard: Guard, asked: HoldRequest, by: str) -> Hold:
    return _change(guard, guard.hold, lambda hold: controls.switch(hold, asked, by, utcnow()))


def _load_rental(guard: Guard, account: str, rental_id: str) -> RentalRecord:
    guard.config.account(account)
    records = recording.load_records(guard, account, [rental_id])
    if not records:
        raise Damaged(f"the stored record of {rental_id} cannot be opened")
    if not records[0].revision:
        raise NotFound(
            f"the guard has not seen {rental_id} in {account}; check the id, or wait a minute"
        )
    return records[0]


def _change(guard: Guard, load: Callable[[], R], decide: Callable[[R], R]) -> R:
    def try_once() -> R:
        before = load()
        after = decide(before)
        return before if after is before else guard.table.save(after)

    return until_committed(try_once)
