"""Settlement: the provider's bill corrects the cost of every ended run, up as well as down."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import groupby

from leaseguard.budgets.rules import charges, meters, overruns, ranges
from leaseguard.budgets.rules.metering import following, undated_runs
from leaseguard.budgets.rules.metering.runs import Span
from leaseguard.model import advice
from leaseguard.model.charge import EXACT, Amount, Billed, Charge, Margin, PodBills
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO, format_usd, say_usd, to_usd
from leaseguard.model.rental import Recount, Rental, RentalRecord
from leaseguard.model.times import DAY, EPOCH, HOUR, WALL_CLOCK, Clock, month_of, seconds
from leaseguard.model.values import say_some

ASK_EVERY = {"hourly": HOUR, "running": timedelta(0), None: HOUR}  # This is by the kind of bill.
# The provider promises no bound, and the longest lag on record is seven hours.
HISTORY_LAG = 8 * HOUR
GIVE_UP_AFTER = 3 * DAY
_DEBTS_WATCHED_FOR = 14 * DAY
_MOST_BILL_ROWS = 50_000  # The bill is not paged, and has a row for each pod and hour.
_CENT = Decimal("0.01")


def is_due(record: RentalRecord, now: datetime) -> bool:
    """Returns whether to ask for the bill.

    A pod in doubt waits, since it may have run again in the same hours.
    """
    return bool(record.charges) and not record.doubt and record.charges[0].end <= now


def window_start(records: Sequence[RentalRecord], pods: int, now: datetime) -> datetime:
    """Returns the first hour to ask about.

    The window covers every uncertain charge, and as many others as fit in a bill of bearable size.
    """
    waiting = [charge for record in records for charge in record.charges]
    unsure = (c.start for c in waiting if c.use == "counted" and c.counted.margin != EXACT)
    bearable = now - _MOST_BILL_ROWS // max(pods, 1) * HOUR
    start = min(max(min(each.start for each in waiting), bearable), min(unsure, default=now))
    return start.replace(minute=0, second=0, microsecond=0)


@dataclass(frozen=True)
class Bill:
    """The provider's bill for the hours from `start` on."""

    pods: PodBills
    start: datetime
    identity: str  # The key of this identity asked for the bill.

    @cached_property
    def last_hour(self) -> datetime:
        """Returns the bill's latest hour. The hours before it are taken to be complete."""
        return max((hour for hours in self.pods.values() for hour in hours), default=EPOCH)


def by_bill(record: RentalRecord, bill: Bill, now: datetime) -> RentalRecord:
    """Settles the charges in order, each once two asks agree, since the bill may lag."""
    after: list[Charge] = []
    is_in_order = True

    for _, alike in groupby(record.charges, lambda charge: (charge.start, charge.settled is None)):
        group = list(alike)
        first, end = group[0].start, max(charge.end for charge in group)
        if group[0].settled or end > now:
            after += group
            continue

        ended_at = max(charge.ended_at for charge in group)
        rows = (row for hour, row in bill.pods.get(record.id, {}).items() if first <= hour < end)
        billed = round(running_usd(rows, record.seen) - _present_run(record, ended_at, end), 8)
        agrees = is_in_order and all(charge.billed_usd == billed for charge in group)

        if first >= bill.start and agrees and _is_whole(bill, record, group, billed, now):
            shares = _share_hour(group, max(billed, ZERO), _ran_for_nobody(record, group))
            after += [c.replace(settled=share) for c, share in zip(group, shares, strict=True)]
        elif first < bill.start or (
            now - ended_at > GIVE_UP_AFTER and group[0].billed_usd is not None
        ):
            after += [charge.replace(settled=charge.counted) for charge in group]
            is_in_order = is_in_order and first < bill.start
        else:
            after += [charge.replace(billed_usd=billed) for charge in group]
            is_in_order = False
    return record if tuple(after) == record.charges else record.replace(charges=tuple(after))


