"""How a job changes when its rentals do."""

from collections.abc import Sequence
from datetime import datetime

from leaseguard.budgets.rules import churn, limits, meters, overruns, ranges, stakes
from leaseguard.budgets.rules.metering import following, runs
from leaseguard.jobs.rules import closes, resumes
from leaseguard.jobs.rules.moving import next_runs
from leaseguard.jobs.rules.saving import hook_restores, restores, snapshots
from leaseguard.jobs.rules.states import move
from leaseguard.model import advice
from leaseguard.model.activity import CloseCause
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.rental import Meter, RentalRecord
from leaseguard.model.times import MINUTE, SECOND, Clock
from leaseguard.model.words import RESTING
from leaseguard.snapshots.rules import members

# An orchestrator may delete its own pod to retry or to finish, so the alert waits.
BATCH_LOST_AFTER = 5 * MINUTE
_CLOCK_SKEW = 2 * SECOND
_BLOCK_SKEW = 15 * SECOND  # A block bears the time of the votes on the block before it.


def observe(job: Job, records: Sequence[RentalRecord], clock: Clock, now: datetime) -> Job:
    """Returns the job after these changes to its rentals."""
    before = job
    for record in records:
        job = _follow(job, _within_one_run(job, record) if job.policy else record, clock, now)
    if job.state == "closing":
        job = closes.settle(closes.spare_new_runs(job, before, records), clock, now)
    elif job.state == "resuming":
        job = resumes.check(job, clock, now)
    elif job.state in ("admitted", "running", "pausing") and not job.billing:
        # If nothing was billing, a resume starts the pods that were named while stopped.
        last = before.billing or (each for each in job.rentals if each.state == "stopped")
        job = closes.note_last_run(job, last)
        job = _after_last_rental(job, before, clock, now)
    elif job.state in ("running", "pausing"):
        job = _tell_losses(job, before, now)
    elif job.policy and job.state == "lost" and not job.billing:
        job = _end_with_its_run(job, job.rentals[0], clock, now)
    if job.billing and job.state in ("admitted", *RESTING):
        reason = f"{', '.join(rental.id for rental in job.billing[:5])} began billing"
        job = closes.come_back(job, "billing_seen", reason, is_told_lost(job, now), clock, now)
    job = overruns.tell(churn.note(job, before, clock, now), before, clock, now)
    return snapshots.check(job, clock, now)


def is_loss(job: Job) -> bool:
    """Rentals that the owner closed through the guard are no loss."""
    last = [rental for rental in job.rentals if rental.id in job.stops.last_running]
    asked = bool(last) and all(rental.ended_by == "guard" for rental in last)
    return job.state == "lost" and not (asked or job.policy)


def is_told_lost(job: Job, now: datetime) -> bool:
    """Returns whether to report the job as lost."""
    waited = job.kind == "service" or now - job.state_since >= BATCH_LOST_AFTER
    return (waited and is_loss(job)) or (job.state == "paused" and job.starts.is_stranded)


def _within_one_run(job: Job, record: RentalRecord) -> RentalRecord:
    """Shows a policy's job the end of its own run, where the rental has begun another since."""
    own, seen = job.rental(record.id), record.seen
    if not (own and own.started and seen and seen.is_instance and seen.started):
        return record
    if seen.started == own.started or own.may_start:
        return record
    ended = seen.replace(state="ended", started=own.started, meter=Meter(), ended_by=None)
    return record.replace(seen=ended, as_of=seen.started - runs.BRIEF, by_call=False)


def _follow(job: Job, record: RentalRecord, clock: Clock, now: datetime) -> Job:
    old = job.rental(record.id) or JobRental(id=record.id)
    if job.starts.expected and job.rental(record.id) is None:
        job = job.with_starts(expected=None)  # The expected launch has arrived.
    skew = _BLOCK_SKEW if job.traits.can_halt and old.started is None else _CLOCK_SKEW
    if job.starts.attempt_at and _began_since(job.starts.attempt_at - skew, record, clock):
        job = job.with_starts(attempt_at=None)
    if old.state == "billing" and (record.closing or record.closed):
        # Its owner has asked for this end, though the provider may get there first.
        job = next_runs.note_ended(job, [record.id], now)
    job = following.follow(job, record, clock, now)
    if job.terms.snapshot_method is None or (new := job.rental(record.id)) is None:
        return job
    job = restores.follow_rental(members.follow_rental(job, old, new), old, new)
    return hook_restores.follow_rental(job, old, new, now)


def _began_since(at: datetime, record: RentalRecord, clock: Clock) -> bool:
    started = record.seen.started if record.seen else None
    return started is not None and clock.time_at(started) >= at


