"""What a rental has cost in all its life, whether or not it ever had a job."""

from decimal import Decimal

from leaseguard.budgets.rules.metering import runs
from leaseguard.model.money import ZERO, to_usd
from leaseguard.model.rental import Cost, Rental, RentalRecord

_PLACES = 6


def so_far(record: RentalRecord, tick: Decimal) -> Decimal | None:
    """Returns None if the rental has no price in dollars."""
    rent = _rent(record, tick)
    return None if rent is None else rent + _traffic(record)


def _rent(record: RentalRecord, tick: Decimal) -> Decimal | None:
    seen, cost = record.seen, _cost_of(record)
    if seen is None or seen.meter.rate_usd is None:
        return None
    if cost:
        return cost.usd + seen.meter.rate_usd * max(tick - cost.until, ZERO)
    return to_usd(seen.meter.spent_at(tick), seen.meter.denom)


def _traffic(record: RentalRecord) -> Decimal:
    return record.seen.traffic.usd if record.seen and record.seen.traffic else ZERO


def is_whole(record: RentalRecord) -> bool:
    return not ((cost := _cost_of(record)) and cost.has_unseen_past)


def follow(record: RentalRecord, seen: Rental, tick: Decimal, shown_at: Decimal) -> Cost | None:
    """Returns the record's cost once it is `seen`. It was last shown unchanged at `shown_at`."""
    before = record.seen
    if before is None:
        return _at_first_sight(seen, tick)
    if seen.holds_deposit or before.meter == seen.meter:
        return _cost_of(record)
    if before.state == "waiting":
        return _at_first_sight(seen, tick)

    is_new_run = seen.state == "billing" and seen.started != before.started
    changed_at = min(seen.started or tick, tick) if is_new_run else tick
    is_blind = changed_at - shown_at > runs.BRIEF and not (is_new_run and before.state == "stopped")
    # The old rate is certain only until the last read that showed it.
    usd = _rent(record, shown_at if is_blind else changed_at) or ZERO
    return Cost(
        usd=round(usd, _PLACES),
        until=changed_at,
        has_unseen_past=is_blind or not is_whole(record),
        is_billed=not is_blind and record.cost is not None and record.cost.is_billed,
    )


def needs_the_bill(record: RentalRecord) -> bool:
    cost, seen = _cost_of(record), record.seen
    return bool(cost and cost.has_unseen_past and not cost.is_billed and seen and seen.is_instance)


def with_bill(record: RentalRecord, billed_usd: Decimal, tick: Decimal) -> RentalRecord:
    """Takes the higher figure. The bill lags, so the past may still have cost more than that."""
    usd = max(_rent(record, tick) or ZERO, billed_usd - _traffic(record))
    cost = Cost(usd=round(usd, _PLACES), until=tick, has_unseen_past=True, is_billed=True)
    return record.replace(cost=cost)


def _cost_of(record: RentalRecord) -> Cost | None:
    """Format 1 stored no cost, so such a record counts from its last change."""
    return record.cost or (_at_first_sight(record.seen, record.as_of) if record.seen else None)


def _at_first_sight(seen: Rental, tick: Decimal) -> Cost | None:
    if _meter_has_all(seen):
        return None
    began = seen.started if seen.state == "billing" else None
    return Cost(until=began or tick, has_unseen_past=True)


def _meter_has_all(seen: Rental) -> bool:
    if seen.holds_deposit or seen.state == "waiting":
        return True
    is_first_run = seen.started and seen.created and seen.started - seen.created <= runs.BRIEF
    return bool(is_first_run) and seen.state == "billing"