def _is_whole(
    bill: Bill, record: RentalRecord, group: Sequence[Charge], billed: Decimal, now: datetime
) -> bool:
    """Returns whether the bill is complete for these charges.

    A bill that has nothing on a pod may be late, or may be another account's.
    """
    age, has_pod = now - max(charge.ended_at for charge in group), record.id in bill.pods
    has_gone_on = bill.last_hour >= max(charge.end for charge in group)
    if billed <= 0 and any(charge.counted.least_usd for charge in group):
        return has_pod and has_gone_on
    if not has_pod and record.seen_with not in (None, bill.identity):
        return age > GIVE_UP_AFTER
    return has_gone_on or age >= (HISTORY_LAG if has_pod or record.billed_until else GIVE_UP_AFTER)


def by_escrow(record: RentalRecord, shown: Rental | None, now: datetime) -> RentalRecord:
    """Settles the debt of a deployment that ran dry, which a late deposit may have paid."""
    debts, seen = record.charges, record.seen
    if seen and shown and shown.meter.spent > seen.meter.spent:
        paid = to_usd(shown.meter.spent - seen.meter.spent, seen.meter.denom) or ZERO
        return record.replace(seen=shown, charges=tuple(_pay_oldest_first(debts, paid)))
    if now - debts[0].ended_at > _DEBTS_WATCHED_FOR:
        return record.replace(charges=tuple(debt.replace(settled=debt.counted) for debt in debts))
    return record


def _pay_oldest_first(debts: Sequence[Charge], usd: Decimal) -> Iterator[Charge]:
    for debt in debts:
        owed = debt.counted.margin.above_usd
        paid = usd if debt is debts[-1] else min(usd, owed)
        left = Margin(above_usd=max(owed - round(paid, 10), ZERO))
        yield debt.replace(settled=Amount(usd=paid, margin=left))
        usd -= paid


def take_over(
    job: Job, records: Sequence[RentalRecord], clock: Clock, now: datetime
) -> tuple[Job, list[RentalRecord]]:
    """Moves the job's settled charges from the records to the job, and returns both."""
    before, after = job, []
    for record in records:
        own = [charge for charge in record.charges if charge.job == job.id and charge.settled]
        for charge in own:
            settled = charge.settled or charge.counted
            job = _apply_charge(job, record.id, charge, settled)
            if record.is_undated and charge.use == "counted":
                job = undated_runs.retime(job, record.id, charge.counted, settled)
        left = tuple(charge for charge in record.charges if charge not in own)
        ends = [charge.ended_at if record.is_undated else charge.end for charge in own]
        ends += filter(None, [record.billed_until])
        after.append(record.replace(charges=left, billed_until=max(ends, default=None)))
    job = _tell(job, before, [record.id for record in records], clock, now)
    return overruns.tell(job, before, clock, now), after


def adopt(job: Job, recount: Recount) -> Job:
    """Turns a recount of format 1 into charges.

    That format counted a pod until the guard could read again, and stored no margin.
    """
    start, sure, until = map(
        WALL_CLOCK.tick_at, (recount.start, recount.seen_at, recount.counted_until)
    )
    span = Span(start, sure, until, until, recount.usd_per_second)
    return charges.note(job, recount.rental, list(charges.of(job.id, span)))


def running_usd(rows: Iterable[Billed], pod: Rental | None) -> Decimal:
    """Returns the cost of running. A stopped pod's disk is billed too, but is no job's spend."""
    share, total = pod.disk_share if pod else None, ZERO
    for row in rows:
        disk = row.disk_usd if share is None else min(row.disk_usd, row.compute_usd * share)
        total += row.compute_usd + disk
    return total


def _present_run(record: RentalRecord, ended_at: datetime, end: datetime) -> Decimal:
    """Returns what a run that is still going has cost in the hour of an ended one."""
    seen = record.seen
    if seen is None or seen.state != "billing" or seen.started is None:
        return ZERO
    since = max(WALL_CLOCK.time_at(seen.started), ended_at)
    return (seen.meter.rate_usd or ZERO) * max(seconds(end - since), ZERO)


def _ran_for_nobody(record: RentalRecord, group: Sequence[Charge]) -> bool:
    """Returns whether the pod ran again after its job had finished, perhaps in these hours."""
    seen, last = record.seen, record.charges[-1]
    if seen is None or seen.state == "billing" or seen.started is None or last not in group:
        return False
    return WALL_CLOCK.time_at(seen.started) > max(charge.ended_at for charge in group)


