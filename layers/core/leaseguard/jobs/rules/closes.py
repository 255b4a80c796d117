"""A close, from the commit to close until the provider shows every rental closed."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, TypeVar

from leaseguard.budgets.rules import churn, job_advice, limits, ranges, stakes
from leaseguard.jobs.rules import states, timers
from leaseguard.jobs.rules.moving import next_runs, origins
from leaseguard.jobs.rules.parking import is_parked
from leaseguard.jobs.rules.saving import restores, snapshots
from leaseguard.jobs.rules.states import Trigger, move
from leaseguard.model import advice
from leaseguard.model.activity import WORKLESS, CloseCause, Closing
from leaseguard.model.event import Alert
from leaseguard.model.job import FEW_RENTALS, Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.money import ZERO, format_usd, say_usd
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import RentalRecord
from leaseguard.model.stake import Stake
from leaseguard.model.tenant import StoppedBy
from leaseguard.model.times import Clock, say_span, say_time, seconds
from leaseguard.model.values import say_some
from leaseguard.snapshots.rules import archives

S = TypeVar("S", Job, RentalRecord)


def commit_to_close(job: Job, clock: Clock, now: datetime, *, is_unread: bool = False) -> Job:
    """Fixes which rentals will be closed, if a warrant still allows the close."""
    job = timers.arm(job, clock, now)
    if closing := job.closing:
        is_read_again = closing.is_unread and not is_unread
        return (_judge_again if is_read_again else _widen)(job, closing, clock, now)
    allowed = timers.warrant(job, clock, now)
    if job.activity is None or allowed is None:
        return job

    plan = limits.plan(job, clock, now) if allowed == "hard_limit" else None
    cause = plan.limit if plan else pause_cause(job)
    if allowed == "verified":
        # A rental in another state may have started since the last read, and is not saved.
        rentals = [rental for rental in job.open_rentals if rental.state in ("billing", "idle")]
        trigger: Trigger = "snapshot_verified"
        reason = job.why(cause)
    else:
        rentals = [
            rental for rental in job.open_rentals if limits.may_end_unsaved(job, rental, cause)
        ]
        trigger = "hard_at"
        job = snapshots.drop_pending(job, "the limit came first", now)
        reason = job.why(cause) + _what_is_lost(job)

    due = {each.id for each in limits.ended_by(job, cause, now, is_saved=allowed == "verified")}
    rentals = [rental for rental in rentals if rental.id in due]
    ids, stake = tuple(rental.id for rental in rentals), stakes.of_job(job, rentals, "close")
    closing = Closing(cause=cause, due_at=now, warrant=allowed, rentals=ids, is_unread=is_unread)
    evidence = {"rentals": list(ids), "warrant": allowed}
    return start(job, trigger, closing, reason, clock, now, stake=stake, **evidence)


def pause_cause(job: Job) -> CloseCause:
    """Returns the limit for which the job is being paused, or else "pause"."""
    cause = job.saving.cause if job.saving else "pause"
    return "pause" if cause in ("snapshot", "rescue", "routine") else cause


def _judge_again(job: Job, closing: Closing, clock: Clock, now: datetime) -> Job:
    """Judges again a close that was committed during an outage, now that a read has succeeded.

    The outage also kept the rentals from being closed, so the job may still run on.
    """
    plan = limits.plan(job, clock, now)
    is_due = plan is not None and (plan.acts_at or now) <= now + timers.LEAST_RAISE
    if is_due or not job.billing or any(rental.closed_at for rental in job.billing):
        return states.update(job, closing.replace(is_unread=False))

    reason = "the provider can be read again, and shows that it has not reached its limit"
    return move(job, "others_run_on", reason, clock, now)


def start(
    job: Job,
    trigger: Trigger,
    closing: Closing,
    reason: str,
    clock: Clock,
    now: datetime,
    **details: Any,
) -> Job:
    if job.billing and job.resume is None:
        job = note_last_run(job, job.billing)
    job = snapshots.drop_pending(job, "its rentals were closed first", now)
    return move(job, trigger, reason, clock, now, activity=closing, **details)


def note_last_run(job: Job, rentals: Iterable[JobRental]) -> Job:
    """Notes the rentals to resume: these, and the pods that the guard stopped earlier."""
    earlier = (pod for pod in job.stopped_pods if pod.ended_by == "guard")
    return job.with_stops(
        last_running=tuple(dict.fromkeys(each.id for each in (*earlier, *rentals)))
    )


def _what_is_lost(job: Job) -> str:
    if (method := job.terms.snapshot_method) is None:
        return ""
    what, saved_at = ", ".join(method.paths) or "its state", archives.saved_at(job)
    since = f" since {say_time(saved_at)}" if saved_at else ""
    why = job.snapshots.failure.error if job.snapshots.failure else "the snapshot was not ready"
    return f", and what it wrote to {what}{since} was not saved ({why})"


def _widen(job: Job, closing: Closing, clock: Clock, now: datetime) -> Job:
    """Adds late rentals to the close, so that none runs without a limit while a close is stuck."""
    late = tuple(rental for rental in job.open_rentals if rental.id not in closing.rentals)
    if closing.cause != "finish":
        late = tuple(rental for rental in late if rental.state == "billing")
        soon, cap_at = now + job.traits.close_lead, limits.cap_reached_at(job, clock, now)
        if cap_at is None or cap_at > soon:
            ends = {
                each.id: limits.runtime_reached_at(job.replace(rentals=(each,))) for each in late
            }
            late = tuple(each for each in late if (at := ends[each.id]) and at <= soon)
        late = late if limits.is_hard(job) else ()
    if not late:
        return job
    ids = [rental.id for rental in late]
    stake = stakes.of_job(job, late, "discard" if closing.discard else "close")
    wider = closing.replace(rentals=(*closing.rentals, *ids), is_widened=True)
    return states.update(job, wider).with_event(
        "closing_more",
        now,
        f"Job {job.id} also ends {', '.join(ids)}. {stake.say(now)}",
        rentals=list(ids),
    )


def spare_new_runs(job: Job, before: Job, records: Iterable[RentalRecord]) -> Job:
    """Takes restarted pods out of the close, since no snapshot covers their new runs."""
    closing = job.closing
    if closing is None or closing.warrant != "verified" or not job.traits.restarts_under_same_id:
        return job
    saved = {rental.id: rental.started for rental in before.rentals}
    anew = {r.id for r in job.billing if r.started != saved.get(r.id, r.started)}
    anew |= {record.id for record in records if _has_outlived_its_stop(job, record)}
    left = tuple(rental_id for rental_id in closing.rentals if rental_id not in anew)
    rentals = (r.replace(closed_at=None) if r.id in anew else r for r in job.rentals)
    return states.update(job.replace(rentals=tuple(rentals)), closing.replace(rentals=left))


def _has_outlived_its_stop(job: Job, record: RentalRecord) -> bool:
    """Where runs have no date, only this shows a new one whose stop no read saw."""
    own = job.rental(record.id)
    if not (record.is_undated and own and own.closed_at) or record.doubt:
        return False
    is_read_since = record.as_of > own.closed_at + seconds(job.traits.shows_after)
    return is_read_since and own.state == "billing" and not own.is_stopping


def left_to_close(job: Job) -> list[JobRental]:
    if (closing := job.closing) is None:
        return []
    own = (rental for rental in job.open_rentals if rental.id in closing.rentals)
    # Only a stop cancels a start that the provider has queued.
    return [r for r in own if r.is_queued or not closing.is_done_with(r.state, r.can_stop)]


def settle(job: Job, clock: Clock, now: datetime) -> Job:
    """Brings a closing job to rest once the provider shows every rental closed."""
    if job.closing and job.closing.cause == "finish":
        job = _widen(job, job.closing, clock, now)
    if (closing := job.closing) is None or left_to_close(job):
        return job
    is_saved, reason = closing.warrant == "verified" and not closing.is_widened, str(job.reason)
    return come_to_rest(job, closing.cause, closing.rentals, reason, clock, now, is_saved=is_saved)


def come_to_rest(
    job: Job,
    cause: CloseCause,
    ids: Collection[str],
    reason: str,
    clock: Clock,
    now: datetime,
    *,
    is_saved: bool = False,
) -> Job:
    """Moves the job on after the rentals `ids` have ended, by the guard's close or otherwise."""
    job = snapshots.drop_pending(job, "its rentals ended first", now)
    closed = [rental for rental in job.rentals if rental.id in ids]
    ran = (
        each for each in closed if each.started is not None and each.id in job.stops.last_running
    )
    stake = stakes.of_job(job, ran, "past")

    evidence: dict[str, Any] = {}
    if is_saved:
        job, reason = _close_over_snapshot(job, ids, reason)
        evidence["snapshot"] = job.snapshots.closed_over
    elif job.resume is None:
        job = job.with_snapshots(closed_over=None)
    if refund := sum((rental.refund_usd or ZERO for rental in closed), ZERO):
        evidence["refund_usd"] = format_usd(refund)
        reason += f"; {say_usd(refund)} was refunded"

    trigger, failed = _way_to_rest(job, cause), job.resume is not None
    job = job.with_stops(unused=None, crashed_out=cause == "crashes")
    if cause in ("cap", "runtime", "crashes"):
        job = job.with_stops(stopped_by=StoppedBy(layer=_layer(job), limit=cause))
    if job.policy and cause != "finish":
        return _end_by_policy(job, cause, reason, stake, clock, now)
    if cause == "unused":
        evidence |= {"alert": "normal", "remedies": [job_advice.go_on(job, clock, now)]}
    if cause in ("cap", "runtime", "crashes"):
        remedies = job_advice.after_limit(job, cause, clock, now)
        if trigger == "others_run_on":
            remedies = [advice.offer("To see what still runs", advice.why(job))]
        is_told = churn.is_told(job, now)
        evidence |= {"alert": "none" if is_told else "normal", "remedies": remedies}
    # Somebody may start a finished pod by hand, to fetch its output.
    job = keep_exits(job, ids if cause == "exit" else (), keeps=True)
    if cause == "exit" and trigger == "others_run_on":
        reason = f"only the command in {say_some(list(ids))} has exited"
    if failed:
        job, reason = _undo_resume(job, closed, reason, clock, now)

    job = job.replace(collection=None)
    if trigger != "others_run_on":
        job = restores.await_all(job)
    return move(job, trigger, reason, clock, now, stake=None if failed else stake, **evidence)


