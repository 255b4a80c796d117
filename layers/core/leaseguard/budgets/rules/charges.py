"""Ended runs, cut to fit the hours of the bill, and kept with their rental until it settles."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from math import ceil, floor

from leaseguard.budgets.rules.metering.runs import HOUR, Span
from leaseguard.model.charge import EXACT, Amount, Charge, Margin
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import WALL_CLOCK, month_of, next_month

_PLACES = 10
# The bill is not asked further back than this about time that reads have proven.
_RECENT = 24 * HOUR
# A rental is one table item. Beyond this many charges, the oldest stay as they were counted.
_MOST_CHARGES = 1000


def of(job_id: str, span: Span) -> Iterator[Charge]:
    """Cuts the span into charges.

    Each charge is a part of one hour, which other runs may share, or whole hours of one month.
    """
    edges = (span.start, max(span.sure - _RECENT, span.start), span.sure, span.until)
    cuts = {Decimal(to_hour(at / HOUR) * HOUR) for at in edges for to_hour in (floor, ceil)}
    cuts.update(_month_starts(span))
    inside = sorted(cut for cut in cuts if span.start < cut < span.until)

    for start, end in pairwise(
        [span.start, *inside, span.until] if span.until > span.start else []
    ):
        sure, likely = (min(max(at, start), end) for at in (span.sure, span.likely))
        below, above = (
            round(span.rate * ticks, _PLACES) for ticks in (likely - sure, end - likely)
        )
        margin = Margin(
            below_usd=below,
            above_usd=above,
            brief_usd=below + above if span.is_brief else ZERO,
            unpriced=int(not span.is_priced),
            unbounded=int(span.is_unbounded),
            pending=int(bool(below or above or not span.is_priced)),
        )
        yield Charge(
            job=job_id,
            use=span.use,
            start=WALL_CLOCK.time_at(start - start % HOUR),
            hours=ceil(end / HOUR) - floor(start / HOUR),
            ended_at=WALL_CLOCK.time_at(span.until),
            counted=Amount(usd=round(span.rate * (likely - start), _PLACES), margin=margin),
        )


def for_debt(job_id: str, month: str, usd: Decimal, at: datetime) -> Charge:
    """Returns a charge for the arrears that a dry escrow pays if anybody deposits into it later."""
    counted = Amount(margin=Margin(above_usd=round(usd, _PLACES), pending=1))
    start = at if month == month_of(at) else datetime.fromisoformat(f"{month}-01T00:00Z")
    return Charge(job=job_id, start=start, ended_at=at, counted=counted)


def widen(job: Job, month: str, margin: Margin, times: int = 1) -> Job:
    if margin == EXACT:
        return job
    margins = job.spend.margins | {month: job.spend.margins.get(month, EXACT).plus(margin, times)}
    return job.with_spend(margins={name: each for name, each in margins.items() if each != EXACT})


def note(job: Job, rental_id: str, charges: Sequence[Charge], *, is_billed: bool = True) -> Job:
    """Returns the job with these charges and their margins.

    A pod of a cluster has no bill, so its margins are never settled.
    """
    for charge in charges:
        if charge.use == "counted":
            margin = charge.counted.margin
            job = widen(
                job, month_of(charge.start), margin if is_billed else margin.replace(pending=0)
            )
    new = ((rental_id, charge) for charge in charges if is_billed)
    return job.with_spend(new_charges=(*job.spend.new_charges, *new)) if charges else job


def file(record: RentalRecord, job: Job) -> RentalRecord:
    """Returns the record with the charges that the job has noted since it was last stored."""
    new = [charge for rental_id, charge in job.spend.new_charges if rental_id == record.id]
    closed_until = None if record.is_undated else record.billed_until
    due = [each for each in new if each.start >= (closed_until or each.start)]
    return record.replace(charges=_merged([*record.charges, *due])) if due else record


def _merged(charges: Iterable[Charge]) -> tuple[Charge, ...]:
    merged: dict[tuple[datetime, str, str, bool], Charge] = {}
    for charge in charges:
        key = charge.start, charge.job, charge.use, charge.settled is None
        if other := merged.get(key):
            margin = charge.counted.margin.plus(other.counted.margin)
            charge = charge.replace(
                hours=max(charge.hours, other.hours),
                ended_at=max(charge.ended_at, other.ended_at),
                counted=Amount(usd=charge.counted.usd + other.counted.usd, margin=margin),
            )
        merged[key] = charge
    return tuple(merged[key] for key in sorted(merged))[-_MOST_CHARGES:]


def _month_starts(span: Span) -> Iterator[Decimal]:
    at = next_month(WALL_CLOCK.time_at(span.start))
    while (tick := WALL_CLOCK.tick_at(at)) < span.until:
        yield tick
        at = next_month(at)
