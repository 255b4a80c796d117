"""The job that a policy registers for one run of a rental, from its first sight to its end."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from leaseguard.budgets.rules import charges, limits, stakes
from leaseguard.budgets.rules.metering import runs
from leaseguard.jobs.rules import binding, lifecycle, naming, states, terms
from leaseguard.model import advice
from leaseguard.model.job import Job
from leaseguard.model.job_parts import Admission, Stops, Terms
from leaseguard.model.job_rental import JobRental
from leaseguard.model.job_requests import Registration
from leaseguard.model.money import ZERO, to_usd
from leaseguard.model.policy import PolicyLimits, PolicyTerms, UnderPolicy
from leaseguard.model.rental import Counted, Rental, RentalRecord
from leaseguard.model.times import MINUTE, Clock
from leaseguard.policies.rules import names
from leaseguard.rentals.rules import updates, work_findings
from leaseguard.rentals.rules.drift import Drift

# A run this young is counted from its start, since no pass could have seen it much sooner.
_JUST_BEGUN = updates.TIME_TO_APPEAR + 3 * MINUTE
_BEWARE = "Editing a pod may erase its container disk, so amend its job if it is at work."
_LIMITS = ("cap_usd", "max_runtime", "unused_after")


def terms_for(record: RentalRecord, drift: Drift) -> PolicyTerms | None:
    """Returns what the config gives this rental, or None if no policy is to have it."""
    seen, known = record.seen, drift.known
    if seen is None or (policy := known.policy_for(seen)) is None:
        return None
    is_marked = seen.marker in known.jobs and seen.marker != record.released_from
    if is_marked or drift.is_claimed(record):
        return None
    given = {name: getattr(policy, name) for name in PolicyLimits.model_fields}
    # A lock is its owner's word against any rule, and a cluster ends only as a whole.
    if seen.locked or seen.cluster or not drift.account.can_write:
        given["act"] = "tell"
    return PolicyTerms(**given | names.read(seen.name).terms)


def is_due_a_job(record: RentalRecord, drift: Drift) -> bool:
    """A program gets a little time to name a rental that it has just launched."""
    seen, known = record.seen, drift.known
    if seen is None or seen.state != "billing" or record.doubt or record.activity or known.damaged:
        return False
    is_new = drift.now - _began_at(seen, drift.clock) < updates.TIME_TO_APPEAR
    return not is_new and record.job not in known.jobs and record.is_open


def register(
    record: RentalRecord, given: PolicyTerms, drift: Drift, earlier: Job | None = None
) -> tuple[Job, RentalRecord]:
    """Returns a running job whose limits count from now, and the record that belongs to it.

    If an `earlier` job had the same run, what its owner has granted that job goes on.
    """
    clock, now, seen = drift.clock, drift.now, record.seen
    if seen is None:
        raise TypeError(f"{record} has never been seen")
    if earlier and not (earlier.policy and earlier.rentals[0].started == seen.started):
        earlier = None
    job = states.new_job(
        now,
        id=f"{given.name}.{record.id}.{now:%y%m%d-%H%M}",
        account=record.account,
        provider=drift.account.provider,
        kind="batch",
        admission=Admission(
            registration=Registration(
                account=record.account, kind="batch", rentals=(record.id,), by_hand=True
            )
        ),
        terms=Terms(
            limit_wins=given.act == "close",
            labels=given.labels,
            **{name: _limit(name, given, earlier) for name in _LIMITS},
        ),
        stops=Stops(spared_until=earlier.stops.spared_until if earlier else None),
        policy=UnderPolicy(terms=given),
        rentals=(JobRental(id=record.id, by_hand=True, wanted=True),),
    )
    message = f"Policy {given.name} has registered job {job.id} for {record}."
    job = job.with_event("admitted", now, message, policy=given.name, **terms.evidence(job))

    counted = _counted_before(record, seen, clock, now)
    record = binding.bind(record, job, None, f"policy {given.name}", now).replace(counted=counted)
    job = lifecycle.observe(_apart_from_its_past(job, seen, counted.until), [record], clock, now)
    if mistake := names.say_mistakes(seen.name):
        job = job.with_event(
            "misnamed",
            now,
            f"{record}: {mistake}. Until then, job {job.id} has {terms.say(job, now)}",
            alert="normal",
            remedies=[advice.offer("To check its limits", advice.why(record), note=_BEWARE)],
        )
    return job, record


def follow(job: Job, record: RentalRecord, drift: Drift) -> tuple[Job, RentalRecord]:
    """Brings the job into line with the config and with its rental's name.

    Stricter terms finish the job, so that a new one counts afresh and nothing is ended at once.
    """
    if job.policy is None or job.state != "running" or record.job != job.id or record.doubt:
        return job, record
    old, new = job.policy.terms, terms_for(record, drift)
    if new == old:
        return job, record
    if new is None or (new.name, new.act) != (old.name, old.act) or _is_stricter(new, old):
        return naming.let_go(job, record, drift.clock, drift.now)

    changed = (name for name in (*_LIMITS, "labels") if getattr(new, name) != getattr(old, name))
    changes = {name: new.labels if name == "labels" else _limit(name, new, job) for name in changed}
    job = job.with_terms(**changes).with_stops(unused=None)
    job = job.replace(policy=UnderPolicy(terms=new))
    message = f"Job {job.id} now has {terms.say(job, drift.now)}"
    return job.with_event("amended", drift.now, message, **terms.evidence(job)), record


def as_if_acting(job: Job) -> Job:
    """Returns the job as it would be if nothing held its policy back."""
    return job.replace(policy=None)


def tell_what_it_would_do(job: Job, drift: Drift) -> Job:
    """Notes, once and for the summary, that a policy which only tells has met a limit."""
    policy = job.policy
    if policy is None or policy.terms.act != "tell" or policy.has_told or job.state != "running":
        return job
    plan, allowed = limits.plan(job, drift.clock, drift.now), job.terms.unused_after
    idle_since = work_findings.idle_since(job, drift) if allowed else None
    if plan and plan.limit_at <= drift.now:
        cause = plan.limit
    elif idle_since and allowed and drift.now - idle_since >= allowed:
        cause = "unused"
    else:
        return job
    return job.replace(policy=policy.replace(has_told=True)).with_event(
        "would_end",
        drift.now,
        f"Policy {policy.terms.name} would have ended {stakes.label_of(job.rentals[0])} at "
        f"{drift.now:%Y-%m-%d %H:%M} UTC, since {job.why(cause)}.",
        cause=cause,
    )


def _limit(name: str, given: PolicyTerms, job: Job | None) -> Any:
    """Returns the policy's limit, unless the owner has allowed the job more by hand."""
    limit = getattr(given, name)
    if job is None or job.policy is None or limit is None:
        return limit
    own = getattr(job.terms, name)
    return limit if own == getattr(job.policy.terms, name) else own and max(own, limit)


