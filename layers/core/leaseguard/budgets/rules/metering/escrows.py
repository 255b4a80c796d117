"""The meter of a deployment, whose chain dates each start and end and knows what was paid."""

from decimal import Decimal

from leaseguard.budgets.rules import charges, meters
from leaseguard.model.charge import Margin
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.money import ZERO, to_usd
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import SECOND, Clock, month_of


def boundary(old: JobRental, seen: Rental, tick: Decimal) -> Decimal:
    """Returns the tick where a deployment's old rate ends. The chain dates each start and end."""
    if seen.state != "billing":
        tick = min(tick, seen.stopped or tick)
    elif seen.started != old.started or old.state == "ended":
        tick = min(tick, seen.started or tick)
    else:
        tick = min(tick, seen.meter.since)
    return max(tick, old.since)


def doubt_unread_blocks(job: Job, old: JobRental, until: Decimal, clock: Clock) -> Job:
    """A release counts blocks that no read has shown, and a halted chain never makes them."""
    if old.id not in job.stops.released:
        return job
    for month, usd in meters.split(old.replace(since=max(old.since, clock.tick)), clock, until):
        job = charges.widen(job, month, Margin(below_usd=round(usd, 10)))
    return job


def rerun(old: JobRental, seen: Rental, since: Decimal, clock: Clock) -> JobRental:
    """Returns a deployment's meter and running time from `since` on."""
    at, is_billing = clock.time_at(since), seen.state == "billing"
    new = old.replace(since=since if old.state == "billing" or is_billing else old.since)
    if is_billing:
        return new.replace(running_since=old.running_since or at)
    if seen.state == "idle" and seen.stopped and not (seen.started or old.started):
        new = new.replace(since=max(old.since, seen.stopped))  # `redated` needs this end.

    ran = max((at - (old.running_since or at)) // SECOND, 0)
    return new.replace(running_since=None, earlier_seconds=old.earlier_seconds + ran)


def correction(rental: JobRental, seen: Rental) -> Decimal:
    """Returns what to add to the meter to match the escrow, which knows what it has paid."""
    meter = seen.meter
    if meter.funded is None:
        return ZERO
    paid = meter.spent
    if seen.state == "billing":
        paid += (meter.rate or ZERO) * (rental.since - meter.since)
    usd = to_usd(paid, meter.denom)
    return (
        ZERO
        if usd is None
        else (usd - rental.prior_usd - rental.banked_usd).quantize(meters.PRECISION)
    )


def unpaid(
    rental: JobRental, until: Decimal, usd: Decimal, clock: Clock
) -> list[tuple[str, Decimal]]:
    """Takes rent that an escrow never paid off its last blocks, in whichever months they fell."""
    last_blocks = rental.replace(since=until - usd / rental.rate_usd)
    return [(month, -part) for month, part in meters.split(last_blocks, clock, until)]


def arrears(old: JobRental, seen: Rental, usd: Decimal, clock: Clock) -> list[tuple[str, Decimal]]:
    """Returns a closed escrow's debt by the months of the blocks that it is owed for."""
    blocks = seen.stopped - seen.started if seen.stopped and seen.started else ZERO
    paid = to_usd(seen.meter.spent, seen.meter.denom) or ZERO
    if not (seen.stopped and (rate := old.rate_usd or (blocks and (paid + usd) / blocks))):
        return []
    parts = unpaid(old.replace(rate_usd=rate), seen.stopped, usd, clock)
    return [(month, -part) for month, part in parts]


def ran_unseen(seen: Rental, usd: Decimal, clock: Clock) -> list[tuple[str, Decimal]]:
    """Returns, by month, the rent of a lease that began and ended between two reads."""
    if not (seen.started and seen.stopped and seen.stopped > seen.started and usd > 0):
        return []
    owed = usd + (to_usd(seen.debt, seen.meter.denom) or ZERO)
    run = JobRental(id=seen.id, since=seen.started, rate_usd=owed / (seen.stopped - seen.started))
    return list(meters.split(run, clock, run.since + usd / run.rate_usd))


def dated(seen: Rental) -> Rental:
    """An idle escrow last settled when its lease ended, so a read that lacks the lease dates it."""
    return seen.replace(started=seen.started or seen.created) if seen.state == "idle" else seen


def redated(old: JobRental, seen: Rental, clock: Clock) -> list[tuple[str, Decimal]]:
    """Returns what to move between months, once a read has the leases that an earlier lacked."""
    usd, earlier = old.banked_usd, seen.replace(state=old.state, started=None, stopped=old.since)
    if not (parts := ran_unseen(seen, usd, clock)):
        return []
    created = month_of(clock.month_at(seen.created or ZERO))
    guessed = ran_unseen(dated(earlier), usd, clock) or [(created, usd)]
    return [*((month, -part) for month, part in guessed), *parts]


def note_deposits(
    job: Job, rental: JobRental, record: RentalRecord, seen: Rental, month: str
) -> tuple[Job, JobRental]:
    """Records deposits and refunds for the month's report. Neither counts as spend."""
    funded = to_usd(seen.meter.funded or ZERO, seen.meter.denom) or ZERO
    if funded > rental.funded_usd:
        job = job.with_spend(
            deposited_usd=meters.add(job.spend.deposited_usd, [(month, funded - rental.funded_usd)])
        )
        rental = rental.replace(funded_usd=funded)
    if record.refund and record.refund.usd and rental.refund_usd is None:
        job = job.with_spend(
            refunded_usd=meters.add(job.spend.refunded_usd, [(month, record.refund.usd)])
        )
        rental = rental.replace(refund_usd=record.refund.usd)
    return job, rental
