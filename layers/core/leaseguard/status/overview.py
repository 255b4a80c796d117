"""Reading all that the status page shows."""

from leaseguard.budgets import tenants
from leaseguard.model.job import Job
from leaseguard.model.overview import Overview, StackView
from leaseguard.model.tenant import Tenant
from leaseguard.model.times import DAY, month_of
from leaseguard.runtime.guard import Guard
from leaseguard.status import queries, reports
from leaseguard.status.rules.reports import tenant_totals

DAYS_SHOWN = 14


def overview(guard: Guard) -> Overview:
    status, accounts = queries.whole_status(guard), guard.config.accounts
    days = [status.at.date() - ago * DAY for ago in reversed(range(DAYS_SHOWN))]
    rows, damaged = tenants.month_rows(guard, month_of(status.at))
    totals = {total.tenant: total for total in tenant_totals(rows) if total.tenant}
    capped = guard.table.get_many(Tenant, [(tenant_id,) for tenant_id in totals])
    ticks = [guard.reading(name, "tick_budgets").read_at for name in accounts]
    stack = StackView(
        hold=guard.hold(),
        balances={name: guard.reading(name, "poll_escrow") for name in accounts},
        jobs=queries.job_statuses(guard, guard.table.indexed(Job, "jobs")),
        tenants=[(totals[tenant.id], tenant.terms.monthly_cap_usd) for tenant in capped],
        damaged_jobs=len(damaged),
        days=days,
        spend=reports.spend_by_day(guard, accounts, days),
        ticked_at=min(filter(None, ticks)) if ticks and all(ticks) else None,
        alert_usd={name: guard.config.spend_of(name).email_usd for name in accounts},
    )
    return Overview(status, stack)
