"""What a job has spent. A meter runs at a steady rate between changes, so it needs no writes."""

import functools
from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal

from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.money import ZERO
from leaseguard.model.times import Clock, month_of, month_start, next_month, seconds

PRECISION = Decimal("1e-10")


def rate_usd(job: Job) -> Decimal:
    """Returns the job's rate for each tick."""
    return sum((rental.rate_usd for rental in job.billing if not rental.missed_at), ZERO)


def runs_until(rental: JobRental, tick: Decimal) -> Decimal:
    """Returns the tick up to which the rental is counted as running.

    A pod that a list lacks has most likely ended since the list before, so it counts to halfway.
    """
    if rental.missed_at is None:
        return tick
    return min((max(rental.seen_until or ZERO, rental.since) + rental.missed_at) / 2, tick)


def paid_until(rental: JobRental, tick: Decimal) -> Decimal:
    """Returns `tick`, or the tick at which the escrow runs dry if that is earlier.

    Rent past the end of an escrow is paid only if somebody deposits.
    """
    if not (rental.funded_usd and rental.rate_usd):
        return tick
    left = rental.funded_usd - rental.prior_usd - rental.banked_usd
    return min(tick, rental.since + left / rental.rate_usd)


def shown_until(job: Job, rental: JobRental, listed_until: Decimal) -> Decimal:
    """Returns the tick up to which reads have proven that the rental is as the job has it."""
    read = listed_until if rental.seen_until is None else rental.seen_until
    return read - seconds(lag) if (lag := job.traits.shows_after) else read


def spent_on(rental: JobRental, clock: Clock, now: datetime) -> Decimal:
    ticks = runs_until(rental, clock.tick_at(now)) - rental.since
    return rental.banked_usd + rental.rate_usd * max(ticks, ZERO)


def spent_by_month(job: Job, clock: Clock, now: datetime) -> dict[str, Decimal]:
    tick = clock.tick_at(now)
    parts = (part for each in job.billing for part in split(each, clock, runs_until(each, tick)))
    return add(job.spend.banked_usd, parts)


def unread_by_month(
    job: Job, clock: Clock, now: datetime, listed_until: Decimal
) -> dict[str, Decimal]:
    """Returns, by month, the rent of the job's running rentals that no read has proven."""
    parts: list[tuple[str, Decimal]] = []
    for rental in job.billing:
        sure = paid_until(rental, shown_until(job, rental, listed_until))
        parts += split(rental.replace(since=max(rental.since, sure)), clock, clock.tick_at(now))
    return add({}, parts)


def spent_usd(job: Job, clock: Clock, now: datetime) -> Decimal:
    """Returns the best estimate, for a batch's whole life or for a service's present UTC month."""
    month, opens, tick = _month_so_far(clock, now)
    if job.kind == "batch":
        spent, opens = sum(job.spend.banked_usd.values(), ZERO), ZERO
    else:
        spent = job.spend.banked_usd.get(month, ZERO)

    for rental in job.rentals:
        spent += rental.rate_usd * max(runs_until(rental, tick) - max(rental.since, opens), ZERO)
    return spent.quantize(PRECISION)


def counts_from(job: Job, clock: Clock, now: datetime) -> Decimal:
    return ZERO if job.kind == "batch" else _month_so_far(clock, now)[1]


@functools.lru_cache(maxsize=32)
def _month_so_far(clock: Clock, now: datetime) -> tuple[str, Decimal, Decimal]:
    """Returns the month's name and its first and present ticks, which all jobs of a pass share."""
    return month_of(now), clock.first_tick(month_start(now)), clock.tick_at(now)


def add(months: dict[str, Decimal], more: Iterable[tuple[str, Decimal]]) -> dict[str, Decimal]:
    months = dict(months)
    for month, usd in more:
        months[month] = round(months.get(month, ZERO) + usd, 10)
    return months


def split(rental: JobRental, clock: Clock, until: Decimal) -> Iterator[tuple[str, Decimal]]:
    """Yields the rental's spend from `since` to `until`, month by month."""
    start = rental.since
    while rental.rate_usd and start < until:
        month = clock.month_at(start)
        end = min(clock.first_tick(next_month(month)), until)
        yield month_of(month), rental.rate_usd * (end - start)
        start = end
