"""From the point of no return until the provider shows every rental closed."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar

from leaseguard.budgets.rules import churn, job_advice, limits, stakes
from leaseguard.jobs.rules import timers
from leaseguard.jobs.rules.parking import is_parked
from leaseguard.jobs.rules.saving import restores, snapshots
from leaseguard.jobs.rules.states import Trigger, move
from leaseguard.model import advice
from leaseguard.model.event import Alert
from leaseguard.model.job import FEW_RENTALS, RESTING, Job, JobRental
from leaseguard.model.money import ZERO, format_usd, say_usd
from leaseguard.model.operation import Operation, Warrant
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock, say_span, say_time
from leaseguard.model.values import say_some
from leaseguard.snapshots.rules import archives

S = TypeVar("S", Job, RentalRecord)


def claim(job: Job, clock: Clock, now: datetime, *, is_unread: bool = False) -> Job:
    """The point of no return, if a warrant still holds: it fixes which rentals will be closed."""
    job = timers.arm(job, clock, now)
    operation, allowed = job.operation, timers.warrant(job, clock, now)
    if operation is None or allowed is None:
        return job
    if job.state == "closing" and operation.is_unread and not is_unread:
        return _judge_again(job, operation, clock, now)
    if job.state == "closing":
        return _widen(job, operation, clock, now)

    operation = operation.but(is_unread=is_unread)
    if allowed == "verified":
        # Any other may have begun to run since the last read, and is not in the snapshot.
        rentals = [rental for rental in job.open_rentals if rental.state in ("billing", "idle")]
        trigger: Trigger = "snapshot_verified"
        reason = job.why(operation.cause)
    else:
        plan = limits.plan(job, clock, now)
        operation = operation.but(cause=plan.limit if plan else operation.cause)
        rentals = [rental for rental in job.open_rentals if _may_end_unsaved(job, rental)]
        trigger = "hard_at"
        job = snapshots.drop_attempt(job, "the limit came first", now)
        reason = job.why(operation.cause) + _what_is_lost(job)
    due = {
        each.id
        for each in limits.ended_by(job, operation.cause, now, is_saved=allowed == "verified")
    }
    rentals = [rental for rental in rentals if rental.id in due]
    ids, stake = [rental.id for rental in rentals], stakes.of_job(job, rentals, "close")
    job = start(job, operation, allowed, ids, now)
    return move(job, trigger, reason, clock, now, stake=stake, rentals=list(ids), warrant=allowed)


def _judge_again(job: Job, operation: Operation, clock: Clock, now: datetime) -> Job:
    """An outage that hid its rentals has also kept them from being closed. Now they can be seen."""
    plan = limits.plan(job, clock, now)
    is_due = plan is not None and (plan.acts_at or now) <= now + timers.RAISED_BY
    if is_due or not job.billing or any(rental.closed_at for rental in job.billing):
        return job.but(operation=operation.but(is_unread=False))

    reason = "the provider can be read again, and shows that it has not reached its limit"
    return move(job.but(operation=None), "others_run_on", reason, clock, now)


def start(job: Job, operation: Operation, allowed: Warrant, ids: list[str], now: datetime) -> Job:
    claimed = operation.but(due_at=now, warrant=allowed, closing=tuple(ids), closing_since=now)
    if job.billing and job.resume is None:
        job = note_last_run(job, job.billing)
    return snapshots.drop_attempt(job, "its rentals were closed first", now).but(operation=claimed)


def note_last_run(job: Job, rentals: Iterable[JobRental]) -> Job:
    """Pods that the guard stopped earlier, and that have not run since, are still to be resumed."""
    earlier = (pod for pod in job.stopped_pods if pod.ended_by == "guard")
    return job.but(last_running=tuple(dict.fromkeys(each.id for each in (*earlier, *rentals))))


def _may_end_unsaved(job: Job, rental: JobRental) -> bool:
    """Without `limit_wins`, not even a rental that no read has shown is erased."""
    return rental.can_stop or (job.limit_wins and not limits.is_collecting(job))


def _what_is_lost(job: Job) -> str:
    if (method := job.snapshot_method) is None:
        return ""
    what, saved_at = ", ".join(method.paths) or "its state", archives.saved_at(job)
    since = f" since {say_time(saved_at)}" if saved_at else ""
    why = job.snapshot_failure.error if job.snapshot_failure else "the snapshot was not ready"
    return f", and what it wrote to {what}{since} was not saved ({why})"


def _widen(job: Job, operation: Operation, clock: Clock, now: datetime) -> Job:
    """A rental that joins while others will not close must not run without a limit."""
    late = tuple(rental for rental in job.open_rentals if rental.id not in operation.closing)
    if operation.cause != "finish":
        late = tuple(rental for rental in late if rental.state == "billing")
        soon, cap_at = now + job.traits.close_lead, limits.cap_reached_at(job, clock, now)
        if cap_at is None or cap_at > soon:
            ends = {each.id: limits.runtime_reached_at(job.but(rentals=(each,))) for each in late}
            late = tuple(each for each in late if (at := ends[each.id]) and at <= soon)
        late = late if limits.is_hard(job) else ()
    if not late:
        return job
    ids = [rental.id for rental in late]
    stake = stakes.of_job(job, late, "discard" if operation.discard else "close")
    return job.but(operation=operation.but(closing=(*operation.closing, *ids))).telling(
        "closing_more",
        now,
        f"Job {job.id} also ends {', '.join(ids)}. {stake.say(now)}",
        rentals=list(ids),
    )


def spare_new_runs(job: Job, before: Job) -> Job:
    """A pod that was stopped and started again has been closed. No snapshot covers its new run."""
    operation = job.operation
    if (
        operation is None
        or operation.warrant != "verified"
        or not job.traits.restarts_under_same_id
    ):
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
    job = snapshots.drop_attempt(job, "its rentals ended first", now)
    closed = [rental for rental in job.rentals if rental.id in operation.closing]
    ran = (each for each in closed if each.started is not None and each.id in job.last_running)
    stake = stakes.of_job(job, ran, "past")
    evidence: dict[str, Any] = {}
    if operation.warrant == "verified":
        job, reason = _close_over_snapshot(job, operation, reason)
        evidence["snapshot"] = job.closed_over
    elif job.resume is None and job.state not in RESTING:
        job = job.but(closed_over=None)
    if refund := sum((rental.refund_usd or ZERO for rental in closed), ZERO):
        evidence["refund_usd"] = format_usd(refund)
        reason += f"; {say_usd(refund)} was refunded"
    trigger, failed = _way_to_rest(job, operation), job.resume is not None
    if operation.cause in ("cap", "runtime"):
        layer = "ticker" if operation.closing_since else unseen_layer(job)
        job = job.but(stopped_by=f"{layer} ({operation.cause})")
        remedies = job_advice.after_limit(job, operation.cause, clock, now)
        if trigger == "others_run_on":
            remedies = [advice.offer("To see what still runs", advice.why(job))]
        is_told = churn.is_looping(job, now) and job.relaunches and job.relaunches.count > 1
        evidence |= {"alert": "none" if is_told else "normal", "remedies": remedies}
    if failed:
        job = _tell_failed_resume(job, closed, clock, now)
    job = job.but(operation=None, resume=None, collection=None)
    if trigger != "others_run_on":
        job = restores.await_all(job)
    return move(job, trigger, reason, clock, now, stake=None if failed else stake, **evidence)


def come_back(
    job: Job, trigger: Trigger, reason: str, was_lost: bool, clock: Clock, now: datetime
) -> Job:
    """After a loss that people have heard of, they also hear what it runs on."""
    alert: Alert = "none"
    remedies: list[Remedy] = []
    has_run = any(rental.earlier_seconds for rental in job.rentals)
    if was_lost and has_run and (saved_at := archives.saved_at(job)):
        reason += f"; its snapshot is {say_span(now - saved_at)} old"  # Its restore alerts.
    elif was_lost:
        alert, remedies = "normal", [advice.offer("To see how it was lost", advice.why(job))]
        if any(rental.earlier_seconds and rental.has_disk for rental in job.billing):
            reason += ", on the volume disk that it had; there is no snapshot of the rest"
        elif has_run:
            volume = " but for its network volume" * any(r.has_volume for r in job.billing)
            reason += f"; there is no snapshot, so it has started empty{volume}"
    job = job.but(snapshot_failure=None)  # That was about an earlier run.
    return move(job, trigger, reason, clock, now, alert=alert, remedies=remedies)


def _way_to_rest(job: Job, operation: Operation) -> Trigger:
    back: dict[str, Trigger] = {"lost": "rentals_ended", "budget_exceeded": "limit_reached"}
    if operation.cause == "finish":
        return "closed_to_finish"
    if operation.cause in ("cap", "runtime"):
        is_partial = operation.cause == "runtime" and job.billing and job.state == "closing"
        return "others_run_on" if is_partial else "limit_reached"
    came_from = job.resume or (job.collection if operation.cause == "collect" else None)
    return back.get(came_from.back_to, "paused") if came_from else "paused"


def _close_over_snapshot(job: Job, operation: Operation, reason: str) -> tuple[Job, str]:
    # Stopping resets a pod's container disk, so its next boot needs the whole snapshot.
    agents = {
        k: a.but(has_run=False) for k, a in job.agents.items() if a.rental in operation.closing
    }
    rentals = (r.but(came_used=False) if r.id in operation.closing else r for r in job.rentals)
    job = job.but(rentals=tuple(rentals))
    snapshot, saved = job.snapshots[-1], archives.sources(job)
    point = archives.oldest(saved.values())
    reason += f", and its state is in snapshot {snapshot.id}"
    older = [member for member, each in saved.items() if each.snapshot.id != snapshot.id]
    if point and len(older) == len(saved):
        reason += f", though a resume restores the last good one, {point.id}, unless it names that"
    elif point and older:
        reason += f", though member {say_some(older)} is restored from as far back as {point.id}"
    return job.but(closed_over=snapshot.id, agents=job.agents | agents), reason


def _tell_failed_resume(job: Job, closed: list[JobRental], clock: Clock, now: datetime) -> Job:
    """Told only now, since no remedy works until what it started is closed."""
    again = advice.collect(job) if job.collection else job_advice.go_on(job, clock, now)
    look = advice.offer("To see what happened", advice.why(job))
    intact = " Its snapshots are intact." if job.snapshots else ""
    if job.rollback:
        intact += f" It still goes back to {job.rollback.snapshot}, unless a resume names another."
    fate = stakes.of_job(job, closed, "past").fate
    return job.telling(
        "resume_failed",
        now,
        f"Job {job.id} is at rest again, since {job.reason}. {fate}".strip() + intact,
        alert="normal",
        remedies=[again.but(purpose="Once the cause is mended") if again.steps else again, look],
    )


def unseen_layer(job: Job) -> str:
    """What ended a job at its limit, if the guard did not: its escrow, its agent, or a person."""
    return "deadline" if job.traits.deadline_by == "escrow" or job.agents else "unknown"


def restart(subject: S, dead_generation: int | None, now: datetime) -> S:
    """A new generation, and so a new workflow, for an operation whose workflow has died."""
    if subject.operation is None or subject.generation != dead_generation or is_parked(subject):
        return subject
    message = f"The workflow for {subject.id} ended early, and was started again."
    return subject.but(generation=subject.generation + 1).telling("restarted", now, message)


def note_try(subject: S, error: str, now: datetime, *, key_refused: bool = False) -> S:
    """Keeps why the last try to close failed, for the alert."""
    operation = subject.operation
    if operation is None or operation.error == error:
        return subject
    subject = subject.but(operation=operation.but(error=error, key_refused=key_refused))
    return subject.telling("close_failed", now, f"Closing {subject.id} failed: {error}.")


def note_accepted(job: Job, accepted: Mapping[str, Decimal]) -> Job:
    """Keeps when the provider took each close. That proves nothing, but it dates the end."""
    lines = (r.but(closed_at=accepted[r.id]) if r.id in accepted else r for r in job.rentals)
    return job.but(rentals=tuple(lines))


def is_wide(job: Job) -> bool:
    """Whether reading each rental that it closes would halve the pace of its closes."""
    return job.operation is not None and len(job.operation.closing) > FEW_RENTALS
