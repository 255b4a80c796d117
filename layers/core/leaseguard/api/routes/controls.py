"""The routes by which a person overrules the guard."""

from leaseguard.api.router import Call, Route
from leaseguard.jobs.storage import load_job
from leaseguard.model.controls import CloseOrder, Hold, HoldRequest, Protection, Snooze
from leaseguard.model.documents import (
    BrakeStatus,
    FindingStatus,
    HoldStatus,
    ProtectedRental,
    RentalStatus,
)
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.model.values import AccountName, FindingId, Name, RentalId
from leaseguard.policies import controls
from leaseguard.policies.rules.controls import caveat
from leaseguard.status.rules import documents


def protect_rental(
    call: Call, account: AccountName, rental_id: RentalId, body: Protection
) -> ProtectedRental:
    """Mark a rental as yours, with a note. No rule will close it; its job's limits still may."""
    record = controls.protect(call.guard, account, rental_id, body.note, call.caller)
    job = call.guard.table.get(Job, record.job) if record.job else None
    return ProtectedRental(**dict(_rental(call, record)), caveat=caveat(record, job, utcnow()))


def unprotect_rental(call: Call, account: AccountName, rental_id: RentalId) -> RentalStatus:
    """Take a rental's protection away."""
    return _rental(call, controls.protect(call.guard, account, rental_id, None, call.caller))


def close_rental(
    call: Call, account: AccountName, rental_id: RentalId, body: CloseOrder
) -> RentalStatus:
    """Close one rental, or with `discard` release a stopped disk."""
    record = controls.close_rental(call.guard, account, rental_id, body, call.caller)
    return _rental(call, record)


def close_job_rental(
    call: Call, job_id: Name, rental_id: RentalId, body: CloseOrder
) -> RentalStatus:
    """Close one rental of a job, with no snapshot. Its other rentals run on."""
    account = load_job(call.guard, job_id).account
    record = controls.close_rental(call.guard, account, rental_id, body, call.caller, job_id)
    return _rental(call, record)


def snooze_finding(call: Call, finding_id: FindingId, body: Snooze) -> FindingStatus:
    """Stop reminders of a finding for a while, unless it gets worse."""
    finding = controls.snooze(call.guard, finding_id, body.duration, call.caller)
    return documents.finding_status(finding, utcnow())


def release_brake(call: Call, account: AccountName) -> BrakeStatus:
    """Let the rules and policies end what they were about to."""
    brake = controls.release_brake(call.guard, account, call.caller)
    return BrakeStatus(account=account, on=brake.since is not None, released_at=brake.released_at)


def get_hold(call: Call) -> HoldStatus:
    """Whether every write to a provider is held."""
    return _hold(call.guard.hold())


def switch_hold(call: Call, body: HoldRequest) -> HoldStatus:
    """Hold every write to a provider, or let them go on."""
    return _hold(controls.switch_hold(call.guard, body, call.caller))


def _rental(call: Call, record: RentalRecord) -> RentalStatus:
    return documents.rental_status(record, call.guard.reading(record.account), utcnow())


def _hold(hold: Hold) -> HoldStatus:
    return HoldStatus(on=hold.on, since=hold.since, note=hold.note or None)


_RENTAL = "/v1/accounts/{account}/rentals/{rental_id}"
ROUTES = [
    Route("PUT", f"{_RENTAL}/protection", "admin", protect_rental),
    Route("DELETE", f"{_RENTAL}/protection", "admin", unprotect_rental),
    Route("POST", f"{_RENTAL}/close", "admin", close_rental, 202),
    Route("POST", "/v1/jobs/{job_id}/rentals/{rental_id}/close", "jobs", close_job_rental, 202),
    Route("POST", "/v1/findings/{finding_id}/snooze", "admin", snooze_finding),
    Route("DELETE", "/v1/accounts/{account}/brake", "admin", release_brake),
    Route("GET", "/v1/hold", "read", get_hold),
    Route("PUT", "/v1/hold", "admin", switch_hold),
]
