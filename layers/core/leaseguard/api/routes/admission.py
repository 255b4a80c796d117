"""Quotes, tenants, and how good the estimates have been."""

from leaseguard.actions import quotes, tenants
from leaseguard.actions.saving import load_tenant
from leaseguard.api.router import Call, Route
from leaseguard.model.documents import (
    Accuracy,
    AccuracyReport,
    LineStatus,
    QuoteStatus,
    SampleStatus,
    TenantStatus,
)
from leaseguard.model.money import ZERO
from leaseguard.model.quote import Baseline, QuoteRequest
from leaseguard.model.tenant import Tenant, TenantTerms
from leaseguard.model.times import SECOND, Month, month_of, utcnow
from leaseguard.model.values import Name
from leaseguard.rules import estimates
from leaseguard.rules.tenants import left_usd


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


def report_accuracy(call: Call) -> AccuracyReport:
    """Estimate, before its buffer, against actual, for each signature and GPU."""
    return AccuracyReport(signatures=[_accuracy(each) for each in call.guard.table.under(Baseline)])


def put_tenant(call: Call, tenant_id: Name, body: TenantTerms) -> TenantStatus:
    """Set a tenant's monthly hard cap, and whether its jobs need a quote."""
    return _tenant(call, tenants.set_terms(call.guard, tenant_id, body), month_of(utcnow()))


def get_tenant(call: Call, tenant_id: Name, month: Month | None = None) -> TenantStatus:
    """What a tenant has spent and holds in a UTC month, and on which jobs."""
    return _tenant(call, load_tenant(call.guard, tenant_id), month or month_of(utcnow()))


def _tenant(call: Call, tenant: Tenant, month: str) -> TenantStatus:
    lines = tenants.month_lines(call.guard, month, tenant.id)
    return TenantStatus(
        id=tenant.id,
        month=month,
        monthly_cap_usd=tenant.terms.monthly_cap_usd,
        require_quote=tenant.terms.require_quote,
        spent_usd=sum((line.spent_usd for line in lines), ZERO),
        held_usd=sum((line.held_usd for line in lines), ZERO),
        left_usd=left_usd(tenant, utcnow()) if month == month_of(utcnow()) else None,
        jobs=[LineStatus(**dict(line) | {"tenant": line.tenant or None}) for line in lines],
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
    Route("PUT", "/v1/tenants/{tenant_id}", "admin", put_tenant),
    Route("GET", "/v1/tenants/{tenant_id}", "read", get_tenant),
]