def _is_stricter(new: PolicyTerms, old: PolicyTerms) -> bool:
    pairs = ((getattr(new, name), getattr(old, name)) for name in ("cap_usd", "max_runtime"))
    return any(after is not None and (before is None or after < before) for after, before in pairs)


def _began_at(seen: Rental, clock: Clock) -> datetime:
    return clock.time_at(seen.started or ZERO)


def _counted_before(record: RentalRecord, seen: Rental, clock: Clock, now: datetime) -> Counted:
    """Returns the part of the rental's cost that is not the new job's."""
    until = clock.tick_at(now)
    if now - _began_at(seen, clock) <= _JUST_BEGUN:
        ends = (
            clock.tick_at(charge.ended_at) for charge in record.charges if charge.use == "counted"
        )
        until = min(
            max(seen.started or until, record.counted.until if record.counted else ZERO, *ends),
            until,
        )
    meter = seen.meter
    return Counted(
        until=until,
        usd=to_usd(meter.spent + (meter.rate or ZERO) * (until - meter.since), meter.denom) or ZERO,
        funded_usd=to_usd(meter.funded or ZERO, meter.denom) or ZERO,
    )


def _apart_from_its_past(job: Job, seen: Rental, since: Decimal) -> Job:
    """Keeps the bill from giving the job all of an hour in which the rental had run before it."""
    start = max(since - since % runs.HOUR, seen.created or ZERO)
    if job.traits.bill != "hourly" or seen.cluster or start >= since:
        return job
    span = runs.Span(start, start, start, since, seen.meter.rate_usd or ZERO, use="outside")
    return charges.note(job, seen.id, list(charges.of(job.id, span)))
