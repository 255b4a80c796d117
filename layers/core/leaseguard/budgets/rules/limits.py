"""When a job reaches a limit, and when the guard must act so that it never passes it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from leaseguard.budgets.rules import meters, ranges
from leaseguard.model import workload
from leaseguard.model.activity import WORKLESS, Limit
from leaseguard.model.errors import Refused
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.times import HOUR, MINUTE, SECOND, WALL_CLOCK, Clock, next_month, seconds
from leaseguard.model.words import AtLimit
from leaseguard.snapshots.rules import traffic
from leaseguard.workloads.rules import verdicts

DEFAULT_BATCH_RUNTIME = 4 * HOUR

_TO_BE_SEEN = 15 * SECOND  # The guard looks every 10 s for a rental that is admitted near its cap.
ORDER_LASTS = 5 * MINUTE  # After this, the evidence that a job is unused is too old to act on.


@dataclass(frozen=True)
class Plan:
    limit: Limit
    limit_at: datetime  # The job reaches the limit at this time.
    # The snapshot starts then. None means that the job has no snapshot method.
    pause_at: datetime | None
    # Closing starts then, saved or not. None means that the limit is soft.
    hard_at: datetime | None
    fund_until: datetime | None  # No top-up pays for rent past this time.

    @property
    def acts_at(self) -> datetime | None:
        """Returns when the guard first acts, or None if it will only page."""
        return self.pause_at or self.hard_at


def at_limit(job: Job) -> AtLimit | None:
    """Returns what happens at the job's limit, or None if it has no limit or no rental was seen."""
    seen = job.billing or [
        rental for rental in job.rentals if rental.kind and not rental.is_storage
    ]
    if not seen or not job.has_limit:
        return None
    if not job.may_act:
        return "page"
    if job.terms.snapshot_method:
        return "pause"
    if all(rental.can_stop for rental in job.billing or job.stopped_pods or seen[-1:]):
        return "stop"
    return "erase" if job.terms.limit_wins else "page"


def least_notice(job: Job) -> timedelta:
    """Returns how early a policy warns, which leaves some minutes to deliver the warning."""
    return workload.NOTICE * 4 / 3 if job.policy else timedelta(0)


def is_hard(job: Job) -> bool:
    return job.may_act and (job.terms.limit_wins or at_limit(job) == "stop")


def is_collecting(job: Job) -> bool:
    """Returns whether only the collection's pods bill. Any other brings the job's limits back."""
    pods = job.collection.pods if job.collection else ()
    return bool(pods) and all(rental.id in pods for rental in job.billing)


def plan(job: Job, clock: Clock, now: datetime) -> Plan | None:
    """Returns the plan for whatever ends the job first, or None while nothing is due to."""
    first = _budget_plan(job, clock, now)
    fund_until = first.fund_until if first else None
    for limit, at in _workload_ends(job, now):
        if first and first.acts_at and first.acts_at <= max(at, now):
            break
        method = job.terms.snapshot_method
        is_firm = is_hard(job) if limit == "crashes" else method is None
        hard_at = at + (method.timeout if method else timedelta(0)) if is_firm else None
        hard_at = hard_at and max(hard_at, job.stops.save_by or hard_at)
        if method or hard_at:  # A pause that fails must not put off a hard limit.
            hard_at = min(filter(None, (hard_at, first.hard_at if first else None)), default=None)
            first = Plan(limit, at, at if method else None, hard_at, fund_until)
    return first


def has_workload_end(job: Job, now: datetime) -> bool:
    return any(_workload_ends(job, now))


def _workload_ends(job: Job, now: datetime) -> Iterator[tuple[Limit, datetime]]:
    """Yields each end that the owner has asked for and that the workload has brought about."""
    terms, order = job.terms, job.stops.unused
    if not (terms.max_crashes or order or terms.on_exit in ("stop", "close")) or job.collection:
        return
    if crashed := verdicts.crashed_out(job, now):
        yield "crashes", min(crashed.values())
    if exited := _exited_for_good(job, now):
        yield "exit", max(exited.values())
    is_fresh = order and (job.state == "pausing" or now - order.at < ORDER_LASTS)
    if order and is_fresh and not order.unconfirmed and can_end_unused(job):
        yield "unused", order.at


def _exited_for_good(job: Job, now: datetime) -> dict[str, datetime]:
    """Returns the rentals that `on_exit` ends. A job that is saved is ended only as a whole."""
    if job.terms.on_exit not in ("stop", "close"):
        return {}
    exited = verdicts.exited(job, now)
    if job.terms.snapshot_method:
        return exited if len(exited) == len(job.billing) else {}
    allowed = (each for each in job.billing if may_end_unsaved(job, each, "exit"))
    return {each.id: exited[each.id] for each in allowed if each.id in exited}