def keep_exits(job: Job, rentals: Collection[str], *, keeps: bool) -> Job:
    """Sets whether the commands that have succeeded there stay done in the rentals' next run."""
    done = {
        key: agent.replace(work=agent.work.replace(outlasts_run=keeps))
        for key, agent in job.agents.items()
        if agent.rental in rentals and agent.work.exited_at
    }
    return job.replace(agents=job.agents | done)


def _end_by_policy(
    job: Job, cause: CloseCause, reason: str, stake: Stake, clock: Clock, now: datetime
) -> Job:
    again = f"To go on, start it at {job.traits.title}. Its limits then begin afresh."
    remedies = [advice.offer(again)] * bool(job.stopped_pods)
    # A pod that has begun a new run has ended only for this job.
    fate = "" if job.rentals[0].can_stop and not job.stopped_pods else f" {stake.fate}"
    job = job.with_event(
        "ended_by_policy",
        now,
        f"Policy {job.policy and job.policy.terms.name} has ended job {job.id}: {reason}. "
        f"It had spent {ranges.say(job, clock, now)}.{fate}",
        alert="normal",
        remedies=[*remedies, advice.offer("To see its history", advice.why(job))],
        cause=cause,
    )
    return move(job, "run_ended", reason, clock, now)


def come_back(
    job: Job, trigger: Trigger, reason: str, was_lost: bool, clock: Clock, now: datetime
) -> Job:
    """Moves the job to running. People who were told of its loss are told what state it has."""
    alert: Alert = "none"
    remedies: list[Remedy] = []
    has_run = any(rental.earlier_seconds for rental in job.rentals)
    if trigger == "restored" and (job.next_run or job.origin):
        job = next_runs.succeed(job, now)
    elif (
        was_lost
        and has_run
        and not job.traits.stop_keeps_all
        and (saved_at := archives.saved_at(job))
    ):
        # The restore raises its own alert.
        reason += f"; its snapshot is {say_span(now - saved_at)} old"
    elif was_lost:
        alert, remedies = "normal", [advice.offer("To see how it was lost", advice.why(job))]
        if any(rental.earlier_seconds and rental.stop_keeps_all for rental in job.billing):
            reason += ", with all the files that it had"
        elif any(rental.earlier_seconds and rental.has_disk for rental in job.billing):
            reason += ", on the volume disk that it had; there is no snapshot of the rest"
        elif has_run:
            volume = " but for its network volume" * any(r.has_volume for r in job.billing)
            reason += f"; there is no snapshot, so it has started empty{volume}"
    # The failure and the crashes were about an earlier run.
    job = job.with_snapshots(failure=None).with_stops(crashed_out=False)
    return move(job, trigger, reason, clock, now, alert=alert, remedies=remedies)


