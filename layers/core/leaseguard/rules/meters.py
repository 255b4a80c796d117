"""What a job has spent. Between changes a meter is a straight line, so nothing is written."""

import functools
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal

from leaseguard.model.job import Job, JobRental
from leaseguard.model.money import ZERO, to_usd
from leaseguard.model.rental import Counted, Meter, Recount, Rental, RentalRecord
from leaseguard.model.times import MINUTE, SECOND, WALL_CLOCK, Clock, month_of, next_month

ENDED_RENTALS_KEPT = 50  # the spend of older ones stays banked; the events tell the rest
BY_HAND_BEFORE = 10 * MINUTE  # No orchestrator registers a job this long after its launch.
_PRECISION = Decimal("1e-10")


def rate_usd(job: Job) -> Decimal:
    """For each tick."""
    return sum((rental.rate_usd for rental in job.billing), ZERO)


def spent_on(rental: JobRental, clock: Clock, now: datetime) -> Decimal:
    return rental.banked_usd + rental.rate_usd * max(clock.tick_at(now) - rental.since, ZERO)


def spent_by_month(job: Job, clock: Clock, now: datetime) -> dict[str, Decimal]:
    tick = clock.tick_at(now)
    return _add(
        job.banked_usd, (part for each in job.billing for part in _split(each, clock, tick))
    )


def spent_usd(job: Job, clock: Clock, now: datetime) -> Decimal:
    """What counts against its cap: its whole life for a batch, this UTC month for a service."""
    month, opens, tick = _month_so_far(clock, now)
    if job.kind == "batch":
        spent, opens = sum(job.banked_usd.values(), ZERO), ZERO
    else:
        spent = job.banked_usd.get(month, ZERO)
    for rental in job.rentals:
        spent += rental.rate_usd * max(tick - max(rental.since, opens), ZERO)
    return spent.quantize(_PRECISION)


@functools.lru_cache(maxsize=32)
def _month_so_far(clock: Clock, now: datetime) -> tuple[str, Decimal, Decimal]:
    """Its name, and its first and present ticks: the same for every job of a pass."""
    opened = now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    return month_of(now), clock.tick_at(opened), clock.tick_at(now)


def follow(job: Job, record: RentalRecord, clock: Clock, now: datetime) -> Job:
    """The job with its meter on this rental brought in line with the record."""
    old = job.rental(record.id) or JobRental(id=record.id)
    seen = record.seen
    if seen is None:
        return _with(job, old.but(state="named" if record.is_open else "ended"), [])
    if seen.kind == "volume":  # shared and long-lived: a job may claim one, and never closes it
        return _with(
            job, old.but(kind="volume", state="ended", reason="a volume is not metered"), []
        )

    if record.counted and old.state in ("named", "ended") and seen.state != "ended":
        old = _take_over(old, record.counted)
    boundary = _boundary(old, seen, clock.tick_at(now))
    banked = list(_split(old, clock, boundary))
    new = _rerun(old, seen, boundary, clock).but(
        kind=seen.kind,
        state=seen.state,
        banked_usd=old.banked_usd + sum(usd for _, usd in banked),
        has_disk=seen.has_disk,
        can_stop=seen.can_stop,
        has_volume=seen.has_volume,
        volumes=seen.volumes,
        came_used=old.came_used or (old.state == "named" and _has_used_disk(seen, clock)),
        containers=seen.containers,
        persistent_volumes=seen.persistent_volumes,
        manifest_hash=seen.manifest_hash if job.paths else None,
        by_hand=_is_by_hand(job, old, seen, clock),
        doubted=record.doubt is not None,
        reason=seen.reason,
        ended_by=seen.ended_by,
    )
    is_closing = job.operation is not None and seen.id in job.operation.closing
    if seen.state != "billing" and seen.ended_by != "provider" and (record.closed or is_closing):
        reason = "its owner released it" if seen.id in job.released else "the guard closed it"
        new = new.but(reason=reason, ended_by="guard")
    if correction := _correction(new, seen):
        # What a rental had spent before we met it belongs to the month that it began in.
        first_sight = old.state == "named" and seen.created is not None and not record.counted
        month = month_of(clock.time_at(seen.created or ZERO) if first_sight else now)
        banked.append((month, correction))
        new = new.but(banked_usd=new.banked_usd + correction)
    job, new = _follow_escrow(job, new, record, seen, month_of(now))
    job = _with(job, new.but(banked_usd=round(new.banked_usd, 10)), banked)
    rate = clock.hourly(new.rate_usd)
    return job.but(last_rate_usd_per_hour=round(rate, 6)) if rate else job


def as_ended(record: RentalRecord, now: datetime) -> RentalRecord:
    """The rental as a job sees it that lets it go: its meter ends here, with no refund."""
    seen = record.seen and record.seen.but(state="ended", meter=Meter())
    return record.but(seen=seen, ended_at=now, doubt=None, closed=True)


def counted(line: JobRental) -> Counted:
    usd = line.prior_usd + line.banked_usd
    return Counted(until=line.since, usd=usd, funded_usd=line.funded_usd)


