"""The sums of a month: by tenant, and for each account against the provider's own figure."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal

from leaseguard.model.documents import AccountGap, GroupTotal, LineStatus, TenantTotal
from leaseguard.model.money import ZERO
from leaseguard.model.spend import SPEND_FRESH_FOR, Day
from leaseguard.model.tenant import Line


def days_of(month: str, now: datetime) -> list[date]:
    """Those that have begun."""
    year, number = map(int, month.split("-"))
    if not date.min.year <= year <= now.year:
        return []
    first = date(year, number, 1).toordinal()
    days = map(date.fromordinal, range(first, first + 31))
    return [day for day in days if day.month == number and day <= now.date()]


def line_status(line: Line) -> LineStatus:
    spent = line.spent_usd if line.priced else None
    shown = {"tenant": line.tenant or None, "spent_usd": spent}
    return LineStatus(
        **dict(line) | shown, uncertain_usd=_uncertain([line]), is_final=_is_final(line)
    )


def value_of(line: Line, label: str) -> str | None:
    """A job's tenant and account serve as labels, unless it has one of that name."""
    fields = {"tenant": line.tenant or None, "account": line.account}
    return line.labels.get(label) or fields.get(label)


def group_totals(lines: Iterable[Line], label: str) -> list[GroupTotal]:
    by_value = defaultdict(list)
    for line in lines:
        by_value[value_of(line, label)].append(line)
    return [
        GroupTotal(
            value=value,
            jobs=len(own),
            spent_usd=sum((line.spent_usd for line in own), ZERO),
            uncertain_usd=_uncertain(own),
            is_final=all(map(_is_final, own)),
            earlier_usd=sum((line.earlier_usd for line in own), ZERO),
        )
        for value, own in sorted(by_value.items(), key=lambda pair: (pair[0] is None, pair[0]))
    ]


def _uncertain(lines: Sequence[Line]) -> Decimal | None:
    if any(line.margin.unpriced for line in lines):
        return None
    return sum((max(line.margin.below_usd, line.margin.above_usd) for line in lines), ZERO)


def _is_final(line: Line) -> bool:
    return not (line.is_open or line.margin.pending)


def tenant_totals(lines: Iterable[Line]) -> list[TenantTotal]:
    by_tenant = defaultdict(list)
    for line in lines:
        by_tenant[line.tenant].append(line)
    return [
        TenantTotal(
            tenant=tenant or None,
            jobs=len(own),
            spent_usd=sum((line.spent_usd for line in own), ZERO),
            held_usd=sum((line.held_usd for line in own), ZERO),
            deposited_usd=sum((line.deposited_usd for line in own), ZERO),
            refunded_usd=sum((line.refunded_usd for line in own), ZERO),
        )
        for tenant, own in sorted(by_tenant.items())
    ]


def account_gap(
    account: str,
    lines: Iterable[Line],
    days: Sequence[date],
    known: Mapping[date, Day],
    now: datetime,
) -> AccountGap:
    jobs_usd = sum((line.spent_usd for line in lines if line.account == account), ZERO)
    provider_usd = sum((day.total_usd for day in known.values()), ZERO) if known else None
    return AccountGap(
        account=account,
        jobs_usd=jobs_usd,
        provider_usd=provider_usd,
        gap_usd=None if provider_usd is None else provider_usd - jobs_usd,
        days_covered=sum(_is_covered(day, now) for day in known.values()),
        days=len(days),
    )


def _is_covered(day: Day, now: datetime) -> bool:
    """A sample makes up for those missed before it, but not across midnight."""
    end = min(datetime.combine(day.day, time.max, UTC), now)
    return day.sampled_at is not None and end - day.sampled_at <= SPEND_FRESH_FOR
