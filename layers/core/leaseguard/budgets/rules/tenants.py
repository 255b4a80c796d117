"""A tenant's monthly cap. The rest of each open job's cap is reserved against it."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from math import ceil

from leaseguard.budgets.rules import estimates, meters, ranges
from leaseguard.model import advice
from leaseguard.model.charge import EXACT, Margin
from leaseguard.model.errors import Refused
from leaseguard.model.event import Event
from leaseguard.model.job import Job
from leaseguard.model.launch import COLLECT_FOR, Collection
from leaseguard.model.money import ZERO, format_usd, round_up, say_usd
from leaseguard.model.remedy import Remedy
from leaseguard.model.tenant import ReportRow, Tenant, TenantTerms, Totals
from leaseguard.model.times import Clock, month_of, seconds
from leaseguard.model.words import RESTING

SPENDING_STEPS = ("raise", "resume", "attempt", "collect")


def set_terms(tenant: Tenant | None, tenant_id: str, terms: TenantTerms, now: datetime) -> Tenant:
    if tenant and tenant.terms == terms:
        return tenant
    new = tenant.replace(terms=terms) if tenant else Tenant(id=tenant_id, terms=terms)
    lowered = tenant is not None and terms.monthly_cap_usd < tenant.terms.monthly_cap_usd
    if lowered and terms.monthly_cap_usd < (committed := new.totals.committed(month_of(now))):
        raise Refused(
            f"monthly_cap_usd: tenant {tenant_id} has spent or reserved {say_usd(committed)} this "
            "month; give at least that, or finish or lower its jobs first"
        )
    message = f"Tenant {tenant_id} has a monthly cap of {say_usd(terms.monthly_cap_usd)}."
    evidence = {"tenant": tenant_id, **terms.model_dump(mode="json")}
    return new.with_unsaved(
        Event(type="tenant.changed", at=now, message=message, evidence=evidence)
    )


def left_usd(tenant: Tenant, now: datetime) -> Decimal:
    return max(tenant.terms.monthly_cap_usd - tenant.totals.committed(month_of(now)), ZERO)


def check_fits(tenant: Tenant, usd: Decimal, what: str, now: datetime) -> None:
    if usd <= (left := left_usd(tenant, now)):
        return

    totals, month = tenant.totals, month_of(now)
    parts = [
        f"{say_usd(totals.spent_usd.get(month, ZERO))} spent",
        f"{say_usd(totals.reserved_usd)} reserved",
    ]
    if (unsure := totals.unsure_usd.get(month, ZERO)) >= Decimal("0.01"):
        parts.append(f"{say_usd(unsure)} uncertain until the provider's bill is in")
    raise Refused(
        f"{what} {say_usd(usd)}, and tenant {tenant.id} has {say_usd(left)} left of its "
        f"{say_usd(tenant.terms.monthly_cap_usd)} for {month} ({', '.join(parts)}); ask for less, "
        "or raise the tenant's cap"
    )


def share_of(job: Job, clock: Clock, now: datetime, *, as_if_running: bool = False) -> Totals:
    """Returns the job's share of its tenant's totals.

    This month's spend stays inside the job's reservation, so a running job needs no writes.
    """
    likely, month = meters.spent_by_month(job, clock, now), month_of(now)
    months = meters.add(
        likely, ((name, -each.below_usd) for name, each in job.spend.margins.items())
    )
    unsure = {
        # Where nothing hints at a price, all that the cap had left may have been spent.
        name: max(
            each.width_usd, (job.limit_usd or ZERO) - months[name] if each.unbounded else ZERO
        )
        for name, each in job.spend.margins.items()
    }
    if not (as_if_running or _may_spend(job)):
        return Totals(spent_usd=months, unsure_usd=unsure)

    this_month = months.pop(month, ZERO)
    used_up = sum(months.values(), ZERO) if job.kind == "batch" else ZERO
    # A read may not have proven what running rentals have spent, so only banked spend can raise the
    # reservation.
    banked = job.spend.banked_usd.get(month, ZERO) - job.spend.margins.get(month, EXACT).below_usd
    reserved = max((job.limit_usd or ZERO) - used_up, banked)
    if job.collection:  # A collection may pass the job's own cap, but not its tenant's.
        reserved = max(reserved, banked + _cost_of(job.collection, job))

    unsure.pop(month, None)
    width = job.spend.margins.get(month, EXACT).width_usd
    if (beyond := max(this_month + width - reserved, width - ranges.allowance_usd(job))) > 0:
        unsure[month] = beyond
    return Totals(reserved_usd=reserved, spent_usd=months, unsure_usd=unsure)


def _cost_of(collection: Collection, job: Job) -> Decimal:
    hours = seconds(collection.until - collection.since) / 3600
    return round(job.spend.last_rate_usd_per_hour * len(collection.pods) * hours, 6)


def update_totals(
    tenant: Tenant, before: Job | None, job: Job, clock: Clock, now: datetime
) -> tuple[Tenant, Job]:
    """Returns the tenant and the job, which must be stored in one transaction.

    Raises Refused if the owner asked for more than the tenant has left.
    """
    if not _may_spend(job):
        job = job.with_spend(granted_usd=None)
    elif before is None or before.terms.tenant != job.terms.tenant or _was_asked_for(before, job):
        job = job.with_spend(granted_usd=None)
        check_fits(
            tenant, _more_needed(job, clock, now), f"cap_usd: job {job.id} needs a further", now
        )
    elif job.spend.granted_usd is not None or _may_need_more(before, job, clock, now):
        job = _grant(tenant, job, clock, now)

    new = share_of(job, clock, now)
    return tenant.replace(
        totals=_exchange(tenant.totals, job.spend.tenant_share, new)
    ), job.with_spend(tenant_share=new)


def remove_share(tenant: Tenant, job: Job) -> tuple[Tenant, Job]:
    """Takes a job that moves to another tenant out of the totals, with all that it has spent."""
    totals = _exchange(tenant.totals, job.spend.tenant_share, Totals())
    return tenant.replace(totals=totals), job.with_spend(tenant_share=Totals())


def recount(tenant: Tenant, jobs: Iterable[Job]) -> Tenant:
    """Rebuilds the totals from all the jobs, for a table in which some records were put back."""
    totals = Totals()
    for job in (each for each in jobs if each.terms.tenant == tenant.id):
        totals = _exchange(totals, Totals(), job.spend.tenant_share)
    return tenant.replace(totals=totals)


def make_room(
    remedies: Iterable[Remedy], tenant: Tenant, job: Job, clock: Clock, now: datetime
) -> tuple[Remedy, ...]:
    """Returns the remedies, and puts a raise of the tenant's cap first in those that need one."""

    def fitted(remedy: Remedy) -> Remedy:
        spending = [step for step in remedy.steps if step.do in SPENDING_STEPS]
        cap = next((step.usd for step in spending if step.usd), job.terms.cap_usd)
        wanted = job.with_terms(cap_usd=cap).with_spend(granted_usd=None)
        if any(step.do == "collect" for step in spending):
            pods = tuple(pod.id for pod in job.stopped_pods)
            brief = Collection(pods=pods, since=now, until=now + COLLECT_FOR, back_to="paused")
            wanted = wanted.replace(collection=brief)
        needed = tenant.totals.committed(month_of(now)) + _more_needed(wanted, clock, now)
        if not spending or needed <= tenant.terms.monthly_cap_usd:
            return remedy
        usd = ceil(round_up(needed))
        step = advice.run("tenants set", tenant.id, "--monthly-cap", usd, tenant=tenant.id, usd=usd)
        return remedy.replace(steps=(step, *remedy.steps))

    return tuple(map(fitted, remedies))


