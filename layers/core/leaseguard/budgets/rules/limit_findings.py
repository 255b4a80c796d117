"""Findings about a job's limits. They need the table alone."""

from datetime import datetime, timedelta
from decimal import Decimal

from leaseguard.budgets.rules import churn, job_advice, limits, meters, ranges, stakes
from leaseguard.model import advice
from leaseguard.model.account import Reading
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.money import say_usd
from leaseguard.model.remedy import Step
from leaseguard.model.times import EPOCH, MINUTE, Clock, format_duration

WARN_AT = Decimal("0.8")
_POLICY_WARNS_AHEAD = 60 * MINUTE
_PAGE_AHEAD = MINUTE
# Once a job is at rest, a second page would change nothing. A running bill is in sooner.
_PAGE_FOR, _BRIEFLY = 30 * MINUTE, 5 * MINUTE


def may_need_attention(job: Job, clock: Clock, now: datetime, ahead: timedelta) -> bool:
    """Returns False, cheaply, for the many jobs that have no timer or warning within `ahead`."""
    if (
        job.activity
        or job.collection
        or ((job.snapshots.unreleased or job.snapshots.hook_restore) and job.billing)
    ):
        return True
    ahead += job.stops.head_start + (
        job.terms.snapshot_method.timeout if job.terms.snapshot_method else timedelta(0)
    )
    ahead += limits.time_to_close(job, len(job.rentals)) + limits.least_notice(job)
    if job.starts.relaunches and churn.is_looping(job, now):
        return True
    if limits.has_workload_end(job, now):
        return True

    if (cap := job.limit_usd) is not None:
        unsure, more = ranges.margin(job, clock, now), meters.rate_usd(job) * clock.ticks_in(ahead)
        soon = meters.spent_usd(job, clock, now) + unsure.above_usd + more
        if soon >= cap * WARN_AT or unsure.unbounded:
            return True
    ends_at = limits.runtime_reached_at(job)
    return bool(
        ends_at
        and job.terms.max_runtime
        and ends_at - now <= ahead + job.terms.max_runtime * float(1 - WARN_AT)
    )


def limit_finding(job: Job, clock: Clock, now: datetime) -> Finding | None:
    if job.state not in ("running", "pausing") or limits.is_collecting(job):
        return None
    if churn.is_looping(job, now) and not limits.has_room(job, clock, now):
        return None
    if not (near := sorted(_near(job, clock, now), key=lambda limit: limit[0])):
        return None
    at, what, _ = near[0]
    more = [step for *_, step in near]
    finding = Finding(
        kind="near_limit",
        account=job.account,
        subject=f"job:{job.id}",
        job=job.id,
        as_of=now,
        summary=f"Job {job.id} is running out of its {what}."
        + " Its traffic counts against a cap too, and is in no rate, so it may end much sooner."
        * any(each.traffic and each.traffic.usd for each in job.billing),
        stake=stakes.at_limit(job, now, "runtime" if [s.do for s in more] == ["extend"] else "cap"),
        remedies=(advice.offer("If it needs more", *more),),
        runs_out_at=at,
        usd_per_hour=clock.hourly(meters.rate_usd(job)),
        cost_usd=meters.spent_usd(job, clock, now),
    )
    if job.policy:
        return _of_a_policy(finding, job, what, at, now)
    if at > now or limits.at_limit(job) != "page":
        return finding
    return finding.replace(
        kind="over_limit",
        summary=f"Job {job.id} is past its {what}. It is still running and funded, since ending "
        "it would erase its files, and it has no snapshot method.",
        stake=None,
        remedies=(advice.offer("To allow it more", *more), job_advice.give_up(job, "To end it")),
        urgent=True,
        runs_out_at=None,
    )


