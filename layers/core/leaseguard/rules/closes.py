"""From the point of no return until the provider shows every rental closed."""

from datetime import datetime
from typing import Any, TypeVar

from leaseguard.model.job import Job, JobRental
from leaseguard.model.money import ZERO, format_usd, say_usd
from leaseguard.model.operation import LIMITS, Operation, Warrant
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock, say_time
from leaseguard.rules import limits, snapshots, timers
from leaseguard.rules.job_states import Trigger, move

S = TypeVar("S", Job, RentalRecord)


def claim(job: Job, clock: Clock, now: datetime) -> Job:
    """The point of no return, if a warrant still holds: it fixes which rentals will be closed."""
    job = timers.arm(job, clock, now)
    operation, allowed = job.operation, timers.warrant(job, clock, now)
    if operation is None or allowed is None:
        return job
    if job.state == "closing":
        return _widen(job, operation, clock, now)
    if allowed == "verified":
        # Any other may have begun to run since the last read, and is not in the snapshot.
        ids = [rental.id for rental in job.open_rentals if rental.state in ("billing", "idle")]
        trigger: Trigger = "snapshot_verified"
        reason = job.why(operation.cause)
    else:
        plan = limits.plan(job, clock, now)
        operation = operation.but(cause=plan.limit if plan else operation.cause)
        ids, trigger = [rental.id for rental in job.open_rentals], "hard_at"
        reason = job.why(operation.cause) + _what_is_lost(job)
    job = start(job, operation, allowed, ids, now)
    return move(job, trigger, reason, clock, now, rentals=list(ids), warrant=allowed)


def start(job: Job, operation: Operation, allowed: Warrant, ids: list[str], now: datetime) -> Job:
    claimed = operation.but(due_at=now, warrant=allowed, closing=tuple(ids), closing_since=now)
    if job.billing and job.resume is None:
        job = job.but(last_running=tuple(rental.id for rental in job.billing))
    return snapshots.drop_attempt(job).but(operation=claimed)


def _what_is_lost(job: Job) -> str:
    if (method := job.snapshot_method) is None:
        return ""
    what = ", ".join(method.paths) or "its state"
    since = f" since {say_time(job.snapshots[-1].created_at)}" if job.snapshots else ""
    why = job.snapshot_failure.error if job.snapshot_failure else "the snapshot was not ready"
    return f", and what it wrote to {what}{since} was not saved ({why})"


def _widen(job: Job, operation: Operation, clock: Clock, now: datetime) -> Job:
    """A rental that joins while others will not close must not run without a limit."""
    late = tuple(rental for rental in job.open_rentals if rental.id not in operation.closing)
    if operation.cause != "finish":
        late = tuple(rental for rental in late if rental.state == "billing")
        reached = (
            limits.cap_reached_at(job, clock, now),
            limits.runtime_reached_at(job.but(rentals=late)),
        )
        due = any(at - limits.LEAD[job.provider] <= now for at in reached if at)
        late = late if due and limits.is_hard(job) else ()
    if not late:
        return job
    ids = [rental.id for rental in late]
    return job.but(operation=operation.but(closing=(*operation.closing, *ids))).telling(
        "closing_more", now, f"Job {job.id} also closes {', '.join(ids)}.", rentals=list(ids)
    )


def spare_new_runs(job: Job, before: Job) -> Job:
    """A pod that was stopped and started again has been closed. No snapshot covers its new run."""
    operation = job.operation
    if operation is None or operation.warrant != "verified" or job.provider != "runpod":
        return job
    saved = {rental.id: rental.started for rental in before.rentals}
    anew = {r.id for r in job.billing if r.started != saved.get(r.id, r.started)}
    return job.but(
        operation=operation.but(closing=tuple(i for i in operation.closing if i not in anew))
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
    return come_to_rest(job, job.operation, str(job.reason), clock, now)


def come_to_rest(job: Job, operation: Operation, reason: str, clock: Clock, now: datetime) -> Job:
    trigger: Trigger = "paused"
    if operation.cause == "finish":
        trigger = "closed_to_finish"
    elif operation.cause in LIMITS:
        trigger = "limit_reached"
        layer = "ticker" if operation.closing_since else unseen_layer(job)
        job = job.but(stopped_by=f"{layer} ({operation.cause})")
    elif job.resume:
        back: dict[str, Trigger] = {"lost": "rentals_ended", "budget_exceeded": "limit_reached"}
        trigger = back.get(job.resume.back_to, "paused")
    evidence: dict[str, Any] = {}
    if operation.warrant == "verified":
        # Stopping resets a pod's container disk, so its next boot needs the whole snapshot.
        saved = job.snapshots[-1].rentals
        agents = {
            id_: a.but(has_run=a.has_run and id_ not in saved) for id_, a in job.agents.items()
        }
        job = job.but(saved_whole=True, agents=agents)
        evidence["snapshot"] = job.snapshots[-1].id
        reason += f", and its state is in snapshot {job.snapshots[-1].id}"
    closed = [rental for rental in job.rentals if rental.id in operation.closing]
    if refund := sum((rental.refund_usd or ZERO for rental in closed), ZERO):
        evidence["refund_usd"] = format_usd(refund)
        reason += f"; {say_usd(refund)} was refunded"
    job = move(job.but(operation=operation), trigger, reason, clock, now, **evidence)
    return snapshots.drop_attempt(job).but(operation=None, resume=None)


def unseen_layer(job: Job) -> str:
    """What ended a job at its limit, if the guard did not: its escrow, its agent, or a person."""
    return "deadline" if job.provider == "akash" or job.agents else "unknown"


def restart(subject: S, dead_generation: int | None, now: datetime) -> S:
    """A new generation, and so a new workflow, for an operation whose workflow has died."""
    if subject.operation is None or subject.generation != dead_generation:
        return subject
    message = f"The workflow for {subject.id} ended early, and was started again."
    return subject.but(generation=subject.generation + 1).telling("restarted", now, message)


def note_try(subject: S, error: str | None, now: datetime) -> S:
    """Keeps why the last try to close failed, for the alert."""
    operation = subject.operation
    if operation is None or operation.error == error:
        return subject
    subject = subject.but(operation=operation.but(error=error))
    return subject.telling("close_failed", now, f"Closing {subject.id} failed: {error}.")