def _share_hour(group: Sequence[Charge], billed: Decimal, has_stranger: bool) -> list[Amount]:
    """The bill also overrules what reads have proven, since a stale list shows an ended pod."""
    proven = sum((charge.counted.least_usd for charge in group), ZERO)
    if billed < proven:
        return [Amount(usd=round(billed * c.counted.least_usd / proven, 10)) for c in group]
    return share_out(group, billed, has_stranger)


def share_out(group: Sequence[Charge], billed: Decimal, has_stranger: bool) -> list[Amount]:
    """Shares the bill among the charges.

    The bill does not split an hour, so a shared hour only narrows each charge's range.
    """
    if len(group) == 1 and not has_stranger:
        return [Amount(usd=billed)]

    extra = max(billed - sum(charge.counted.least_usd for charge in group), ZERO)
    widths = [extra if c.counted.margin.unpriced else c.counted.margin.width_usd for c in group]
    shares = []
    for charge, width in zip(group, widths, strict=True):
        sure, others = charge.counted.least_usd, extra if has_stranger else sum(widths) - width
        most = sure + min(width, extra)
        least = min(sure + max(extra - others, ZERO), most)
        usd = most if charge.use == "earlier" else min(max(charge.counted.usd, least), most)
        shares.append(Amount(usd=usd, margin=Margin(below_usd=usd - least, above_usd=most - usd)))
    is_all_counted = not has_stranger and all(charge.use != "earlier" for charge in group)
    return _to_sum(group, shares, billed) if is_all_counted else shares


def _to_sum(group: Sequence[Charge], shares: list[Amount], billed: Decimal) -> list[Amount]:
    """Moves the jobs' estimates within their ranges, so that they add up to the bill."""
    pairs = [(charge.use == "counted", share) for charge, share in zip(group, shares, strict=True)]
    gap = billed - sum(share.usd for is_counted, share in pairs if is_counted)
    rooms = [
        is_counted * (share.margin.above_usd if gap > 0 else share.margin.below_usd)
        for is_counted, share in pairs
    ]
    if not sum(rooms) or abs(gap) > sum(rooms) + _CENT:  # The rest of the bill is no job's.
        return shares
    part = max(min(gap / sum(rooms), Decimal(1)), Decimal(-1))
    moves = (round(part * room, 10) for room in rooms)
    return [share.moved(usd) for share, usd in zip(shares, moves, strict=True)]


def _apply_charge(job: Job, rental_id: str, charge: Charge, settled: Amount) -> Job:
    month, more = month_of(charge.start), settled.usd - charge.counted.usd
    if charge.use == "earlier" and more:
        return job.with_spend(earlier_usd=meters.add(job.spend.earlier_usd, [(month, more)]))
    if charge.use != "counted":
        return job

    job = charges.widen(job, month, charge.counted.margin, -1)
    job = charges.widen(job, month, settled.margin.replace(pending=0))
    return following.correct(job, rental_id, month, more, is_priced=not settled.margin.unpriced)


def _tell(job: Job, before: Job, ids: list[str], clock: Clock, now: datetime) -> Job:
    more = sum(job.spend.banked_usd.values(), ZERO) - sum(before.spend.banked_usd.values(), ZERO)
    if abs(more) < _CENT:
        return job

    spent = meters.spent_usd(job, clock, now)
    is_large = abs(more) > max(Decimal(1), (job.terms.cap_usd or spent) * ranges.UNCERTAIN_SHARE)
    return job.with_event(
        "recounted",
        now,
        f"By the provider's bill, {say_some(ids)} cost {say_usd(abs(more))} "
        f"{'more' if more > 0 else 'less'} than the guard had estimated. Job {job.id} has spent "
        f"{ranges.say(job, clock, now)}.",
        alert="normal" if is_large else "none",
        remedies=[advice.offer("If you have charged the old figure", advice.on_job("job", job))],
        rental=ids[0],
        returned_usd=format_usd(-more),
        spent_usd=format_usd(spent),
    )