def can_end_unused(job: Job) -> bool:
    """Returns whether the guard can end the job's rentals and erase none of them."""
    can_stop = all(rental.can_stop for rental in job.billing)
    return bool(job.billing) and (job.terms.snapshot_method is not None or can_stop)


def may_end_unsaved(job: Job, rental: JobRental, limit: str) -> bool:
    """Returns whether this limit may end the rental with no snapshot.

    Unless the owner has allowed it, the guard erases nothing, not even a rental that no read has
    shown.
    """
    if limit in WORKLESS:
        return rental.can_stop or (limit, job.terms.on_exit) == ("exit", "close")
    return rental.can_stop or (job.terms.limit_wins and not is_collecting(job))


def _budget_plan(job: Job, clock: Clock, now: datetime) -> Plan | None:
    reached = _reached(job, clock, now)
    if not reached:
        return None
    limit_at, limit, whole = min(reached)
    close_at = (
        limit_at
        - job.traits.close_lead
        - job.stops.head_start
        - _time_to_close_all(job, limit, now)
    )
    hard = limit == "collect" or is_hard(job)
    return Plan(
        limit=limit,
        limit_at=limit_at,
        pause_at=_pause_at(job, close_at, whole, clock, now) if job.terms.snapshot_method else None,
        hard_at=max(close_at, job.stops.save_by or close_at) if hard else None,
        fund_until=limit_at if hard else None,
    )


def _pause_at(
    job: Job, close_at: datetime, whole: timedelta, clock: Clock, now: datetime
) -> datetime:
    """Leaves the snapshot its time, and the price of its traffic, which is half the cap at most."""
    at, rate = close_at - _time_to_save(job, whole), meters.rate_usd(job)
    usd = min(traffic.saving_usd(job), (job.limit_usd or ZERO) / 2)
    if not (usd and rate and (cap_at := cap_reached_at(job, clock, now))) or job.collection:
        return at
    return min(
        at, cap_at - job.traits.close_lead - _time_to_save(job, whole) - clock.span_of(usd / rate)
    )


def plan_for(job: Job, rental: JobRental, clock: Clock, now: datetime) -> Plan | None:
    """Returns the plan for one rental's money and time, without the runtimes of the others."""
    if job.terms.max_runtime is None or len(job.billing) == 1:
        return _budget_plan(job, clock, now)
    untimed = (r if r.id == rental.id else r.replace(running_since=None) for r in job.rentals)
    return _budget_plan(job.replace(rentals=tuple(untimed)), clock, now)


def ended_by(job: Job, limit: str, now: datetime, *, is_saved: bool = False) -> list[JobRental]:
    """Returns the open rentals that this limit ends: all for a cap, and else those that reached it.

    A job that is saved is paused as a whole, except for rentals that its runtime does not cover.
    """
    if limit in WORKLESS:
        exited = _exited_for_good(job, now)
        return [each for each in job.billing if limit == "unused" or each.id in exited]
    if limit == "crashes" and not is_saved:
        crashed = verdicts.crashed_out(job, now)
        return [each for each in job.billing if each.id in crashed]
    first = runtime_reached_at(job)
    if limit != "runtime" or first is None:
        return list(job.open_rentals)
    by = max(first, now) + MINUTE  # Pods that were launched together end together.
    return [r for r in job.billing if (at := _runtime_ends_at(job, r)) and (is_saved or at <= by)]


def _reached(job: Job, clock: Clock, now: datetime) -> list[tuple[datetime, Limit, timedelta]]:
    """Returns when each limit is reached, the limit, and the whole time that it allows."""
    if job.collection and job.billing and is_collecting(job):
        return [(job.collection.until, "collect", job.collection.until - job.collection.since)]
    reached: list[tuple[datetime, Limit, timedelta]] = []
    if at := cap_reached_at(job, clock, now):
        whole = clock.span_of((job.terms.cap_usd or ZERO) / (meters.rate_usd(job) or 1))
        reached.append((at, "cap", whole))
    if (at := runtime_reached_at(job)) and job.terms.max_runtime:
        reached.append((at, "runtime", job.terms.max_runtime))
    return reached


def time_to_close(job: Job, rentals: int) -> timedelta:
    """Returns the time from the first close to the last."""
    return max(rentals - 1, 0) * job.traits.close_gap


