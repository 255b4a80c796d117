"""Layer 1: whether a job may start at all."""

from datetime import datetime
from decimal import Decimal

from leaseguard.model.config import Account, Config
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.job import Amendment, Job, Registration
from leaseguard.model.quote import Quote
from leaseguard.model.tenant import Tenant
from leaseguard.model.times import format_duration, say_span, say_time
from leaseguard.rules import estimates, limits, requests, tenants


def admit(
    job_id: str,
    asked: Registration,
    config: Config,
    tenant: Tenant | None,
    quote: Quote | None,
    now: datetime,
) -> Job:
    account, batch = config.account(asked.account), asked.kind == "batch"
    _check_means(asked, account, config)
    if tenant and tenant.terms.require_quote and quote is None:
        raise Refused(f"quote: tenant {tenant.id} requires one; get it from POST /v1/quotes")
    job = Job(
        id=job_id,
        account=asked.account,
        provider=account.provider,
        kind=asked.kind,
        tenant=asked.tenant,
        registration=asked.but(launch=None),
        launch_digest=asked.launch.digest if asked.launch else None,
        created_at=now,
        state_since=now,
        launch_by=now + account.orphan_after,
        cap_usd=asked.cap_usd,
        max_runtime=asked.max_runtime or (limits.DEFAULT_BATCH_RUNTIME if batch else None),
        limit_wins=batch if asked.limit_wins is None else asked.limit_wins,
    )
    if quote:
        job = job.but(cap_usd=_confirm(quote, job, tenant, now), estimate=quote.estimate)
    if job.cap_usd is None and (batch or tenant):
        which = "a batch needs a cap or a quote" if batch else "a job with a tenant needs a cap"
        raise BadInput(f'cap_usd: {which}; add one, such as "50.00"')
    if tenant and not limits.is_hard(job):
        raise BadInput(
            "limit_wins: a soft limit can be passed, and a tenant's cap cannot; set it to true"
        )
    requests.check_enforceable(job, account)
    message = f"Job {job_id} was admitted as a {job.kind}, with {requests.say_limits(job)}."
    return job.telling(
        "admitted", now, message, tenant=job.tenant, quote=asked.quote, **requests.limits_of(job)
    )


def news_in_repeat(job: Job, asked: Registration) -> Amendment:
    """A second PUT may name more rentals. It changes nothing else, so it undoes no PATCH."""
    requests.check_unfinished(job)  # or a pod that is given its pod_env would have no limit
    first = job.registration
    differing = [
        field
        for field in Registration.model_fields
        if field not in ("rentals", "expect", "launch")
        and getattr(asked, field) != getattr(first, field)
    ]
    if (asked.launch.digest if asked.launch else None) != job.launch_digest:
        differing.append("launch")
    if differing:
        raise Refused(
            f"{', '.join(differing)}: job {job.id} was registered with other values; "
            "use PATCH to change a limit, or a new id for a new job"
        )
    return Amendment(
        rentals=tuple(id_ for id_ in asked.rentals if id_ not in first.rentals),
        expect=asked.expect if asked.expect != first.expect and not job.rentals else None,
    )


def _confirm(quote: Quote, job: Job, tenant: Tenant | None, now: datetime) -> Decimal:
    """The job's cap."""
    if quote.job:
        raise Refused(f"quote: job {quote.job} has used it already; get a new one")
    if now > quote.expires_at:
        raise Refused(f"quote: it expired at {say_time(quote.expires_at)}; get a new one")
    if quote.asked.account != job.account or quote.asked.tenant not in (None, job.tenant):
        raise Refused("quote: it was made for another account or tenant; get one for this job")
    takes = estimates.duration(quote.estimate)
    if job.max_runtime and takes > job.max_runtime:
        raise Refused(
            f"max_runtime: the job is estimated to take {say_span(takes)}, and may run for only "
            f"{format_duration(job.max_runtime)}; allow it longer, or use more pods"
        )
    cap = estimates.default_cap_usd(quote.estimate)
    if tenant:
        tenants.check_fits(
            tenant, estimates.estimate_usd(quote.estimate), "quote: the estimate is", now
        )
        cap = min(cap, tenants.left_usd(tenant, now))
    return job.cap_usd or cap


def _check_means(asked: Registration, account: Account, config: Config) -> None:
    if asked.snapshot and asked.snapshot.hook and asked.snapshot.hook not in config.hooks:
        known = ", ".join(config.hooks) or "none yet"
        raise BadInput(f"snapshot.hook: is not in the config; use one of its hooks: {known}")
    if asked.launch is None:
        return
    if getattr(asked.launch, account.provider) is None:
        raise BadInput(f"launch: account {asked.account} needs launch.{account.provider}")
    if not (account.write_key if account.provider == "runpod" else account.console_key):
        means = "write_key" if account.provider == "runpod" else "console_key"
        raise Refused(
            f"launch: the guard can launch on {asked.account} only with a {means}; "
            "add one, or leave launch out and deploy after /attempts yourself"
        )
