"""The sums of a month: by tenant, and for each account against the provider's own figure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal

from leaseguard.model.documents import AccountGap, GroupTotal, LineStatus, TenantTotal
from leaseguard.model.money import ZERO
from leaseguard.model.spend import SPEND_FRESH_FOR, Day
from leaseguard.model.tenant import ReportRow


def days_of(month: str, now: datetime) -> list[date]:
    """Returns the days of the month that have begun."""
    year, number = map(int, month.split("-"))
    if not date.min.year <= year <= now.year:
        return []
    first = date(year, number, 1).toordinal()
    days = map(date.fromordinal, range(first, first + 31))
    return [day for day in days if day.month == number and day <= now.date()]


def row_status(row: ReportRow) -> LineStatus:
    spent = row.spent_usd if row.priced else None
    shown = {"tenant": row.tenant or None, "spent_usd": spent, "held_usd": row.reserved_usd}
    shown["stopped_by"] = str(row.stopped_by) if row.stopped_by else None
    return LineStatus(**dict(row) | shown, uncertain_usd=_uncertain([row]), is_final=_is_final(row))


def value_of(row: ReportRow, label: str) -> str | None:
    """Returns the label's value. Tenant and account serve as labels unless the job sets its own."""
    fields = {"tenant": row.tenant or None, "account": row.account}
    return row.labels.get(label) or fields.get(label)


def group_totals(rows: Iterable[ReportRow], label: str) -> list[GroupTotal]:
    by_value = defaultdict(list)
    for row in rows:
        by_value[value_of(row, label)].append(row)
    return [
        GroupTotal(
            value=value,
            jobs=len(own),
            spent_usd=sum((row.spent_usd for row in own), ZERO),
            uncertain_usd=_uncertain(own),
            is_final=all(map(_is_final, own)),
            earlier_usd=sum((row.earlier_usd for row in own), ZERO),
        )
        for value, own in sorted(by_value.items(), key=lambda pair: (pair[0] is None, pair[0]))
    ]


def _uncertain(rows: Sequence[ReportRow]) -> Decimal | None:
    if any(row.margin.unpriced for row in rows):
        return None
    return sum((max(row.margin.below_usd, row.margin.above_usd) for row in rows), ZERO)


def _is_final(row: ReportRow) -> bool:
    return not (row.is_open or row.margin.pending)


def tenant_totals(rows: Iterable[ReportRow]) -> list[TenantTotal]:
    by_tenant = defaultdict(list)
    for row in rows:
        by_tenant[row.tenant].append(row)
    return [
        TenantTotal(
            tenant=tenant or None,
            jobs=len(own),
            spent_usd=sum((row.spent_usd for row in own), ZERO),
            held_usd=sum((row.reserved_usd for row in own), ZERO),
            deposited_usd=sum((row.deposited_usd for row in own), ZERO),
            refunded_usd=sum((row.refunded_usd for row in own), ZERO),
        )
        for tenant, own in sorted(by_tenant.items())
    ]


def account_gap(
    account: str,
    rows: Iterable[ReportRow],
    days: Sequence[date],
    known: Mapping[date, Day],
    now: datetime,
) -> AccountGap:
    jobs_usd = sum((_spent_in(account, row) for row in rows), ZERO)
    provider_usd = sum((day.total_usd for day in known.values()), ZERO) if known else None
    return AccountGap(
        account=account,
        jobs_usd=jobs_usd,
        provider_usd=provider_usd,
        gap_usd=None if provider_usd is None else provider_usd - jobs_usd,
        days_covered=sum(_is_covered(day, now) for day in known.values()),
        days=len(days),
    )


def _spent_in(account: str, row: ReportRow) -> Decimal:
    if account == row.account:
        return row.spent_usd - sum(row.left_usd.values())
    return row.left_usd.get(account, ZERO)


def _is_covered(day: Day, now: datetime) -> bool:
    """Returns whether the day was sampled close to its end, or to now if it is today.

    A sample makes up for those missed before it, but not across midnight.
    """
    end = min(datetime.combine(day.day, time.max, UTC), now)
    return day.sampled_at is not None and end - day.sampled_at <= SPEND_FRESH_FOR