def _way_to_rest(job: Job, cause: CloseCause) -> Trigger:
    back: dict[str, Trigger] = {"lost": "rentals_ended", "budget_exceeded": "limit_reached"}
    if cause == "finish":
        return "closed_to_finish"
    if cause in ("runtime", "crashes", *WORKLESS) and job.billing and job.state == "closing":
        return "others_run_on"
    if cause in ("cap", "runtime", "crashes"):
        return "limit_reached"
    came_from = job.resume or (job.collection if cause == "collect" else None)
    return back.get(came_from.back_to, "paused") if came_from else "paused"


def _close_over_snapshot(job: Job, ids: Collection[str], reason: str) -> tuple[Job, str]:
    rentals = (r.replace(came_used=False) if r.id in ids else r for r in job.rentals)
    job = job.replace(rentals=tuple(rentals))
    snapshot, saved = job.snapshots.kept[-1], archives.sources(job)
    point = archives.oldest(saved.values())
    reason += f", and its state is in snapshot {snapshot.id}"
    older = [member for member, each in saved.items() if each.snapshot.id != snapshot.id]
    # A stop may reset a part of the disk, and the next boot then needs the whole snapshot.
    reset = [a for a in job.agents.values() if older or not job.traits.stop_keeps_all]
    agents = {agent.key: agent.replace(has_run=False) for agent in reset if agent.rental in ids}
    if point and len(older) == len(saved):
        reason += f", though a resume restores the last good one, {point.id}, unless it names that"
    elif point and older:
        reason += f", though member {say_some(older)} is restored from as far back as {point.id}"
    return job.with_snapshots(closed_over=snapshot.id).replace(agents=job.agents | agents), reason


