"""Settlement by a bill that keeps a running total for each rental, about a minute behind.

What the total has grown by since the last settlement is the cost of the charges that wait. While
the rental runs, that is known only to within the bill's lag, and the rest waits for its next stop.
"""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from leaseguard.model.charge import Amount, Billed, Charge, Margin
from leaseguard.model.money import ZERO
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import MINUTE, WALL_CLOCK, month_of, seconds
from leaseguard.rentals.rules import settlement

LAG = 2 * MINUTE
_CENT = Decimal("0.01")
_WORTH_ASKING = _CENT / 2


def is_due(record: RentalRecord, now: datetime) -> bool:
    """A running rental waits, unless reads have missed much of its time, or it has left its job."""
    if not record.charges or record.doubt:
        return False
    if any(charge.settled for charge in record.charges):
        return True
    if not _is_running(record) or record.has_left_a_job:  # Its last traffic shows that late.
        return now - _end_of(record.charges) >= LAG
    margins = [charge.counted.margin for charge in record.charges]
    is_blind = any(each.width_usd - each.brief_usd > _WORTH_ASKING for each in margins)
    # The bill leaves one lag in doubt, so it helps only once several restarts have added up.
    is_wide = sum(each.width_usd for each in margins) > _rate(record) * seconds(2 * LAG) > 0
    return is_blind or is_wide


def settle(
    record: RentalRecord, total: Billed | None, identity: str, now: datetime
) -> RentalRecord:
    """`total` is None if the bill, which the key of `identity` has read, lacks the rental."""
    waiting = record.charges
    if any(charge.settled for charge in waiting) or now < _end_of(waiting):
        return record
    age, rate = now - _end_of(waiting), _rate(record)
    is_foreign = total is None and record.seen_with not in (None, identity)
    if is_foreign and age > settlement.GIVE_UP_AFTER:
        return record.replace(charges=tuple(c.replace(settled=c.counted) for c in waiting))

    grown = _total_usd(record, total) - record.settled_usd
    least = round(grown - rate * seconds(age), 8)
    most = least + round(rate * seconds(max(LAG, age) if _has_rested(record) else LAG), 8)
    most += _CENT * bool(total and total.traffic_usd and _is_running(record))
    # A bill that is missing, or is less than the reads have proven, has most likely stalled.
    proven = sum(charge.counted.least_usd for charge in waiting)
    is_short = total is None or most + _WORTH_ASKING < proven
    proven_until = max((c.end for c in waiting if c.counted.least_usd), default=now)
    waited = max(age, now - proven_until)
    if is_foreign or (is_short and waited < settlement.HISTORY_LAG):
        return record
    if not _is_running(record) and any(charge.billed_usd != least for charge in waiting):
        return record.replace(charges=tuple(c.replace(billed_usd=least) for c in waiting))

    # No range has room for traffic that no read saw, so it is not shared out with the rent.
    unseen = max(min(_unseen_traffic_usd(record, total), least), ZERO)
    low, high = least - unseen, most - unseen
    has_stranger, owners = _has_stranger(record, low), {(c.job, c.use) for c in waiting}
    is_one_month = len({month_of(charge.start) for charge in waiting}) == 1
    if owners == {(waiting[0].job, "counted")} and is_one_month and not has_stranger:
        amounts, rest = _to_one(waiting, low, high)
        if record.job is None:  # Between two reads it may have run for somebody else.
            unproven = Margin(below_usd=max(low - proven, ZERO), brief_usd=max(low - proven, ZERO))
            amounts[-1] = amounts[-1].replace(margin=amounts[-1].margin.plus(unproven))
    else:
        amounts, rest = _to_several(waiting, low, high, has_stranger)
    last = max((n for n, each in enumerate(waiting) if each.use == "counted"), default=-1)
    amounts[last] = _with_traffic(amounts[last], record, unseen, has_stranger)
    record = record.replace(late_traffic_usd=ZERO, undated_traffic_usd=ZERO)
    settled = [c.replace(settled=amount) for c, amount in zip(waiting, amounts, strict=True)]
    later = [rest.replace(ended_at=_end_of(waiting))] * (most > least)
    return record.replace(charges=(*settled, *later), settled_usd=record.settled_usd + least)


