"""The one page that a person gets when a job has passed a hard cap after all."""

from datetime import datetime

from leaseguard.budgets.rules import limits, ranges
from leaseguard.model import advice
from leaseguard.model.job import Job
from leaseguard.model.money import format_usd, say_usd
from leaseguard.model.times import Clock


def tell(job: Job, before: Job, clock: Clock, now: datetime) -> Job:
    """Pages if the job is over its cap and its rentals have ended.

    While they still run, the job's close or `uncertain_spend` pages instead.
    """
    is_news = (
        before.billing or job.spend.new_charges or job.spend.banked_usd != before.spend.banked_usd
    )
    if job.billing or job.terms.cap_usd is None or not is_news:
        return job
    if ranges.most_usd(job, clock, now) <= job.terms.cap_usd:
        return job.with_spend(passed_cap_usd=None) if job.spend.passed_cap_usd else job

    is_known = (
        job.spend.passed_cap_usd == job.terms.cap_usd
        or before.collection
        or (before.policy and before.stops.save_by)  # The policy waited out its notice.
        or not limits.is_hard(before)
    )
    if is_known or (job.state != "finished" and ranges.is_wide(job, clock, now)):
        return job
    has_traffic = any(each.traffic and each.traffic.usd for each in job.rentals)
    traffic = "Its traffic was reported late. Or else a" if has_traffic else "A"
    return excuse(job, clock, now).with_event(
        "over_cap",
        now,
        f"Job {job.id} has spent up to {say_usd(ranges.most_usd(job, clock, now))}, which is over "
        f"its {say_usd(job.terms.cap_usd)} cap. {traffic} rental began too late to be ended in "
        "time, or the guard could not act. None of its rentals is running now.",
        alert="urgent",
        remedies=[advice.offer("To see what happened", advice.why(job))],
        cap_usd=format_usd(job.terms.cap_usd),
    )


def excuse(job: Job, clock: Clock, now: datetime) -> Job:
    """Marks a spent cap as known, since an owner who sets such a cap needs no page about it."""
    is_spent = job.terms.cap_usd is not None and not limits.has_room(job, clock, now)
    return job.with_spend(passed_cap_usd=job.terms.cap_usd) if is_spent else job