def _undo_resume(
    job: Job, closed: list[JobRental], reason: str, clock: Clock, now: datetime
) -> tuple[Job, str]:
    """Returns the job as it was before the resume, and why it is at rest."""
    account, resume, run = job.account, job.resume, job.next_run
    # A rental that came too late for the close would be under no limit if the job left it.
    job = origins.arrive(job) if job.billing else origins.turn_back(job)
    if run is None or resume is None:
        return _tell_failed_resume(job, closed, clock, now), reason
    # The owner's backend may have paid for rentals that no read has shown.
    has_billed = resume.way == "owner" or resume.has_billed
    job = next_runs.note_failure(
        job, account, resume.error or "", clock, now, has_billed=has_billed
    )
    return job, reason if job.next_run else str(job.reason)


def _tell_failed_resume(job: Job, closed: list[JobRental], clock: Clock, now: datetime) -> Job:
    """Reports a failed resume.

    No remedy works until the resume's rentals are closed, so the report waits until then.
    """
    again = advice.collect(job) if job.collection else job_advice.go_on(job, clock, now)
    look = advice.offer("To see what happened", advice.why(job))
    intact = " Its snapshots are intact." if job.snapshots.kept else ""
    if rollback := job.snapshots.rollback:
        intact += f" It still goes back to {rollback.snapshot}, unless a resume names another."
    fate = stakes.of_job(job, closed, "past").fate
    is_stuck = job.stopped_pods and not (job.collection or job.has_expired_pod)
    can_leave = bool(is_stuck and job.has_launch() and archives.saved_at(job))
    return job.with_event(
        "resume_failed",
        now,
        f"Job {job.id} is at rest again, since {job.reason}. {fate}".strip() + intact,
        alert="normal",
        remedies=[
            again.replace(purpose="Once the cause is fixed") if again.steps else again,
            *[job_advice.on_new_rentals(job, "If its host has no room for it")] * can_leave,
            look,
        ],
    )


def _layer(job: Job) -> Literal["ticker", "deadline", "unknown"]:
    """Returns what ended the job at its limit: the guard, the escrow or agent, or a person."""
    if job.closing:
        return "ticker"
    return "deadline" if job.traits.deadline_by == "escrow" or job.agents else "unknown"


def restart(subject: S, dead_generation: int | None, now: datetime) -> S:
    """Gives an activity whose workflow has died a new generation, and so a new workflow."""
    if subject.activity is None or subject.generation != dead_generation or is_parked(subject):
        return subject
    message = f"The workflow for {subject.id} ended early, and was started again."
    return states.begin(subject, subject.activity).with_event("restarted", now, message)


def note_try(subject: S, error: str, now: datetime, *, key_refused: bool = False) -> S:
    """Notes why the last try to close failed, for the alert."""
    closing = subject.closing
    if closing is None or closing.error == error:
        return subject
    subject = states.update(subject, closing.replace(error=error, key_refused=key_refused))
    return subject.with_event("close_failed", now, f"Closing {subject.id} failed: {error}.")


def note_accepted(job: Job, accepted: Mapping[str, Decimal], clock: Clock, now: datetime) -> Job:
    """Notes when the provider accepted each close, which dates the end but does not prove it."""
    own = [each for each in job.rentals if each.id in accepted]
    news = {each.id for each in own if not (each.closed_at and each.is_stopping)}
    rentals = (
        r.replace(closed_at=accepted[r.id], is_queued=False) if r.id in news else r
        for r in job.rentals
    )
    # Such a rental has been started again since the last stop, too quickly for a read to show it.
    again = [r for r in job.billing if r.id in news and r.closed_at and job.traits.starts_by_itself]
    job = churn.note_restarts(job, len(again), clock, now).replace(rentals=tuple(rentals))
    return settle(job, clock, now)  # No read shows that a queued start is cancelled.


def is_wide(job: Job) -> bool:
    """Returns whether the close is so large that reading each rental would halve its pace."""
    return job.closing is not None and len(job.closing.rentals) > FEW_RENTALS
