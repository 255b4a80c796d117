"""What a job's workflow should do next, and when. Every write of a job goes through `arm`."""

from datetime import datetime, timedelta
from typing import Literal

from leaseguard.budgets.rules import limits, stakes
from leaseguard.budgets.rules.limits import Plan
from leaseguard.jobs.rules import states
from leaseguard.jobs.rules.saving import routines, snapshots
from leaseguard.model.activity import LIMITS, WORKLESS, HookCall, Timer, Warrant
from leaseguard.model.job import Job
from leaseguard.model.times import MINUTE, SECOND, Clock
from leaseguard.model.words import RESTING
from leaseguard.snapshots.rules import members

ARM_AHEAD = 3 * MINUTE  # This spans three ticks, so two of them may fail.
_SLACK = 2 * SECOND  # The measured block time wobbles, and a timer ignores changes this small.
# A timer can fire this early, since it also drops the fraction of its second.
EARLY = _SLACK + SECOND
# A pause under way is called off only if it is now due more than this far ahead.
LEAST_RAISE = 30 * SECOND
_TWO_TICKS = 2 * MINUTE
_SLOWEST_POLL = 20 * SECOND  # Each poll is billed, and routine snapshots are many.

Step = Literal["wait", "snapshot", "pending", "release", "restore", "next_run", "done"] | Warrant


def arm(job: Job, clock: Clock, now: datetime) -> Job:
    """Returns the job with a timer if a limit is near, and with any other work that is due."""
    if job.state in RESTING:
        return _follow_next_run(job)
    if job.state in ("running", "pausing"):
        job = _follow(job, limits.plan(job, clock, now), clock, now)
    call = _hook_call(job) if job.state == "running" else None
    if call and not job.is_busy:
        job = snapshots.drop_pending(job, "its hook had to be called", now)
        return states.begin(job, HookCall(cause=call, due_at=now))
    if call is None and isinstance(job.activity, HookCall):
        job = states.end(job)
    return _follow_routine(routines.follow(job, now), now) if job.state == "running" else job


def _follow_next_run(job: Job) -> Job:
    if job.next_run is None:
        return states.end(job) if job.activity else job
    due_at = job.next_run.at.replace(microsecond=0)
    if job.activity and job.activity.due_at == due_at:
        return job
    return states.begin(job, Timer(cause="next_run", due_at=due_at))


def _follow_routine(job: Job, now: datetime) -> Job:
    if job.is_busy or job.saving:
        return job
    # An agent reports when its snapshot is due, while only a tick thinks of a hook's.
    ahead, due_at = _TWO_TICKS if job.hook else timedelta(0), routines.due_at(job)
    if due_at is None or due_at > now + ahead:
        return states.end(job) if job.activity else job
    if job.activity and job.activity.due_at == due_at:
        return job
    return states.begin(job, Timer(cause="routine", due_at=due_at))


def is_due_to_pause(job: Job, clock: Clock, now: datetime) -> bool:
    plan = limits.plan(job, clock, now) if job.state == "running" else None
    return plan is not None and plan.pause_at is not None and plan.pause_at <= now


def allow_time_to_save(job: Job, clock: Clock, now: datetime) -> Job:
    """Puts off the hard limit, so that lifting the hold does not close the job unsaved.

    Each tick under the hold calls this.
    """
    if job.terms.snapshot_method is None or not is_due_to_pause(job, clock, now):
        return job
    return job.with_stops(
        save_by=now + job.terms.snapshot_method.timeout + members.SLOWEST_AGENT + MINUTE
    )


def _hook_call(job: Job) -> Literal["restore", "release"] | None:
    """Returns the hook call that is due.

    A restore comes first, or the workload would go on without its state.
    """
    return (
        "restore" if job.snapshots.hook_restore else "release" if job.snapshots.unreleased else None
    )


