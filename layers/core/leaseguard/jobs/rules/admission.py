"""The first cost layer, which decides whether a job may start at all."""

from datetime import datetime
from decimal import Decimal

from leaseguard.budgets.rules import estimates, limits, tenants
from leaseguard.jobs.rules import requests, states, terms
from leaseguard.model import capacity
from leaseguard.model.account import Reading
from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.job import Job
from leaseguard.model.job_parts import Admission, Starts, Terms
from leaseguard.model.job_requests import Naming, Registration
from leaseguard.model.quote import Quote
from leaseguard.model.tenant import Tenant
from leaseguard.model.times import format_duration, say_span, say_time


def admit(
    job_id: str,
    asked: Registration,
    config: Config,
    tenant: Tenant | None,
    quote: Quote | None,
    now: datetime,
) -> Job:
    account, batch = config.account(asked.account), asked.kind == "batch"
    is_default = batch and asked.max_runtime is None and not (asked.by_hand and asked.rentals)
    runtime = limits.DEFAULT_BATCH_RUNTIME if is_default else asked.max_runtime
    if tenant and tenant.terms.require_quote and quote is None:
        raise Refused(f"quote: tenant {tenant.id} requires one; get it from POST /v1/quotes")
    digest = asked.launch.digest if asked.launch else None
    job = states.new_job(
        now,
        id=job_id,
        account=asked.account,
        provider=account.provider,
        kind=asked.kind,
        admission=Admission(
            registration=asked.replace(launch=None),
            launch_digest=digest,
            estimate=quote.estimate if quote else None,
        ),
        terms=Terms(
            cap_usd=asked.cap_usd,
            max_runtime=None if runtime == "none" else runtime,
            runtime_is_default=is_default,
            limit_wins=batch if asked.limit_wins is None else asked.limit_wins,
            tenant=asked.tenant,
            snapshot_method=asked.snapshot,
            launch_digest=digest,
            recover=asked.recover,
            labels=asked.labels or {},
            max_crashes=asked.max_crashes,
            on_exit=asked.on_exit or "tell",
            unused_after=asked.unused_after,
        ),
        starts=Starts(launch_by=now + account.orphan_after),
    )
    if quote:
        job = job.with_terms(cap_usd=_confirm(quote, job, tenant, now))
    if job.terms.cap_usd is None and batch:
        raise BadInput('cap_usd: a batch needs a cap or a quote; add one, such as "50.00"')
    terms.check(job, asked.launch, config)
    job = terms.with_launch(job, asked.launch, config) if asked.launch else job
    terms.check_recover(job, config)
    message = f"Job {job_id} was admitted as a {job.kind}, with {terms.say(job, now)}"
    return job.with_event(
        "admitted", now, message, tenant=job.terms.tenant, quote=asked.quote, **terms.evidence(job)
    )


def check_account_has_room(reading: Reading, pass_memory: int) -> None:
    """Limits jobs as well as rentals, since a pass loads even the jobs that have no rental."""
    most = capacity.most_in_an_account(pass_memory)
    if reading.is_too_large:
        raise Refused(
            f"account: {reading.account} has over {most:,} open rentals, so the guard would not "
            f"see this job's; end some, or {capacity.say_fix(most)}"
        )
    if reading.jobs >= most:
        raise Refused(
            f"account: {reading.account} has {most:,} unfinished jobs, and can take no more; "
            f"finish some, or {capacity.say_fix(most)}"
        )


def news_in_repeat(job: Job, asked: Registration) -> Naming:
    """Returns the rentals that a repeated PUT newly names or expects.

    A repeat changes nothing else, so it cannot undo a PATCH.
    """
    requests.check_unfinished(job)  # A pod launched for a finished job would have no limit.
    first = job.admission.registration
    differing = [
        field
        for field in Registration.model_fields
        if field not in (*Naming.model_fields, "launch")
        and getattr(asked, field) != getattr(first, field)
    ]
    if (asked.launch.digest if asked.launch else None) != job.admission.launch_digest:
        differing.append("launch")
    if differing:
        raise Refused(
            f"{', '.join(differing)}: job {job.id} was registered with other values; "
            "use PATCH to change it, or a new id for a new job"
        )
    return Naming(
        by_hand=asked.by_hand,
        discard=asked.discard,
        rentals=tuple(id_ for id_ in asked.rentals if id_ not in first.rentals),
        expect=asked.expect if asked.expect != first.expect and not job.rentals else None,
    )


def _confirm(quote: Quote, job: Job, tenant: Tenant | None, now: datetime) -> Decimal:
    """Checks that the job may use the quote, and returns the job's cap."""
    if quote.job:
        raise Refused(f"quote: job {quote.job} has used it already; get a new one")
    if now > quote.expires_at:
        raise Refused(f"quote: it expired at {say_time(quote.expires_at)}; get a new one")
    if quote.asked.account != job.account or quote.asked.tenant not in (None, job.terms.tenant):
        raise Refused("quote: it was made for another account or tenant; get one for this job")
    takes = estimates.duration(quote.estimate)
    if job.terms.max_runtime and takes > job.terms.max_runtime:
        raise Refused(
            f"max_runtime: the job is estimated to take {say_span(takes)}, and may run for only "
            f"{format_duration(job.terms.max_runtime)}; allow it longer, or use more pods"
        )
    cap = estimates.default_cap_usd(quote.estimate)
    if tenant:
        tenants.check_fits(
            tenant, estimates.estimate_usd(quote.estimate), "quote: the estimate is", now
        )
        cap = min(cap, tenants.left_usd(tenant, now))
    return job.terms.cap_usd or cap