def spends(remedies: Iterable[Remedy]) -> bool:
    return any(step.do in SPENDING_STEPS for remedy in remedies for step in remedy.steps)


def _grant(tenant: Tenant, job: Job, clock: Clock, now: datetime) -> Job:
    """Limits the job to the room that its tenant has left.

    No call asked for the money, so none can be refused. A job with too little room ends sooner.
    """
    cap, month = tenant.terms.monthly_cap_usd, month_of(now)
    unsure = min(tenant.totals.unsure_usd.get(month, ZERO), cap * ranges.UNCERTAIN_SHARE)
    left = max(cap - tenant.totals.sure(month) - unsure, ZERO)
    whole = job.with_spend(granted_usd=None)
    lacking = share_of(whole, clock, now).sure(month) - job.spend.tenant_share.sure(month) - left
    if lacking <= 0:
        return whole

    granted = (job.terms.cap_usd or ZERO) - lacking
    # An earlier grant is reserved for the job, so a grant only grows.
    if job.spend.granted_usd is not None:
        return job.with_spend(granted_usd=max(granted, job.spend.granted_usd))
    message = f"Tenant {tenant.id} has room for job {job.id} only up to {say_usd(granted)}."
    return job.with_spend(granted_usd=granted).with_event(
        "limited", now, message, usd=format_usd(granted)
    )


