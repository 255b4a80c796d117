"""A month's report, and the provider's own figures by day, as `watch_spend` left them."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import TypeVar

from pydantic import ValidationError

from leaseguard.budgets import tenants
from leaseguard.model.documents import GroupTotal, LineStatus, RentalSpend, Report, TenantTotal
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.spend import OTHER, Day, DayTotal
from leaseguard.model.times import utcnow
from leaseguard.runtime import paging
from leaseguard.runtime.guard import Guard, logger
from leaseguard.status.rules import rental_spend, reports

D = TypeVar("D", bound=DayTotal)

_READS_AT_ONCE = 16


def month_report(
    guard: Guard, month: str, by: str | None, only: Mapping[str, str], after: str | None
) -> Report:
    """Returns one page of the month's report.

    `only` has the labels that a report row must have. The accounts' gaps still count every row.
    """
    now = utcnow()
    found, damaged = tenants.month_rows(guard, month)
    accounts = sorted({*guard.config.accounts, *(own.account for own in found)})
    days = reports.days_of(month, now)
    known = spend_by_day(guard, accounts, days, Day)
    rentals = spend_by_rental(guard, known, {row.job: row.labels for row in found})
    found = rental_spend.with_rental_labels(found, rentals)

    shown = [each for each in found if all(reports.value_of(each, k) == v for k, v in only.items())]
    rentals = [r for r in rentals if all(rental_spend.value_of(r, k) == v for k, v in only.items())]
    groups = reports.group_totals(shown, by) if by else []
    if by and by != "tenant":  # Only a job has a tenant.
        groups = rental_spend.with_rentals(groups, rental_spend.outside_jobs(rentals, found), by)

    rows: dict[str, LineStatus | TenantTotal | GroupTotal | RentalSpend] = {}
    rows |= {f"a {total.tenant or ''}": total for total in reports.tenant_totals(shown)}
    rows |= {f"ab {place:09}": total for place, total in enumerate(groups)}
    rows |= {f"b {own.tenant} {own.job}": reports.row_status(own) for own in shown}
    rows |= {f"c {place:09}": rental for place, rental in enumerate(rentals)}
    page, cursor = paging.page_of(rows, after)
    return Report(
        month=month,
        at=now,
        accounts=[reports.account_gap(name, found, days, known[name], now) for name in accounts],
        tenants=[row for row in page if isinstance(row, TenantTotal)],
        by=by,
        groups=[row for row in page if isinstance(row, GroupTotal)],
        lines=[row for row in page if isinstance(row, LineStatus)],
        rentals=[row for row in page if isinstance(row, RentalSpend)],
        damaged_records=len(damaged),
        next=cursor,
    )


def spend_by_rental(
    guard: Guard,
    days: Mapping[str, Mapping[date, Day]],
    labels: Mapping[str, Mapping[str, str]] | None = None,
) -> list[RentalSpend]:
    """Returns the costliest rentals of these days. Without `labels`, it reads their jobs."""
    spent = rental_spend.add_up(days)
    stored = guard.table.get_many(RentalRecord, [place for place in spent if place[1] != OTHER])
    records = {(record.account, record.id): record for record in stored}
    if labels is None:
        ids = {rental_spend.job_of(each, records.get(place)) for place, each in spent.items()}
        jobs = guard.table.get_many(Job, [(id_,) for id_ in ids if id_])
        labels = {job.id: job.terms.labels for job in jobs}
    clocks = {name: guard.reading(name).clock for name in {account for account, _ in records}}
    return [
        rental_spend.line(
            place, each, records.get(place), labels, guard.config, clocks.get(place[0])
        )
        for place, each in spent.items()
    ]


def spend_by_day(
    guard: Guard, accounts: Collection[str], days: Sequence[date], kind: type[D]
) -> dict[str, dict[date, D]]:
    """Returns, for each account, those of the days for which the provider gave a figure."""
    # The latest day, which is not always today, has no date in its key.
    names = ["", *(f"/{day}" for day in days if day < utcnow().date())]
    keys = [(account, f"spend/{account}{name}.json") for name in names for account in accounts]
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        stored = list(pool.map(lambda pair: _read_day(guard, pair[1], kind), keys))
    known: dict[str, dict[date, D]] = {account: {} for account in accounts}
    for (account, _), day in zip(keys, stored, strict=True):
        if day and day.day in days and (day.sampled_at or day.billed_by_hour):
            known[account][day.day] = day
    return known


def _read_day(guard: Guard, key: str, kind: type[D]) -> D | None:
    stored = guard.notes.read(key)
    try:
        return kind.model_validate_json(stored[0]).summary() if stored else None
    except ValidationError:
        logger.error("a day's spend cannot be opened, and counts as unknown", key=key)
        return None
