"""A month's report, and the provider's own figures by day, as `watch_spend` left them."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date

from pydantic import ValidationError

from leaseguard.budgets import tenants
from leaseguard.budgets.rules import reports
from leaseguard.model.documents import GroupTotal, LineStatus, Report, TenantTotal
from leaseguard.model.spend import Day
from leaseguard.model.times import utcnow
from leaseguard.runtime import paging
from leaseguard.runtime.guard import Guard, logger

_READS_AT_ONCE = 16


def month_report(
    guard: Guard, month: str, by: str | None, only: Mapping[str, str], after: str | None
) -> Report:
    """Returns one page of the month's report.

    `only` has the labels that a report row must have. The accounts' gaps still count every row.
    """
    now = utcnow()
    found, damaged = tenants.month_rows(guard, month)
    shown = [each for each in found if all(reports.value_of(each, k) == v for k, v in only.items())]
    groups = reports.group_totals(shown, by) if by else []

    rows: dict[str, LineStatus | TenantTotal | GroupTotal] = {}
    rows |= {f"a {total.tenant or ''}": total for total in reports.tenant_totals(shown)}
    rows |= {f"ab {place:09}": total for place, total in enumerate(groups)}
    rows |= {f"b {own.tenant} {own.job}": reports.row_status(own) for own in shown}
    page, cursor = paging.page_of(rows, after)
    accounts = sorted({*guard.config.accounts, *(own.account for own in found)})
    days = reports.days_of(month, now)
    known = spend_by_day(guard, accounts, days)
    return Report(
        month=month,
        at=now,
        accounts=[reports.account_gap(name, found, days, known[name], now) for name in accounts],
        tenants=[row for row in page if isinstance(row, TenantTotal)],
        by=by,
        groups=[row for row in page if isinstance(row, GroupTotal)],
        lines=[row for row in page if isinstance(row, LineStatus)],
        damaged_records=len(damaged),
        next=cursor,
    )


def spend_by_day(
    guard: Guard, accounts: Collection[str], days: Sequence[date]
) -> dict[str, dict[date, Day]]:
    """Returns, for each account, those of the days for which the provider gave a figure."""
    # The latest day, which is not always today, has no date in its key.
    names = ["", *(f"/{day}" for day in days if day < utcnow().date())]
    keys = [(account, f"spend/{account}{name}.json") for name in names for account in accounts]
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        stored = list(pool.map(lambda pair: _read_day(guard, pair[1]), keys))
    known: dict[str, dict[date, Day]] = {account: {} for account in accounts}
    for (account, _), day in zip(keys, stored, strict=True):
        if day and day.day in days and (day.sampled_at or day.billed_by_hour):
            known[account][day.day] = day
    return known


def _read_day(guard: Guard, key: str) -> Day | None:
    stored = guard.notes.read(key)
    try:
        return Day.model_validate_json(stored[0]).summary() if stored else None
    except ValidationError:
        logger.error("a day's spend cannot be opened, and counts as unknown", key=key)
        return None
