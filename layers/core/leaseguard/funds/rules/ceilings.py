"""Which escrows may be funded, and how far."""

from datetime import datetime
from decimal import Decimal
from math import floor

from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules import lifecycle
from leaseguard.model.account import Known
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO, to_usd
from leaseguard.model.provider import Account
from leaseguard.model.rental import Escrow, Rental, RentalRecord, View
from leaseguard.model.times import Clock
from leaseguard.rentals.rules import updates
from leaseguard.rentals.rules.drift import Drift


def funded(account: Account, known: Known, view: View, now: datetime) -> list[Escrow]:
    """Returns the escrows that are claimed and billing."""
    drift, found = Drift(account, known, view.clock, now), []

    for rental in view.rentals.values():
        meter, record = rental.meter, _record(known, rental, now)
        if rental.state != "billing" or not (meter.rate and meter.funded):
            continue
        # A job that cannot be opened claims its rental, but its limit is unknown.
        if not (record.activity or record.job in known.damaged) and drift.is_claimed(record):
            remaining = meter.funded - meter.owed_at(view.tick)
            job = known.job_of(rental.id)
            found.append(Escrow(rental, job.id if job else None, meter.rate, remaining))
    return found


def most_for(escrow: Escrow, known: Known, view: View, now: datetime) -> int | None:
    rental = escrow.rental
    if job := known.job_of(rental.id):
        return _allowed_by(job, rental, known, view, now)
    is_loose = not _record(known, rental, now).released_from
    return 0 if is_loose and _awaits_binding(rental, known) else None


def ends_soon(escrow: Escrow, known: Known, clock: Clock, now: datetime) -> bool:
    """Returns whether a hard limit ends the job before this escrow runs dry."""
    plan = limits.plan(job, clock, now) if (job := known.job_of(escrow.rental.id)) else None
    return bool(
        plan
        and plan.hard_at
        and plan.hard_at <= now + clock.span_of(escrow.remaining / escrow.rate)
    )


def _awaits_binding(rental: Rental, known: Known) -> bool:
    """Returns whether a job may be about to take the rental.

    The job's limit applies only once a pass has bound the rental, at most a minute later.
    """
    marked = known.jobs.get(rental.marker or "")
    expecting = (
        job for job in known.jobs.values() if job.starts.expected and job.state == "admitted"
    )
    return marked is not None or any(
        job.starts.expected and job.starts.expected.manifest_hash == rental.manifest_hash
        for job in expecting
        if job.terms.cap_usd or job.terms.max_runtime
    )


def _allowed_by(job: Job, rental: Rental, known: Known, view: View, now: datetime) -> int | None:
    """Returns the most that may be deposited, or None if no hard limit applies.

    A deposit never pays past a hard limit, so the escrow ends the job even if the guard is dead.
    """
    stored = [known.rentals[each.id] for each in job.open_rentals if each.id in known.rentals]
    seen = [updates.fold(record, view, now) for record in stored if record.id in view.rentals]
    # `reconcile_leases` may not have given the job this view yet.
    job = lifecycle.observe(job, seen, view.clock, now)
    if job.state == "closing" or job.rental(rental.id) is None:
        return 0
    plan = limits.plan(job, view.clock, now)
    if plan is None or plan.fund_until is None:
        return None
    meter = rental.meter
    allowed = meter.owed_at(view.clock.tick_at(plan.fund_until)) - (meter.funded or ZERO)
    # The money already in the job's other escrows counts against the cap as well.
    if job.kind == "batch" and (room := limits.room_usd(job, view.clock, now)) is not None:
        escrows = (view.rentals[each.id].meter for each in job.billing if each.id in view.rentals)
        held = [each.remaining_at(view.clock.tick_at(now)) for each in escrows]
        spare = room / (to_usd(Decimal(1), meter.denom) or 1) - sum(
            (money.amount for money in held if money), ZERO
        )
        allowed = min(allowed, spare * meter.rate / _rate(job, view) if meter.rate else ZERO)
    return floor(allowed) if allowed >= (meter.rate or ZERO) else 0


def _rate(job: Job, view: View) -> Decimal:
    rentals = (view.rentals[each.id] for each in job.billing if each.id in view.rentals)
    return sum((rental.meter.rate or ZERO for rental in rentals), ZERO)


def _record(known: Known, rental: Rental, now: datetime) -> RentalRecord:
    stored = known.rentals.get(rental.id)
    return stored or RentalRecord(account=known.account, id=rental.id, known_since=now)
