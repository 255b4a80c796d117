"""A tenant's terms, and what jobs have spent in a month."""

from collections.abc import Iterable

from leaseguard.budgets.rules import tenants
from leaseguard.model.errors import NotFound
from leaseguard.model.job import Job
from leaseguard.model.tenant import Line, Tenant, TenantTerms
from leaseguard.model.times import utcnow
from leaseguard.runtime.guard import Guard, until_committed


def set_terms(guard: Guard, tenant_id: str, terms: TenantTerms) -> Tenant:
    def attempt() -> Tenant:
        before = guard.table.get(Tenant, tenant_id)
        after = tenants.set_terms(before, tenant_id, terms, utcnow())
        return after if after is before else guard.table.save(after)

    return until_committed(attempt)


def month_lines(
    guard: Guard, month: str, tenant_id: str | None = None
) -> tuple[list[Line], set[str]]:
    """Of one tenant or of all: finished jobs as stored, the others as their meters stand.

    Also gives the ids of the jobs whose records cannot be opened.
    """
    unfinished = guard.table.shelved(Job, "jobs")
    jobs = [job for job in unfinished if tenant_id in (None, job.tenant)]
    readings = map(guard.reading, {job.account for job in jobs})
    read = {each.account: (each.billing_clock, each.listed_until) for each in readings}
    live: list[Line] = []
    for job in jobs:
        clock, listed_until = read[job.account]
        live += tenants.lines(job, clock, utcnow(), listed_until)
    stored = guard.table.under(Line, month, *filter(None, [tenant_id]))
    by_job = {line.job: line for line in (*live, *stored) if line.month == month}
    lines = sorted(by_job.values(), key=lambda line: (line.tenant, line.job))
    return lines, {*unfinished.damaged, *stored.damaged}


def all_tenants(guard: Guard, lines: Iterable[Line]) -> list[Tenant]:
    """Format 1 put no tenant on a shelf, so one that has not changed since is found by its jobs."""
    shelved = {tenant.id for tenant in guard.table.shelved(Tenant, "tenants")}
    ids = shelved | {line.tenant for line in lines if line.tenant}
    return guard.table.get_many(Tenant, [(tenant_id,) for tenant_id in ids])


def load_tenant(guard: Guard, tenant_id: str) -> Tenant:
    if tenant := guard.table.get(Tenant, tenant_id):
        return tenant
    raise NotFound(f"tenant: there is no tenant {tenant_id}; give it a cap with PUT /v1/tenants")