def _time_to_close_all(job: Job, limit: Limit, now: datetime) -> timedelta:
    """Returns how much earlier closing must start because the job has several rentals.

    Each rental must end within its runtime. For a cap, the early closes make up for the late ones.
    """
    if len(job.rentals) == 1:
        return timedelta(0)
    if limit == "runtime":
        return time_to_close(job, len(ended_by(job, limit, now)))
    return time_to_close(job, sum(not each.missed_at for each in job.billing)) / 2


def _time_to_save(job: Job, whole: timedelta) -> timedelta:
    """Returns the snapshot's time, at most half of `whole`, so that the job can do some work."""
    return (
        min(job.terms.snapshot_method.timeout, whole / 2)
        if job.terms.snapshot_method
        else timedelta(0)
    )


def cap_reached_at(job: Job, clock: Clock, now: datetime) -> datetime | None:
    cap, rate = job.limit_usd, meters.rate_usd(job)
    if cap is None or not job.billing:
        return None
    left = cap - ranges.counted_usd(job, clock, now)
    if not rate:
        return now if left <= 0 else None
    at = now + clock.span_of(left / rate)
    if job.kind == "service" and at >= next_month(now):
        # A service's cap starts afresh each month.
        at = next_month(now) + clock.span_of(cap / rate)
        return at if at < next_month(next_month(now)) else None
    return at


def runtime_reached_at(job: Job) -> datetime | None:
    if job.terms.max_runtime is None:
        return None
    return min(filter(None, (_runtime_ends_at(job, each) for each in job.billing)), default=None)


def _runtime_ends_at(job: Job, rental: JobRental) -> datetime | None:
    runtime, since = job.runtime_of(rental), rental.running_since
    return since - rental.earlier_seconds * SECOND + runtime if runtime and since else None


def room_usd(job: Job, clock: Clock, now: datetime) -> Decimal | None:
    if job.limit_usd is None:
        return None
    return max(job.limit_usd - ranges.counted_usd(job, clock, now), ZERO)


def least_room_usd(job: Job) -> Decimal:
    """Returns what a new rental would spend before the guard could see, save and close it."""
    rate = job.spend.last_rate_usd_per_hour / 3600
    saving = _time_to_save(job, WALL_CLOCK.span_of((job.terms.cap_usd or ZERO) / (rate or 1)))
    rent = rate * seconds(_TO_BE_SEEN + job.traits.close_lead + job.stops.head_start + saving)
    return rent if job.billing else rent + traffic.next_run_usd(job)


def has_room(job: Job, clock: Clock, now: datetime) -> bool:
    cap = job.limit_usd
    return cap is None or cap - ranges.most_usd(job, clock, now) > least_room_usd(job)


def is_nearly_spent(job: Job, clock: Clock, now: datetime) -> bool:
    """Returns whether the job's cap would end a new rental within minutes."""
    little = least_room_usd(job) + job.spend.last_rate_usd_per_hour * seconds(2 * MINUTE) / 3600
    return job.limit_usd is not None and job.limit_usd - ranges.most_usd(job, clock, now) <= little


def check_room(job: Job, clock: Clock, now: datetime) -> None:
    if has_room(job, clock, now):
        return

    most, cap = ranges.most_usd(job, clock, now), say_usd(job.terms.cap_usd or ZERO)
    if not job.billing and (usd := traffic.next_run_usd(job)) >= Decimal("0.01"):
        raise Refused(
            f"job {job.id} has spent {say_usd(most)} of its {cap} cap, and the traffic of its "
            f"snapshots may cost {say_usd(usd)} more; raise its cap first"
        )
    if (unsure := ranges.margin(job, clock, now).width_usd) < Decimal("0.01"):
        raise Refused(
            f"job {job.id} has spent {say_usd(most)} of its {cap} cap; raise its cap first"
        )
    raise Refused(
        f"job {job.id} has spent up to {say_usd(most)} of its {cap} cap, of which "
        f"{say_usd(unsure)} is uncertain until the provider's bill is in; raise its cap first"
        f"{', or wait for the bill' if ranges.is_wide(job, clock, now) else ''}"
    )


def out_of_runtime(job: Job) -> list[JobRental]:
    """Returns the stopped pods that have too little runtime left to be worth starting."""
    least = job.traits.close_lead * 2 + _time_to_save(job, job.terms.max_runtime or timedelta(0))
    return [
        pod
        for pod in job.stopped_pods
        if (runtime := job.runtime_of(pod)) and runtime - pod.earlier_seconds * SECOND < least
    ]
