"""How a job answers what its rentals do and what the clock says."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypeVar

from leaseguard.model.job import RESTING, Job, JobRental
from leaseguard.model.operation import Operation
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import MINUTE, SECOND, Clock, format_duration
from leaseguard.rules import limits, meters
from leaseguard.rules.job_states import Trigger, move

Subject = TypeVar("Subject", Job, RentalRecord)

ARM_AHEAD = 3 * MINUTE  # three ticks, so that two may fail
_TIMER_SLACK = 2 * SECOND  # the measured block time wobbles; a timer does not follow that


def observe(job: Job, records: Sequence[RentalRecord], clock: Clock, now: datetime) -> Job:
    """The job after these changes to its rentals."""
    before = job
    for record in records:
        if job.expected and job.rental(record.id) is None:
            job = job.but(expected=None)  # the launch is accounted for
        job = meters.follow(job, record, clock, now)
    if job.state == "closing":
        job = settle(job, clock, now)
    elif job.state in ("admitted", "running") and not job.billing:
        job = _after_last_rental(job, before, clock, now)
    if job.billing and job.state in ("admitted", *RESTING):
        reason = f"{', '.join(rental.id for rental in job.billing[:5])} began billing"
        job = move(job.but(launch_by=None), "billing_seen", reason, clock, now)
    return job


def _after_last_rental(job: Job, before: Job, clock: Clock, now: datetime) -> Job:
    ran = [r for r in job.rentals if r.started is not None and r.state != "waiting"]
    if job.state == "admitted" and (not ran or any(r.state == "named" for r in job.rentals)):
        return job
    last = max(ran, key=lambda rental: rental.since, default=job.rentals[-1])
    plan = limits.plan(before, clock, now)
    if plan and plan.hard_at <= clock.time_at(last.since):
        job = job.but(operation=Operation(cause=plan.limit, due_at=plan.hard_at))
        job = move(job, "limit_reached", limit_reason(job, plan.limit), clock, now)
    else:
        reason = f"{last.id} stopped billing, because {last.reason or 'it was stopped'}"
        job = move(job, "rentals_ended", reason, clock, now, rental=last.id)
    return job.but(operation=None)


def launch_is_missed(job: Job, now: datetime) -> bool:
    queued = job.provider == "runpod" and any(r.state == "waiting" for r in job.rentals)
    return job.state == "admitted" and not queued and now > (job.launch_by or now)


def miss_launch(job: Job, clock: Clock, now: datetime) -> Job:
    """Only after a good read: with none, nobody knows that nothing was launched."""
    if not launch_is_missed(job, now):
        return job
    return move(job, "launch_missed", "no rental began billing in time", clock, now)


def arm(job: Job, clock: Clock, now: datetime) -> Job:
    """The job with a timer if a limit is near, and with none if it is not."""
    if job.state != "running":
        return job
    plan, timer = limits.plan(job, clock, now), job.operation
    if plan is None or plan.hard_at > now + ARM_AHEAD:
        if timer is None:
            return job
        return job.but(operation=None).telling("disarmed", now, f"Job {job.id} has time again.")
    due_at = plan.hard_at.replace(microsecond=0)
    if timer and timer.cause == plan.limit and _is_as_good(timer.due_at, due_at, now):
        return job
    # A waiting workflow can wake up and wait longer, but cannot wake up sooner.
    sooner = timer is None or due_at < timer.due_at
    return job.but(
        operation=Operation(cause=plan.limit, due_at=due_at), generation=job.generation + sooner
    ).telling(
        "armed",
        now,
        f"Job {job.id} will be stopped at {max(due_at, now):%H:%M:%S} UTC, for its {plan.limit}.",
        due_at=due_at.isoformat(),
        limit=plan.limit,
    )


def _is_as_good(armed: datetime, wanted: datetime, now: datetime) -> bool:
    # An overdue timer stays as it is, or each tick would replace its workflow.
    return abs(wanted - armed) <= _TIMER_SLACK or max(wanted, armed) <= now


def claim(job: Job, clock: Clock, now: datetime) -> Job:
    """The point of no return, if the limit still holds: it fixes which rentals will be closed."""
    job = arm(job, clock, now)
    operation = job.operation
    if operation is None or operation.due_at > now:
        return job
    if job.state == "closing":
        return _widen(job, operation, clock, now)
    job = start_closing(job, operation, now)
    ids = [rental.id for rental in job.open_rentals]
    return move(job, "hard_at", limit_reason(job, operation.cause), clock, now, rentals=list(ids))


def start_closing(job: Job, operation: Operation, now: datetime) -> Job:
    ids = tuple(rental.id for rental in job.open_rentals)
    return job.but(operation=operation.but(closing=ids, closing_since=now))


def _widen(job: Job, operation: Operation, clock: Clock, now: datetime) -> Job:
    """A rental that joins while others will not close must not run without a limit."""
    late = tuple(rental for rental in job.open_rentals if rental.id not in operation.closing)
    if late and operation.cause not in ("cap", "finish"):
        cap_at = limits.cap_reached_at(job, clock, now)
        runtime_at = limits.runtime_reached_at(job.but(rentals=late))
        due = any(at - limits.LEAD[job.provider] <= now for at in (cap_at, runtime_at) if at)
        late = late if due else ()
    if not late:
        return job
    ids = [rental.id for rental in late]
    return job.but(operation=operation.but(closing=(*operation.closing, *ids))).telling(
        "closing_more", now, f"Job {job.id} also closes {', '.join(ids)}.", rentals=list(ids)
    )


def left_to_close(job: Job) -> list[JobRental]:
    operation = job.operation
    return [
        rental
        for rental in job.open_rentals
        if operation
        and rental.id in operation.closing
        and not is_closed(rental.state, rental.can_stop, operation)
    ]


def is_closed(state: str, can_stop: bool, operation: Operation) -> bool:
    return state == "ended" or (state == "stopped" and keeps_disk(can_stop, operation))


def keeps_disk(can_stop: bool, operation: Operation) -> bool:
    return can_stop and not operation.discard


def settle(job: Job, clock: Clock, now: datetime) -> Job:
    """A closing job comes to rest once the provider shows every rental closed."""
    if job.operation and job.operation.cause == "finish":
        job = _widen(job, job.operation, clock, now)
    if job.operation is None or left_to_close(job):
        return job
    finishing = job.operation.cause == "finish"
    trigger: Trigger = "closed_to_finish" if finishing else "limit_reached"
    return move(job, trigger, str(job.reason), clock, now).but(operation=None)


def limit_reason(job: Job, limit: str) -> str:
    if limit == "runtime" and job.max_runtime:
        return f"it reached its runtime of {format_duration(job.max_runtime)}"
    return "it reached its cap"


def restart(subject: Subject, dead_generation: int | None, now: datetime) -> Subject:
    """A new generation, and so a new workflow, for an operation whose workflow has died."""
    if subject.operation is None or subject.generation != dead_generation:
        return subject
    message = f"The workflow for {subject.id} ended early, and was started again."
    return subject.but(generation=subject.generation + 1).telling("restarted", now, message)


def note_try(subject: Subject, error: str | None, now: datetime) -> Subject:
    """Keeps why the last try to close failed, for the alert."""
    operation = subject.operation
    if operation is None or operation.error == error:
        return subject
    subject = subject.but(operation=operation.but(error=error))
    if error is None:
        return subject
    return subject.telling("close_failed", now, f"Closing {subject.id} failed: {error}.")
