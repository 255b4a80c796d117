"""Rentals that come and go quickly, or keep coming past a limit, and how often to look then."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from math import ceil

from leaseguard.budgets.rules import job_advice, limits, meters, ranges
from leaseguard.model import advice
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.job_parts import Relaunches
from leaseguard.model.job_rental import JobRental
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.provider import FASTEST_LOOK, Account
from leaseguard.model.times import HOUR, MINUTE, SECOND, Clock, say_span, say_time, seconds

LOOK_FAST_FOR = 30 * MINUTE
SHORT_LIFE = 11 * MINUTE
# Looks are fast this near a stop, so that the first relaunch is seen as quickly as later ones.
_AROUND_A_STOP = 2 * MINUTE
# Even with a slow list and a slow close, each relaunch then ends within 15 s.
_LOOK_FOR_RELAUNCHES = 8 * SECOND
# Each run that ends between two looks adds the gap between them to the margin.
_LOOK_WHILE_UNSURE = 6 * SECOND
_LOOP_IS_OVER_AFTER = 15 * MINUTE
_ENDING = ("cap", "runtime")


def note(job: Job, before: Job, clock: Clock, now: datetime) -> Job:
    """Notes on the job any relaunch or quick turnover that the changes to its rentals show."""
    if job.policy or (job.terms.cap_usd is None and job.terms.max_runtime is None):
        return job

    were = {(rental.id, rental.started): rental for rental in before.billing}
    are = {(rental.id, rental.started): rental for rental in job.billing}
    if late := [
        r for run, r in are.items() if run not in were and _is_late(job, before, r, clock, now)
    ]:
        return _count(job, len(late), meters.spent_usd(before, clock, now), now)

    is_closing = before.closing is not None
    ended = (rental for run, rental in were.items() if run not in are)
    is_short = any(now - (rental.running_since or now) < SHORT_LIFE for rental in ended)
    was_unseen = len(job.spend.new_charges) > len(before.spend.new_charges) and were == are == {}
    return _stamp(job, now) if (is_short or was_unseen) and not is_closing else job


def note_restarts(job: Job, rentals: int, clock: Clock, now: datetime) -> Job:
    is_ending = job.closing is not None and job.closing.cause in _ENDING
    spent = meters.spent_usd(job, clock, now)
    return _count(job, rentals, spent, now) if rentals and is_ending else job


def note_attempt(job: Job, clock: Clock, now: datetime) -> Job:
    """Asks for fast looks after a quick retry, or a retry near the cap.

    A quick retry may follow a pod that no read saw. A pod near the cap must be seen at once.
    """
    if limits.is_nearly_spent(job, clock, now):
        return job.with_starts(churned_at=now)
    return _stamp(job, now) if now - (job.starts.attempt_at or job.created_at) < SHORT_LIFE else job


def look_every(account: Account, jobs: Iterable[Job], rentals: int, now: datetime) -> timedelta:
    if not (busy := [job for job in jobs if needs_fast_looks(job, now)]):
        return account.look_every
    is_past_limit = any(job.state == "budget_exceeded" or is_looping(job, now) for job in busy)
    every = _LOOK_FOR_RELAUNCHES if is_past_limit else FASTEST_LOOK
    every = _LOOK_WHILE_UNSURE if any(map(_is_getting_unsure, busy)) else every
    times = max(ceil(rentals / account.traits.rentals_a_fast_look), 1)
    return min(account.look_every, every * times)


def _is_getting_unsure(job: Job) -> bool:
    """Returns whether the job's margin has begun to use up what is taken on trust.

    The cap is kept only while the margin stays within that allowance.
    """
    width = sum((margin.width_usd for margin in job.spend.margins.values()), ZERO)
    return job.state != "budget_exceeded" and 0 < ranges.allowance_usd(job) < 5 * width


def needs_fast_looks(job: Job, now: datetime) -> bool:
    if job.starts.churned_at and now - job.starts.churned_at < LOOK_FAST_FOR:
        return True
    if job.activity and job.activity.cause in _ENDING:
        return abs(job.activity.due_at - now) < _AROUND_A_STOP
    return job.state == "budget_exceeded" and now - job.state_since < _AROUND_A_STOP


def is_looping(job: Job, now: datetime) -> bool:
    return (
        job.starts.relaunches is not None
        and now - job.starts.relaunches.last_at < _LOOP_IS_OVER_AFTER
    )


def is_told(job: Job, now: datetime) -> bool:
    """One new rental may be a late launch, but a stopped one that starts again will do so again."""
    loop, least = job.starts.relaunches, 1 if job.traits.starts_by_itself else 2
    return loop is not None and loop.count >= least and is_looping(job, now)


def finding(job: Job, clock: Clock, now: datetime) -> Finding | None:
    loop = job.starts.relaunches
    if loop is None or not is_told(job, now):
        return None

    cost = max(meters.spent_usd(job, clock, now) - loop.spent_before_usd, ZERO)
    hours = seconds(max(loop.last_at - loop.first_at, FASTEST_LOOK)) / seconds(HOUR)
    key = f"take its key for {job.traits.title} away"
    more = job_advice.raise_cap(job, ranges.most_usd(job, clock, now))
    itself = (
        " A rental can also start itself, with its own key or by a bid that wins again. To end "
        "that, copy its files off, and finish the job with discard."
    )
    return Finding(
        kind="relaunching",
        account=job.account,
        subject=f"job:{job.id}",
        job=job.id,
        as_of=now,
        summary=f"Something keeps launching rentals for job {job.id}, which is past its limit: "
        f"{loop.count} in {say_span(loop.last_at - loop.first_at)}, from {say_time(loop.first_at)} "
        f"on. The guard ends each, but cannot prevent the next. They have cost {say_usd(cost)}.",
        remedies=(
            advice.offer(
                f"Stop the program that launches them, or {key}. Make it call /attempts before "
                "each launch, and give up when that answers 409."
                + itself
                * job.traits.starts_by_itself
            ),
            advice.offer(
                "If the job should run on",
                job_advice.extend(job, now) if limits.has_room(job, clock, now) else more,
            ),
        ),
        urgent=True,
        usd_per_hour=cost * (loop.count - 1) / loop.count / hours or None,
    )


def _stamp(job: Job, now: datetime) -> Job:
    """Asks for fast looks, which a capped job needs only if its provider does not date ends."""
    return (
        job.with_starts(churned_at=now) if job.terms.cap_usd and not job.traits.dates_ends else job
    )


def _is_late(job: Job, before: Job, rental: JobRental, clock: Clock, now: datetime) -> bool:
    is_ending = before.closing and before.closing.cause in _ENDING
    if not (before.state == "budget_exceeded" or is_ending or is_looping(before, now)):
        return False
    plan = limits.plan_for(job, rental, clock, now)
    return bool(plan and plan.acts_at and plan.acts_at <= now + FASTEST_LOOK and not job.collection)


def _count(job: Job, rentals: int, spent_before: Decimal, now: datetime) -> Job:
    loop = job.starts.relaunches if is_looping(job, now) else None
    loop = loop or Relaunches(count=0, first_at=now, last_at=now, spent_before_usd=spent_before)
    return job.with_starts(
        relaunches=loop.replace(count=loop.count + rentals, last_at=now), churned_at=now
    )