def _of_a_policy(near: Finding, job: Job, what: str, at: datetime, now: datetime) -> Finding | None:
    """Warns only of an end that is near and will come, since a policy covers everyday work."""
    rental, name = job.billing[0], job.policy.terms.name if job.policy else ""
    title = f"{(rental.kind or 'rental').capitalize()} {stakes.label_of(rental)} of job {job.id}"
    where = {"account": job.account, "rental": rental.id}
    protect = advice.run("protect", f"{job.account}/{rental.id}", "--note", "ours", **where)
    remedies = (*near.remedies, advice.offer("To take it out of the policy for good", protect))
    near = near.replace(remedies=remedies, rental=rental.id)
    if limits.at_limit(job) != "page":
        summary = f"{title} is near its {what}, under policy {name}."
        near = near.replace(
            summary=summary,
            will_close=limits.at_limit(job) == "erase",
            runs_out_at=max(at, job.stops.save_by or at),
        )
        return near if at - now <= _POLICY_WARNS_AHEAD else None
    if at > now:
        return None
    is_held_back = job.policy is not None and job.policy.waits_for is not None
    end = job_advice.close_in_use("If nobody needs it", job.account, rental, job)
    return near.replace(
        kind="over_limit",
        summary=f"{title} is past its {what}. It keeps running, since {stakes.why_spared(job)}.",
        stake=None,
        remedies=(*remedies, end),
        urgent=is_held_back,
        runs_out_at=None,
    )


def uncertain_spend(job: Job, reading: Reading, now: datetime) -> Finding | None:
    """Returns a finding if the job may have reached its cap.

    The guard ends nothing for money that may not have been spent, so a person must decide.
    """
    if (cap := job.limit_usd) is None or job.state == "closing" or not job.may_act:
        return None

    clock, is_unread = reading.billing_clock, job.traits.can_halt and reading.error is not None
    soon = meters.rate_usd(job) * clock.ticks_in(_PAGE_AHEAD)
    is_soon = job.traits.bill == "running"
    wait = "minutes" if is_soon else "hours"
    if ranges.margin(job, clock, now).unbounded:
        most = Decimal("Infinity")
        why = "a pod of it may have run in an outage, at a price that only the bill can tell"
    elif is_unread and job.billing:
        most = meters.spent_usd(job, reading.clock, now)
        why = "the chain cannot be read. If it has halted, it takes no rent"
    elif ranges.is_wide(job, clock, now):
        most = ranges.most_usd(job, clock, now)
        why = f"some of its runs ended unseen. The provider's bill will settle that, within {wait}"
    else:
        return None
    if most + soon <= cap:
        return None

    remedies = [advice.offer("To see what is known of its spend", advice.on_job("job", job))]
    if job.billing:
        remedies.append(job_advice.give_up(job, "If it must not pass its cap"))
    runs_on = (
        " It keeps running, since the guard ends no work on an uncertain figure."
        if job.billing
        else ""
    )
    is_fresh = now - max(job.state_since, job.starts.churned_at or EPOCH) < _PAGE_FOR
    if is_soon:  # The bill is about to settle it, and `over_cap` then pages if need be.
        is_fresh = now - job.state_since < _BRIEFLY
    return Finding(
        kind="uncertain_spend",
        account=job.account,
        subject=f"job:{job.id}",
        job=job.id,
        as_of=now,
        summary=f"Job {job.id} may have reached its {say_usd(cap)} cap, but that is uncertain: "
        f"{why}.{runs_on}",
        remedies=tuple(remedies),
        urgent=bool(job.billing) or is_fresh,
        usd_per_hour=clock.hourly(meters.rate_usd(job)),
    )


def _near(job: Job, clock: Clock, now: datetime) -> list[tuple[datetime, str, Step]]:
    near, warn_by = [], now + limits.least_notice(job)
    if cap := job.terms.cap_usd:
        spent, at = ranges.counted_usd(job, clock, now), limits.cap_reached_at(job, clock, now)
        if spent >= cap or (at and (spent >= cap * WARN_AT or at <= warn_by)):
            ahead = meters.rate_usd(job) * clock.ticks_in(2 * limits.least_notice(job))
            more = job_advice.raise_cap(job, spent, max(cap, spent) + ahead)
            near.append((at or now, f"{say_usd(cap)} cap", more))
    ends_at = limits.runtime_reached_at(job)
    if (
        ends_at
        and job.terms.max_runtime
        and ends_at <= max(now + job.terms.max_runtime * float(1 - WARN_AT), warn_by)
    ):
        what = f"runtime of {format_duration(job.terms.max_runtime)}"
        longer = job_advice.extend(job, now)
        if near and longer.runtime:  # The higher cap must last for the longer runtime.
            left = ends_at - now + longer.runtime - job.terms.max_runtime
            needed = spent + meters.rate_usd(job) * clock.ticks_in(left)
            near = [(*near[0][:2], job_advice.raise_cap(job, spent, needed))]
        near.append((ends_at, what, longer))
    return near