def _may_need_more(before: Job, job: Job, clock: Clock, now: datetime) -> bool:
    """Returns whether the job may need a larger reservation than it has.

    Money that a batch gets back for an earlier month is money that it may spend in this one.
    """
    reserved = share_of(job, clock, now).reserved_usd
    return not _may_spend(before) or job.spend.tenant_share.reserved_usd < reserved <= (
        job.terms.cap_usd or ZERO
    )


def _was_asked_for(before: Job, job: Job) -> bool:
    return _is_raised(before, job) or job.starts.attempts > before.starts.attempts


def _is_raised(before: Job, job: Job) -> bool:
    is_longer = job.collection is not None and job.collection != before.collection
    return is_longer or (job.terms.cap_usd or ZERO) > (before.terms.cap_usd or ZERO)


def _more_needed(job: Job, clock: Clock, now: datetime) -> Decimal:
    month = month_of(now)
    return share_of(job, clock, now, as_if_running=True).committed(
        month
    ) - job.spend.tenant_share.committed(month)


def _may_spend(job: Job) -> bool:
    if job.closing and job.closing.cause == "finish":
        return any(rental.state not in ("stopped", "idle") for rental in job.open_rentals)
    if job.state in RESTING:
        return job.starts.attempt_at is not None
    return job.state != "finished"


def _exchange(totals: Totals, old: Totals, new: Totals) -> Totals:
    def by_month(field: str) -> dict[str, Decimal]:
        total, less, more = (getattr(each, field) for each in (totals, old, new))
        return {
            month: total.get(month, ZERO) - less.get(month, ZERO) + more.get(month, ZERO)
            for month in sorted({*total, *more})
        }

    return Totals(
        reserved_usd=totals.reserved_usd - old.reserved_usd + new.reserved_usd,
        spent_usd=by_month("spent_usd"),
        unsure_usd={month: usd for month, usd in by_month("unsure_usd").items() if usd},
    )


def report_rows(
    job: Job, clock: Clock, now: datetime, listed_until: Decimal = ZERO
) -> Iterator[ReportRow]:
    """Yields a row for each month in which the job was admitted, moved money or reserves any."""
    unread = meters.unread_by_month(job, clock, now, listed_until)
    unseen = sum(rental.state == "named" for rental in job.rentals)
    spent, this_month = meters.spent_by_month(job, clock, now), month_of(now)
    reserved = max((job.limit_usd or ZERO) - meters.spent_usd(job, clock, now), ZERO)
    months = {month_of(job.created_at), *spent, *job.spend.deposited_usd, *job.spend.refunded_usd}
    months |= {*job.spend.margins, *job.spend.earlier_usd}
    for month in sorted(months | {this_month} if _may_spend(job) else months):
        more = Margin(below_usd=unread.get(month, ZERO), unpriced=unseen * (month == this_month))
        yield ReportRow(
            month=month,
            tenant=job.terms.tenant or "",
            job=job.id,
            account=job.account,
            state=job.state,
            estimate_usd=estimates.estimate_usd(job.admission.estimate)
            if job.admission.estimate
            else None,
            cap_usd=job.terms.cap_usd,
            priced=all(rental.priced for rental in job.rentals),
            spent_usd=spent.get(month, ZERO),
            margin=job.spend.margins.get(month, EXACT).plus(more),
            is_open=month in unread or (month == this_month and job.state != "finished"),
            earlier_usd=job.spend.earlier_usd.get(month, ZERO),
            left_usd=job.spend.left_usd.get(month, {}),
            labels=job.terms.labels,
            rental=job.rentals[0].id if job.policy else None,
            reserved_usd=reserved if _may_spend(job) and month == this_month else ZERO,
            deposited_usd=job.spend.deposited_usd.get(month, ZERO),
            refunded_usd=job.spend.refunded_usd.get(month, ZERO),
            stopped_by=job.stops.stopped_by,
        )
