"""Reading the status page's view of spend."""

import heapq
from dataclasses import replace

from leaseguard.budgets import tenants
from leaseguard.model.errors import Refused
from leaseguard.model.overview import Spending
from leaseguard.model.spend import Day
from leaseguard.model.tenant import Tenant
from leaseguard.model.times import DAY, month_of, utcnow
from leaseguard.model.values import say_count
from leaseguard.runtime.guard import Guard
from leaseguard.status import reports
from leaseguard.status.rules.reports import row_status, tenant_totals

DAYS_SHOWN = 14
MOST_ROWS = 20


def spending(guard: Guard) -> Spending:
    accounts, now = guard.config.accounts, utcnow()
    days = [now.date() - ago * DAY for ago in range(DAYS_SHOWN)]
    alert_usd = {name: guard.config.spend_of(name).email_usd for name in accounts}
    by_day = Spending(now, days, reports.spend_by_day(guard, accounts, days, Day), alert_usd)
    try:
        rows, damaged = tenants.month_rows(guard, month_of(now))
    except Refused as refusal:
        return replace(by_day, left_out=f"Jobs and tenants are left out, since {refusal}.")
    totals = {total.tenant: total for total in tenant_totals(rows) if total.tenant}
    capped = guard.table.get_many(Tenant, [(tenant_id,) for tenant_id in totals])
    return replace(
        by_day,
        tenants=[(totals[tenant.id], tenant.terms.monthly_cap_usd) for tenant in capped],
        jobs=[*map(row_status, heapq.nlargest(MOST_ROWS, rows, key=lambda row: row.spent_usd))],
        left_out=f"The records of {say_count(len(damaged), 'job')} cannot be opened."
        * bool(damaged),
    )
