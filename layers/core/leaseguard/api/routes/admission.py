"""Quotes, tenants, the month's report, and how good the estimates have been."""

from collections import defaultdict
from typing import Annotated

from leaseguard.api.router import Call, Cursor, Route
from leaseguard.budgets import quotes, tenants
from leaseguard.budgets.rules import estimates
from leaseguard.budgets.rules.tenants import left_usd
from leaseguard.budgets.tenants import load_tenant
from leaseguard.model.documents import (
    Accuracy,
    AccuracyReport,
    QuoteStatus,
    Report,
    SampleStatus,
    TenantList,
    TenantStatus,
)
from leaseguard.model.money import ZERO
from leaseguard.model.quote import Baseline, QuoteRequest
from leaseguard.model.tenant import ReportRow, Tenant, TenantRaise, TenantTerms
from leaseguard.model.times import SECOND, Month, month_of, utcnow
from leaseguard.model.values import AccountName, Name, shaped
from leaseguard.runtime import paging
from leaseguard.status import reports
from leaseguard.status.rules.reports import row_status

LabelFilter = Annotated[
    str, shaped(r"[^=]{1,40}=.{1,200}", "give NAME=VALUE, such as team=lighting")
]


def make_quote(call: Call, body: QuoteRequest) -> QuoteStatus:
    """Estimate a job. Confirm the quote by naming it in a job, once, before it expires."""
    quote = quotes.quote(call.guard, body)
    estimate = quote.estimate
    return QuoteStatus(
        id=quote.id,
        expires_at=quote.expires_at,
        baseline=estimate.baseline,
        based_on_jobs=estimate.based_on_jobs,
        rate_usd_per_hour=estimate.rate_usd_per_hour,
        base_usd=estimate.base_usd,
        estimate_usd=estimates.estimate_usd(estimate),
        estimate_seconds=round(estimates.duration(estimate) / SECOND),
        default_cap_usd=estimates.default_cap_usd(estimate),
        arithmetic=estimates.arithmetic(estimate),
    )


def report_accuracy(call: Call, after: Cursor | None = None) -> AccuracyReport:
    """Estimate, before its buffer, against actual, for each signature and GPU."""
    rows = {each.id: _accuracy(each) for each in call.guard.table.under(Baseline)}
    page, cursor = paging.page_of(rows, after)
    return AccuracyReport(signatures=page, next=cursor)


def report_month(
    call: Call,
    month: Month | None = None,
    by: AccountName | None = None,
    tenant: Name | None = None,
    label: LabelFilter | None = None,
    after: Cursor | None = None,
) -> Report:
    """A UTC month by tenant, label and job, and each account against the provider's own figure."""
    name, _, value = (label or "").partition("=")
    only = ({name: value} if label else {}) | ({"tenant": tenant} if tenant else {})
    return reports.month_report(call.guard, month or month_of(utcnow()), by, only, after)


def list_tenants(call: Call, after: Cursor | None = None) -> TenantList:
    """Every tenant, with what it has spent and reserved this month."""
    month, by_tenant = month_of(utcnow()), defaultdict(list)
    found, _ = tenants.month_rows(call.guard, month)
    for row in found:
        by_tenant[row.tenant].append(row)

    listed = tenants.all_tenants(call.guard, found)
    rows = {each.id: _tenant_status(each, month, by_tenant[each.id]) for each in listed}
    page, cursor = paging.page_of(rows, after)
    return TenantList(tenants=page, next=cursor)


def put_tenant(call: Call, tenant_id: Name, body: TenantTerms) -> TenantStatus:
    """Set a tenant's monthly hard cap, and whether its jobs need a quote."""
    # A refusal must come before the change.
    call.guard.check_accounts_fit(call.guard.config.accounts)
    return _tenant(call, tenants.set_terms(call.guard, tenant_id, body), month_of(utcnow()))


def raise_tenant(call: Call, tenant_id: Name, body: TenantRaise) -> TenantStatus:
    """Make a tenant's monthly cap at least this much, and change nothing else."""
    tenant = tenants.raise_cap(call.guard, tenant_id, body.monthly_cap_usd)
    return _tenant(call, tenant, month_of(utcnow()))


def get_tenant(
    call: Call, tenant_id: Name, month: Month | None = None, after: Cursor | None = None
) -> TenantStatus:
    """What a tenant has spent and reserved in a UTC month, and on which jobs."""
    return _tenant(call, load_tenant(call.guard, tenant_id), month or month_of(utcnow()), after)


def _tenant(call: Call, tenant: Tenant, month: str, after: str | None = None) -> TenantStatus:
    rows, _ = tenants.month_rows(call.guard, month, tenant.id)
    page, cursor = paging.page_of({row.job: row_status(row) for row in rows}, after)
    return _tenant_status(tenant, month, rows).replace(jobs=page, next=cursor)


def _tenant_status(tenant: Tenant, month: str, rows: list[ReportRow]) -> TenantStatus:
    return TenantStatus(
        id=tenant.id,
        month=month,
        monthly_cap_usd=tenant.terms.monthly_cap_usd,
        require_quote=tenant.terms.require_quote,
        spent_usd=sum((row.spent_usd for row in rows), ZERO),
        held_usd=sum((row.reserved_usd for row in rows), ZERO),
        left_usd=left_usd(tenant, utcnow()) if month == month_of(utcnow()) else None,
        jobs=[],
    )


def _accuracy(baseline: Baseline) -> Accuracy:
    error = estimates.median_error(baseline.samples)
    return Accuracy(
        baseline=baseline.id,
        signature=baseline.signature,
        gpu=baseline.gpu,
        median_error_percent=None if error is None else round(float(error) * 100, 1),
        jobs=[SampleStatus(**dict(sample)) for sample in baseline.samples],
    )


ROUTES = [
    Route("POST", "/v1/quotes", "jobs", make_quote, 201),
    Route("GET", "/v1/estimates", "read", report_accuracy),
    Route("GET", "/v1/report", "read", report_month),
    Route("GET", "/v1/tenants", "read", list_tenants),
    Route("PUT", "/v1/tenants/{tenant_id}", "admin", put_tenant),
    Route("POST", "/v1/tenants/{tenant_id}/raise", "admin", raise_tenant),
    Route("GET", "/v1/tenants/{tenant_id}", "read", get_tenant),
]