def _with_traffic(
    amount: Amount, record: RentalRecord, unseen: Decimal, has_stranger: bool
) -> Amount:
    usd = amount.usd + record.late_traffic_usd
    if not has_stranger:
        return amount.replace(usd=usd + unseen)
    unsure = Margin(above_usd=unseen + record.undated_traffic_usd)
    return Amount(usd=usd, margin=amount.margin.plus(unsure))


def _to_one(
    waiting: Sequence[Charge], least: Decimal, most: Decimal
) -> tuple[list[Amount], Charge]:
    """Returns each charge's amount, and a charge for the part that is still in doubt."""
    counted = [charge.counted for charge in waiting]
    likely = sum((each.usd for each in counted), ZERO)
    usd = min(max(likely, least), most)
    rooms = [each.margin.above_usd if usd > likely else each.margin.below_usd for each in counted]
    part = max(min((usd - likely) / (sum(rooms) or 1), Decimal(1)), Decimal(-1))
    first = [round(each.usd + part * room, 10) for each, room in zip(counted, rooms, strict=True)]

    # The last charge takes what no range has room for.
    margin = Margin(below_usd=usd - least, above_usd=most - usd, brief_usd=most - least)
    last = Amount(usd=usd - sum(first[:-1]), margin=margin)
    rest = waiting[-1].replace(counted=last.replace(usd=usd - least), billed_usd=None)
    return [*(Amount(usd=each) for each in first[:-1]), last], rest


def _to_several(
    waiting: Sequence[Charge], least: Decimal, most: Decimal, has_stranger: bool
) -> tuple[list[Amount], Charge]:
    """A total that several jobs or months have a part in only narrows each charge's range."""
    lows, highs = (
        settlement.share_out(waiting, max(usd, ZERO), has_stranger) for usd in (least, most)
    )
    amounts = []
    for charge, low, high in zip(waiting, lows, highs, strict=True):
        below, above = low.margin.below_usd, high.usd + high.margin.above_usd - low.usd
        brief = min(below + above, charge.counted.margin.brief_usd + most - least)
        amounts.append(
            low.replace(margin=Margin(below_usd=below, above_usd=above, brief_usd=brief))
        )
    unsure = Amount(margin=Margin(above_usd=most - least, brief_usd=most - least))
    return amounts, waiting[-1].replace(use="outside", counted=unsure, billed_usd=None)


def _total_usd(record: RentalRecord, total: Billed | None) -> Decimal:
    """Returns the bill less a stopped disk, and less the traffic that jobs count as they see it."""
    if total is None:
        return ZERO
    return settlement.running_usd([total], record.seen) + _unseen_traffic_usd(record, total)


def _unseen_traffic_usd(record: RentalRecord, total: Billed | None) -> Decimal:
    """While traffic flows, the bill and the reads show it at different times, so it must wait."""
    if total is None or _is_running(record):
        return ZERO
    seen = record.seen
    return total.traffic_usd - (seen.traffic.usd if seen and seen.traffic else ZERO)


def _has_stranger(record: RentalRecord, billed: Decimal) -> bool:
    """Returns whether the rental has run for no job since its last charge."""
    shown_running = record.ended_between[0] if record.ended_between else ZERO
    # Reads go on showing a run for a while after the guard has ended it.
    shown_late = LAG * bool(record.job or record.is_left or not record.released_from)
    was_seen = shown_running > WALL_CLOCK.tick_at(_end_of(record.charges) + shown_late)
    most = sum(each.counted.usd + each.counted.margin.above_usd for each in record.charges)
    has_run_on = _is_running(record) or billed > most + _WORTH_ASKING
    return was_seen or (record.job is None and has_run_on)


def _has_rested(record: RentalRecord) -> bool:
    """Returns whether its present run began after its charges, so that it has not run all along."""
    if record.is_left and record.job is None:  # It was stopped when its job left it.
        return True
    began = record.seen.started if record.seen else None
    return (began or ZERO) >= WALL_CLOCK.tick_at(_end_of(record.charges))


def _rate(record: RentalRecord) -> Decimal:
    """An instance that shows no container yet may already bill at its full rate."""
    seen = record.seen if _is_running(record) else None
    return (seen.run_rate_usd or seen.running_rate_usd or ZERO) if seen else ZERO


def _is_running(record: RentalRecord) -> bool:
    return record.seen is not None and record.seen.state == "billing"


def _end_of(charges: Sequence[Charge]) -> datetime:
    return max(charge.ended_at for charge in charges)
