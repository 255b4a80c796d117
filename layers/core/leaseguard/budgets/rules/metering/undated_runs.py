"""When a rental ran whose provider dates neither its starts nor its stops, and shows both late.

Reads prove only that it ran until shortly before the last one that showed it unchanged. From
there to the read that shows a change, it ran for an unknown share of the time.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from leaseguard.budgets.rules.metering import runs
from leaseguard.budgets.rules.metering.runs import Span
from leaseguard.model.charge import Amount
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.money import ZERO
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import WALL_CLOCK, seconds


def over(
    job: Job, rental: JobRental, record: RentalRecord, seen: Rental, tick: Decimal
) -> Iterator[Span]:
    """Yields the spans of time that this change completes."""
    if seen.state == "ended":  # A read is dated by its start, and shows an end without any lag.
        record = record.replace(as_of=max(record.as_of, min(tick, record.as_of + runs.BRIEF)))
    lag, full = seconds(job.traits.shows_after), seen.run_rate_usd or rental.run_rate_usd or ZERO
    rate = (seen.running_rate_usd or ZERO) if seen.state == "billing" else ZERO
    if not rental.is_instance or rental.state == "ended" != seen.state:
        spans = _until_first_sight(job, rental, record, seen, rate, full, lag)
    else:
        spans = _until_change(job, rental, record, seen, rate, full, lag)
    for span in (each for each in spans if each.until > each.start):
        yield span._replace(lag=lag + max(span.until - record.as_of, ZERO))


def rerun(old: JobRental, seen: Rental, spans: Sequence[Span]) -> JobRental:
    """Returns the meter and the running time after these spans."""
    new = old.replace(since=max([old.since, *(span.until for span in spans)]))
    if seen.state == "billing" and not runs.is_new(old, seen):
        return new
    if old.running_since:
        ended = max((s.likely if s.is_brief else s.sure for s in spans), default=old.since)
        ran = max(round(ended - WALL_CLOCK.tick_at(old.running_since)), 1)
        new = new.replace(earlier_seconds=old.earlier_seconds + ran, running_since=None)
    if seen.state != "billing":
        return new

    began = max(seen.started or old.since, old.since)
    if old.state == "stopped" and spans and (last := spans[-1]).is_brief:
        # The run is dated as early as it can have begun, and many restarts would add that up.
        early = round(last.until - began - (last.likely - last.start))
        new = new.replace(earlier_seconds=max(new.earlier_seconds - early, 1))
    return new.replace(
        since=max(new.since, began), running_since=WALL_CLOCK.time_at(began), closed_at=None
    )


def retime(job: Job, rental_id: str, counted: Amount, settled: Amount) -> Job:
    """Corrects a rental's running time by what the bill says of its undated starts and stops."""
    own, doubt = job.rental(rental_id), counted.margin
    is_brief = doubt.width_usd <= doubt.brief_usd
    if not (own and own.run_rate_usd) or (is_brief and not own.earlier_seconds):
        return job
    # Of a long gap, a runtime counts only what is proven.
    was = counted.usd if is_brief else counted.least_usd + doubt.brief_usd / 2
    true = settled.usd if is_brief else settled.least_usd
    more = min(max(true, counted.least_usd), counted.usd + doubt.above_usd) - was
    own = own.replace(earlier_seconds=max(own.earlier_seconds + round(more / own.run_rate_usd), 1))
    return job.replace(rentals=tuple(own if each.id == own.id else each for each in job.rentals))


def _until_first_sight(
    job: Job,
    rental: JobRental,
    record: RentalRecord,
    seen: Rental,
    rate: Decimal,
    full: Decimal,
    lag: Decimal,
) -> Iterator[Span]:
    now, created = record.as_of, seen.created or record.as_of
    if runs.is_own_to(job, record, seen):
        share = Decimal(bool(rate)) if seen.state == "billing" else Decimal("0.5")
        until = now + lag * _may_bill_on(seen, created, now, lag)
        yield Span(created, created, created + (now - created) * share, until, full)
        return

    since = max(created, runs.counted_until(record))
    began = max((seen.started or now) if seen.state == "billing" else now, since, rental.since)
    earlier = runs.possible(since, began, full)
    yield earlier._replace(use="outside" if runs.had_a_job(record) else "earlier")
    if rate:  # Only the run's start is in doubt.
        yield Span(began, max(now - runs.BRIEF - lag, began), now, now, rate)
    else:
        yield runs.possible(began, now, full)


def _until_change(
    job: Job,
    rental: JobRental,
    record: RentalRecord,
    seen: Rental,
    rate: Decimal,
    full: Decimal,
    lag: Decimal,
) -> Iterator[Span]:
    now, old = max(record.as_of, rental.since), rental.rate_usd
    shown = record.sure_until or now
    is_same = (rental.state, rental.started, old) == (seen.state, seen.started, rate)
    if record.doubt or rental.state == "ended" or (is_same and now - shown <= runs.BRIEF):
        return

    sure, most = max(min(shown - lag, now), rental.since), max(full, old, rate)
    until, likely = now, sure + (now - sure) * (old + rate) / (2 * most or 1)
    if record.id in job.stops.released:  # It runs on.
        likely = now if old else sure
    elif rental.closed_at and rental.state == "billing" != seen.state:
        if now - shown <= runs.BRIEF:  # In a longer gap it may have been started again.
            until = max(min(now, rental.closed_at + lag), sure)
        likely = min(max(rental.closed_at, sure), until) if old else sure
    if rental.state == "billing" and (not old or _may_bill_on(seen, rental.started, now, lag)):
        until = max(until, (rental.closed_at or now) + lag * (seen.state == "stopped"))
    if old:
        yield Span(rental.since, sure, sure, sure, old)
    yield Span(sure, sure, likely, until, most)


def _may_bill_on(seen: Rental, began: Decimal | None, now: Decimal, lag: Decimal) -> bool:
    """A run too young to have shown as up shows as stopped at once, before its billing ends."""
    return seen.state == "stopped" and now - (began or now) <= runs.BRIEF + lag