def give_back(job: Job, recount: Recount, end: datetime) -> Job:
    """Takes back what was counted past a pod's true end, from the months that it was put in."""
    since, until = WALL_CLOCK.tick_at(end), WALL_CLOCK.tick_at(recount.counted_until)
    unused = JobRental(id=recount.rental, rate_usd=-recount.usd_per_second, since=since)
    months = list(_split(unused, WALL_CLOCK, until))
    if (line := job.rental(recount.rental)) is None:
        return job.but(banked_usd=_add(job.banked_usd, months))
    line = line.but(
        banked_usd=round(line.banked_usd + sum(usd for _, usd in months), 10),
        earlier_seconds=max(line.earlier_seconds - int(until - since), 0),
    )
    return _with(job, line, months)


def _is_by_hand(job: Job, line: JobRental, seen: Rental, clock: Clock) -> bool:
    """It is settled at first sight, since a pod that gets the agent later gets the mark too."""
    if line.by_hand or line.kind is not None:
        return line.by_hand
    is_older = clock.time_at(seen.created or ZERO) < job.created_at - BY_HAND_BEFORE
    return seen.marker != job.id and seen.created is not None and is_older


def _has_used_disk(seen: Rental, clock: Clock) -> bool:
    """A pod that was made long before its present run has had an earlier one."""
    if not (seen.kind == "pod" and seen.has_disk and seen.created and seen.started):
        return False
    return seen.state == "stopped" or clock.span_of(seen.started - seen.created) > BY_HAND_BEFORE


def _take_over(line: JobRental, counted: Counted) -> JobRental:
    """It goes on from where the job that released it left off."""
    return line.but(
        since=max(line.since, counted.until),
        prior_usd=counted.usd - line.banked_usd,
        funded_usd=max(line.funded_usd, counted.funded_usd),
    )


def _boundary(old: JobRental, seen: Rental, tick: Decimal) -> Decimal:
    """Where the old line ends. An end that the provider does not date counts until now."""
    if seen.state != "billing":
        tick = min(tick, seen.stopped or tick)
    elif seen.started != old.started or old.state == "ended":
        tick = min(tick, seen.started or tick)
    return max(tick, old.since)


def _rerun(old: JobRental, seen: Rental, boundary: Decimal, clock: Clock) -> JobRental:
    """The line and the stopwatch from `boundary` on."""
    at = clock.time_at(boundary)
    was_billing, is_billing = old.state == "billing", seen.state == "billing"
    new = old.but(started=seen.started, since=boundary if was_billing or is_billing else old.since)
    if old.running_since and not is_billing:
        ran = max((at - old.running_since) // SECOND, 0)
        new = new.but(running_since=None, earlier_seconds=old.earlier_seconds + ran)
    if not is_billing:
        return new.but(rate_usd=ZERO)
    rate = seen.meter.rate_usd
    return new.but(
        rate_usd=old.rate_usd if rate is None else rate,  # a lost price is not a free pod
        priced=rate is not None or old.rate_usd > 0,
        running_since=old.running_since or at,
    )


def _correction(line: JobRental, seen: Rental) -> Decimal:
    """An escrow knows what it has paid, and overrules our line."""
    meter = seen.meter
    if meter.funded is None:
        return ZERO
    paid = meter.spent
    if seen.state == "billing":
        paid += (meter.rate or ZERO) * (line.since - meter.since)
    usd = to_usd(paid, meter.denom)
    return ZERO if usd is None else (usd - line.prior_usd - line.banked_usd).quantize(_PRECISION)


def _follow_escrow(
    job: Job, line: JobRental, record: RentalRecord, seen: Rental, month: str
) -> tuple[Job, JobRental]:
    """Deposits and refunds, for the month's report. Neither is spend."""
    funded = to_usd(seen.meter.funded or ZERO, seen.meter.denom) or ZERO
    if funded > line.funded_usd:
        job = job.but(deposited_usd=_add(job.deposited_usd, [(month, funded - line.funded_usd)]))
        line = line.but(funded_usd=funded)
    if record.refund and record.refund.usd and line.refund_usd is None:
        job = job.but(refunded_usd=_add(job.refunded_usd, [(month, record.refund.usd)]))
        line = line.but(refund_usd=record.refund.usd)
    return job, line


def _add(months: dict[str, Decimal], more: Iterable[tuple[str, Decimal]]) -> dict[str, Decimal]:
    months = dict(months)
    for month, usd in more:
        months[month] = round(months.get(month, ZERO) + usd, 10)
    return months


def _split(rental: JobRental, clock: Clock, until: Decimal) -> Iterator[tuple[str, Decimal]]:
    """Its spend from `since` to `until`, month by month."""
    start, at = rental.since, clock.time_at(rental.since)
    while rental.rate_usd and start < until:
        end = min(clock.tick_at(next_month(at)), until)
        yield month_of(at), rental.rate_usd * (end - start)
        start, at = end, next_month(at)


def _with(job: Job, rental: JobRental, banked: list[tuple[str, Decimal]]) -> Job:
    rentals = [rental if each.id == rental.id else each for each in job.rentals]
    if job.rental(rental.id) is None:
        rentals.append(rental)
    dropped = {each.id for each in rentals[:-ENDED_RENTALS_KEPT] if each.state == "ended"}
    kept = tuple(each for each in rentals if each.id not in dropped)
    return job.but(rentals=kept, banked_usd=_add(job.banked_usd, banked))
