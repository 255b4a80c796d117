"""Closing orphans and locked deposits: notice first, then a fresh recheck, then the close."""

from contextlib import suppress

from leaseguard.alerts import audience, reporting
from leaseguard.jobs.rules import binding
from leaseguard.jobs.storage import save_rental
from leaseguard.model.account import Inventory
from leaseguard.model.activity import LeakCheck
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.policies import braking
from leaseguard.policies.rules import brakes, leaks
from leaseguard.rentals.rules import updates
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.guard import Guard

CLOSES_A_PASS = 20


def give_notice(guard: Guard, drift: Drift, findings: list[Finding]) -> list[Finding]:
    """Returns the findings with a notice on each that a rule will close, or with the brake's."""
    name, closable = drift.known.account, leaks.closable(findings, drift)
    stored = guard.table.under(Finding, name) if closable else ()
    opened = {finding.id: finding.opened_at for finding in stored}
    dated = [finding.replace(opened_at=opened.get(finding.id)) for finding in closable]
    brake = braking.apply(guard, name, lambda brake: brakes.for_leaks(brake, dated, drift))
    if brake.since:
        return [*findings, brakes.finding(brake, drift.now)]
    # A notice counts only if somebody can receive it.
    may_close = closable and not guard.is_held() and audience.stored(guard).hears
    doomed = {finding.id for finding in closable} if may_close else set()
    return [leaks.with_notice(f, drift) if f.id in doomed else f for f in findings]


def close_when_due(guard: Guard, drift: Drift) -> None:
    name, started = drift.known.account, 0
    for kind in ("orphan", "locked_deposit"):
        for finding in reporting.note_notices_sent(guard, name, kind):
            record = drift.known.rentals.get(finding.subject)
            if not (finding.will_close and finding.told_at) or record is None or record.activity:
                continue
            if started < CLOSES_A_PASS and leaks.is_due(finding, drift.account, utcnow()):
                with suppress(Conflict):
                    save_rental(guard, record, binding.schedule_close(record, kind, utcnow()))
                    started += 1


def commit_to_close(guard: Guard, record: RentalRecord) -> RentalRecord:
    """Judges the leak again on fresh reads, and calls the close off unless all is certain."""
    name, activity, brake = record.account, record.activity, braking.load(guard, record.account)
    if not isinstance(activity, LeakCheck):
        return record
    known = guard.known(name).with_reading(guard.reading(name))
    finding = guard.table.get(Finding, name, activity.cause, record.id)
    try:
        view = guard.provider(guard.reading(name)).find([record])
    except RemoteError as error:
        return save_rental(guard, record, binding.spare(record, str(error), utcnow()))
    fresh, now = updates.fold(record, view, utcnow()), utcnow()
    jobs = guard.table.get_many(Job, [(id_,) for id_ in updates.claimants(fresh, known)])
    claimed = {job.id: job for job in jobs if job.state != "finished" and job.account == name}
    known.jobs.update(claimed)
    drift = Drift(guard.config.account(name), known, view.clock, now)
    still = leaks.closable_as(fresh, drift) == activity.cause
    if not still or brake.since or finding is None or (claimed and activity.cause == "orphan"):
        return save_rental(
            guard, record, binding.spare(record, "it is no longer certain to be a leak", now)
        )

    inventory = known.inventory or Inventory(account=name, as_of=now, rentals=frozenset())
    closing = binding.commit_to_close(
        record.replace(seen=fresh.seen), finding, known.inventory, now
    )
    counted = [] if brakes.is_approved(finding, brake) else [brakes.count_close(brake, now)]
    guard.table.commit(
        [closing, *counted], unchanged=[inventory] if counted else [inventory, brake]
    )
    return closing.stored()