def _follow(job: Job, plan: Plan | None, clock: Clock, now: datetime) -> Job:
    cause = job.activity.cause if job.activity else None
    if job.state == "pausing":
        if cause not in LIMITS or (plan and plan.acts_at and plan.acts_at <= now + LEAST_RAISE):
            return job
        job, cause = (
            snapshots.call_off(
                job,
                "it is no longer due to be ended" if cause in WORKLESS else "its limit was raised",
                clock,
                now,
            ),
            None,
        )
    due_at = _due_at(job, plan) if plan else None
    # The workflow is awake, so the snapshot can go on until the limit is due.
    if job.saving and not job.saving.closes:
        awake_by = now + _SLOWEST_POLL * job.in_routine
        if due_at is None or max(due_at, job.stops.save_by or due_at) > awake_by:
            return job
        job = snapshots.drop_pending(job, "it gave way to a limit", now)
    if plan and due_at and due_at <= now + ARM_AHEAD:
        return _set_timer(job, Timer(cause=plan.limit, due_at=due_at), now)
    if cause in LIMITS:
        return states.end(job).with_event(
            "disarmed", now, f"Job {job.id} is no longer due to be ended."
        )
    return job


def _due_at(job: Job, plan: Plan) -> datetime | None:
    if (due_at := plan.acts_at) is None:
        return None
    if plan.pause_at and (retry_at := snapshots.retry_at(job)):
        due_at = max(due_at, retry_at)
    return min(due_at, plan.hard_at or due_at).replace(microsecond=0)


def _set_timer(job: Job, wanted: Timer, now: datetime) -> Job:
    timer = job.activity if isinstance(job.activity, Timer) else None
    if timer and timer.cause == wanted.cause:
        # An overdue timer stays, or each tick would replace its workflow.
        overdue = max(wanted.due_at, timer.due_at) <= now
        if overdue or abs(wanted.due_at - timer.due_at) <= _SLACK:
            return job
    # A waiting workflow can wake up and wait longer, but cannot wake up sooner.
    sooner = timer is None or wanted.due_at < timer.due_at
    is_limit = wanted.cause not in ("collect", *WORKLESS)
    stake = stakes.at_limit(job, now, wanted.cause) if is_limit else None
    is_budget = wanted.cause in ("cap", "runtime", "collect")
    why = f"for its {wanted.cause}" if is_budget else f"since {job.why(wanted.cause)}"
    job = states.begin(job, wanted) if sooner else states.update(job, wanted)
    return job.with_event(
        "armed",
        now,
        f"The guard acts on job {job.id} at {max(wanted.due_at, now):%Y-%m-%d %H:%M:%S} UTC, "
        f"{why}.{f' {stake.say(now)}' if stake else ''}",
        due_at=wanted.due_at.isoformat(),
        limit=wanted.cause,
    )


def warrant(job: Job, clock: Clock, now: datetime) -> Warrant | None:
    """Returns what allows the job to be closed now, or None if nothing does."""
    if job.closing:
        return job.closing.warrant
    if job.state == "pausing" and snapshots.is_safe_to_close(job, now):
        return "verified"
    plan = limits.plan(job, clock, now) if job.state in ("running", "pausing") else None
    return "hard_limit" if plan and plan.hard_at and plan.hard_at - EARLY <= now else None


def next_step(job: Job, clock: Clock, now: datetime) -> tuple[Step, datetime]:
    activity, plan = job.activity, limits.plan(job, clock, now)
    if activity is None:
        return "done", now
    if activity.cause == "next_run":
        return ("wait", activity.due_at) if activity.due_at > now else ("next_run", now)
    if allowed := warrant(job, clock, now):
        return allowed, now
    if (pending := job.pending_snapshot) and pending.begun:
        pause = min(max((now - pending.started_at) / 10, SECOND), 10 * SECOND)
        if job.in_routine:
            pause = min(max((now - pending.started_at) / 2, 4 * SECOND), _SLOWEST_POLL)
        at = now + (SECOND if pending.verified_at else pause)
        return "pending", min(at, plan.hard_at if plan and plan.hard_at else at)
    if (call := _hook_call(job)) and (isinstance(activity, HookCall) or activity.due_at > now):
        return call, now
    if activity.due_at > now or job.terms.snapshot_method is None:
        return "wait", max(activity.due_at, now + SECOND * (activity.due_at <= now))
    return "snapshot", now