def _after_last_rental(job: Job, before: Job, clock: Clock, now: datetime) -> Job:
    ran = [r for r in job.rentals if r.started is not None and r.state != "waiting"]
    if job.state == "admitted" and (not ran or any(r.state == "named" for r in job.rentals)):
        return job
    ran = [rental for rental in job.rentals if rental.id in job.stops.last_running] or ran
    last = max(ran, key=lambda rental: rental.since, default=job.rentals[-1])
    if job.policy:
        return _end_with_its_run(job, last, clock, now)
    ended_at, plan = clock.time_at(last.since), limits.plan(before, clock, now)
    pending, agents = job.pending_snapshot, (a for a in job.agents.values() if a.rental == last.id)
    deadlines = [agent.deadline_at for agent in agents]
    # After an outage the meter may be past the limit, though the pod ended long before.
    was_blind = (
        ranges.margin(job, clock, now).width_usd - ranges.margin(before, clock, now).width_usd
    )
    if plan and was_blind <= meters.rate_usd(before) * runs.BRIEF:
        deadlines.append(plan.hard_at)
    if pending and pending.verified_at:
        cause: CloseCause = closes.pause_cause(job)
        why = job.why(cause)
        return closes.come_to_rest(job, cause, pending.rentals, why, clock, now, is_saved=True)
    if job.collection and limits.is_collecting(before):
        cause = "collect"
    elif plan and any(deadline <= ended_at for deadline in deadlines if deadline):
        cause = plan.limit
    else:
        lost = [rental for rental in job.rentals if before.is_billing(rental.id)]
        return _lose(next_runs.after_loss(job, lost, now), last, clock, now)
    return closes.come_to_rest(job, cause, job.stops.last_running, job.why(cause), clock, now)


def _end_with_its_run(job: Job, last: JobRental, clock: Clock, now: datetime) -> Job:
    """Finishes a policy's job, unless its rental may come back with nobody's doing."""
    if last.may_be_outbid:
        return _lose(job, last, clock, now)
    if last.ended_by == "provider":
        job = job.with_event(
            "rental_lost",
            now,
            f"Job {job.id} has lost {last.id}, because {last.reason}. "
            f"{stakes.of_job(job, [last], 'past').fate}",
            alert="urgent",
            remedies=[advice.offer("To see how it ended", advice.why(job))],
            rental=last.id,
        )
    is_released = last.id in job.stops.released
    reason = f"it no longer covers {last.id}" if is_released else f"the run of {last.id} has ended"
    return move(job, "run_ended", reason, clock, now)


def _lose(job: Job, last: JobRental, clock: Clock, now: datetime) -> Job:
    job = snapshots.drop_pending(job, "its rental was lost", now)
    job = job.replace(collection=None).with_stops(unused=None)
    job = restores.await_all(job.with_snapshots(closed_over=None))
    reason = f"{last.id} stopped billing, because {last.reason or 'it was stopped'}"
    if last.id in job.stops.released:
        reason = f"its owner released {last.id}"
    return move(
        job,
        "rentals_ended",
        reason,
        clock,
        now,
        stake=stakes.of_loss(job),
        rental=last.id,
        asked=last.ended_by == "guard",
        recovering=job.next_run is not None,
    )


def _tell_losses(job: Job, before: Job, now: datetime) -> Job:
    """Alerts for each rental that a job has lost while it runs on others."""
    was_billing = {rental.id for rental in before.billing}
    # A batch ends its own rentals as their work is done.
    ends_its_own = job.kind == "batch" and not job.traits.tells_who_ended
    for rental in job.rentals:
        is_loss = rental.ended_by == "provider" or not (rental.ended_by or ends_its_own)
        if rental.id in was_billing and rental.state != "billing" and is_loss:
            stake = stakes.of_job(job, [rental], "past")
            job = job.with_event(
                "rental_lost",
                now,
                f"Job {job.id} has lost {rental.id}, because {rental.reason or 'it was stopped'}. "
                f"It runs on {len(job.billing)} more. {stake.say(now)}",
                alert="normal",
                remedies=[advice.offer("To see whether it needs a replacement", advice.why(job))],
                rental=rental.id,
            )
    return job


def launch_is_missed(job: Job, now: datetime) -> bool:
    if job.state != "admitted":
        return (
            job.state in RESTING
            and job.starts.attempt_at is not None
            and now > (job.starts.launch_by or now)
        )
    queued = any(r.state == "waiting" and not r.holds_deposit for r in job.rentals)
    return _agent_ended_it(job, now) or (not queued and now > (job.starts.launch_by or now))


def miss_launch(job: Job, clock: Clock, now: datetime) -> Job:
    """Gives up on a launch that is overdue.

    Call this only after a good read, since nothing else shows that no rental was launched.
    """
    if not launch_is_missed(job, now):
        return job
    job = job.with_starts(attempt_at=None)
    if job.state in RESTING:
        return job.with_event(
            "attempt_lapsed", now, f"Job {job.id} no longer expects a new rental."
        )
    if _agent_ended_it(job, now):
        reason = "its agent ended its pod before any pass had seen it"
        return closes.come_to_rest(job, "runtime", (), reason, clock, now)
    return move(job, "launch_missed", "no rental began billing in time", clock, now)


def _agent_ended_it(job: Job, now: datetime) -> bool:
    return any(agent.deadline_at and agent.deadline_at <= now for agent in job.agents.values())
