"""A tenant's terms, and what jobs have spent in a month."""

from collections.abc import Iterable
from decimal import Decimal

from leaseguard.budgets.rules import tenants
from leaseguard.model.errors import NotFound
from leaseguard.model.job import Job
from leaseguard.model.tenant import ReportRow, Tenant, TenantTerms
from leaseguard.model.times import utcnow
from leaseguard.runtime.guard import Guard, until_committed


def set_terms(guard: Guard, tenant_id: str, terms: TenantTerms) -> Tenant:
    def try_once() -> Tenant:
        before = guard.table.get(Tenant, tenant_id)
        after = tenants.set_terms(before, tenant_id, terms, utcnow())
        return after if after is before else guard.table.save(after)

    return until_committed(try_once)


def raise_cap(guard: Guard, tenant_id: str, usd: Decimal) -> Tenant:
    def try_once() -> Tenant:
        before = load_tenant(guard, tenant_id)
        terms = before.terms.replace(monthly_cap_usd=max(usd, before.terms.monthly_cap_usd))
        after = tenants.set_terms(before, tenant_id, terms, utcnow())
        return after if after is before else guard.table.save(after)

    return until_committed(try_once)


def month_rows(
    guard: Guard, month: str, tenant_id: str | None = None
) -> tuple[list[ReportRow], set[str]]:
    """Returns the month's report rows, and the ids of the jobs whose records cannot be opened.

    The rows are for one tenant or for all. A finished job's row is as stored, and any other is as
    the job's meters stand.
    """
    guard.check_accounts_fit(guard.config.accounts)
    unfinished = guard.table.indexed(Job, "jobs")
    jobs = [job for job in unfinished if tenant_id in (None, job.terms.tenant)]
    readings = map(guard.reading, {job.account for job in jobs})
    read = {each.account: (each.billing_clock, each.listed_until) for each in readings}
    live: list[ReportRow] = []
    for job in jobs:
        clock, listed_until = read[job.account]
        live += tenants.report_rows(job, clock, utcnow(), listed_until)
    stored = guard.table.under(ReportRow, month, *filter(None, [tenant_id]))
    by_job = {row.job: row for row in (*live, *stored) if row.month == month}
    rows = sorted(by_job.values(), key=lambda row: (row.tenant, row.job))
    return rows, {*unfinished.damaged, *stored.damaged}


def all_tenants(guard: Guard, rows: Iterable[ReportRow]) -> list[Tenant]:
    """Returns the tenants in the index, and those that the rows name.

    Format 1 put no tenant in the index, so one that has not changed since is found by its jobs.
    """
    indexed = {tenant.id for tenant in guard.table.indexed(Tenant, "tenants")}
    ids = indexed | {row.tenant for row in rows if row.tenant}
    return guard.table.get_many(Tenant, [(tenant_id,) for tenant_id in ids])


def load_tenant(guard: Guard, tenant_id: str) -> Tenant:
    if tenant := guard.table.get(Tenant, tenant_id):
        return tenant
    raise NotFound(f"tenant: there is no tenant {tenant_id}; give it a cap with PUT /v1/tenants")
