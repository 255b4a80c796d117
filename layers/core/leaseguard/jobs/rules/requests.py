"""What the owner's calls do to a job, and when the calls are refused."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from leaseguard.budgets.rules import churn, job_advice, limits, stakes
from leaseguard.jobs.rules import closes, resumes, states
from leaseguard.jobs.rules.moving import next_runs, origins
from leaseguard.jobs.rules.saving import restores, snapshots
from leaseguard.jobs.rules.states import move
from leaseguard.model import advice
from leaseguard.model.activity import Closing, Saving
from leaseguard.model.errors import Refused
from leaseguard.model.job import Job
from leaseguard.model.job_parts import Finishing
from leaseguard.model.job_rental import JobRental
from leaseguard.model.job_requests import Finish
from leaseguard.model.provider import Account
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock
from leaseguard.model.values import say_some
from leaseguard.model.words import RESTING
from leaseguard.snapshots.rules import members
from leaseguard.workloads.rules import failures


def attempt(job: Job, account: Account, clock: Clock, now: datetime) -> Job:
    check_open(job)
    check_not_a_policys(job, "attempts")
    limits.check_room(job, clock, now)
    if job.next_run and job.state in RESTING:
        job = next_runs.call_off(job, "its owner deploys it", now)
    elif job.next_run and not resumes.awaits_deploy(job):
        raise Refused(f"the guard is starting job {job.id} on a new rental itself; deploy none")
    if own := [each.id for each in job.billing if each.id in job.starts.recovered_on]:
        raise Refused(
            f"the guard has recovered job {job.id}, and it runs in {say_some(own)}; deploy none. "
            f"To run another beside that, first run `{advice.bind(job.id, own[0]).command}`"
        )
    check_crashes(job, now)
    # This attempt replaces any launch that has not come up. One that comes late counts as extra.
    rentals = tuple(r if r.started is not None else r.replace(wanted=False) for r in job.rentals)
    job = churn.note_attempt(job, clock, now).replace(rentals=rentals)
    job = closes.keep_exits(job, [each.id for each in job.stopped_pods], keeps=False)
    job = job.with_starts(
        attempts=job.starts.attempts + 1, attempt_at=now, launch_by=now + account.orphan_after
    )
    return job.with_event("attempt", now, f"Job {job.id} begins attempt {job.starts.attempts}.")


def check_crashes(job: Job, now: datetime) -> None:
    streak = len(failures.streak(job.stops.failures, now))
    if job.stops.crashed_out or streak >= (job.terms.max_crashes or math.inf):
        raise Refused(
            f"job {job.id} may not be tried again, since {job.why('crashes')}; once the cause is "
            f"fixed, run `{job_advice.allow_crashes(job).command}`, which starts the count again"
        )


def finish(job: Job, asked: Finish, clock: Clock, now: datetime, *, can_write: bool = True) -> Job:
    current = job.closing
    finishing = current is not None and current.cause == "finish"
    call = job.stops.finishing
    if job.state == "finished" and call and asked.discard > call.discard:
        return job.with_stops(finishing=call.replace(discard=True))  # A pod may yet be seen.
    if job.state == "finished" or (current and finishing and current.discard >= asked.discard):
        return job
    stake = stakes.of_job(job, job.open_rentals, "discard" if asked.discard else "close")
    if not asked.discard and (unsaved := stakes.unsaved(job)):
        lost = stakes.of_job(job, unsaved, "close")
        first = "pause the job first, or " if job.terms.snapshot_method else ""
        first = "wait until it runs, and pause it, or " if first and job.resume else first
        raise Refused(
            f"discard: finishing loses unsaved state. {lost.say(now)} "
            f'To go on, {first}send {{"discard": true}}'
        )
    # A verified close stays verified, so that the workload stays frozen until its rental ends.
    saved = current is not None and current.warrant == "verified" and not asked.discard
    closing = Closing(
        cause="finish",
        due_at=now,
        warrant="verified" if saved else "discard",
        rentals=tuple(rental.id for rental in job.open_rentals),
        discard=asked.discard,
    )
    reason = f"its owner finished it{f' as {asked.outcome}' if asked.outcome else ''}"

    # The guard's own launch may still be on its way, and the finish covers that rental too.
    sent_at = job.resume.sent_at if job.resume else None
    launch_by = sent_at + resumes.TIME_TO_APPEAR if sent_at else None
    if finishing:
        launch_by = job.starts.launch_by
    job = origins.arrive(job.replace(collection=None).with_starts(next_run=None))
    job = job.with_starts(launch_by=launch_by)
    if job.traits.starts_by_itself and can_write:  # Its owner may have queued a start, too.
        queued = (each.replace(is_queued=each.state == "stopped") for each in job.rentals)
        job = job.replace(rentals=tuple(queued))
    job = job.with_stops(finishing=(call or Finishing(at=now)).replace(discard=asked.discard))
    if job.state == "closing":
        job = job.replace(reason=reason).with_event(
            "closing", now, f"Job {job.id} will finish once closed.", discard=asked.discard
        )
    evidence = {"discard": asked.discard, "outcome": asked.outcome}
    job = closes.start(job, "finish", closing, reason, clock, now, stake=stake, **evidence)
    return closes.settle(job, clock, now)


def check_none_left_running(job: Job, records: Iterable[RentalRecord]) -> None:
    """Refuses a discard that would not reach a rental which an earlier finish let go."""
    for record in records:
        if record.seen and record.seen.state == "billing" and not (record.job or record.activity):
            close = advice.run("close", f"{record.account}/{record.id}", "--discard").command
            raise Refused(f"{record} was left running, and has left job {job.id}; run `{close}`")


def may_have_filled(job: Job) -> list[JobRental]:
    """Returns the rentals that may have started since the last read, and would lose state."""
    may_have_disk = not job.traits.can_stop  # Where rentals can stop, a close keeps the disk.
    unsure = (
        rental.replace(state="billing", has_disk=rental.has_disk if rental.kind else may_have_disk)
        for rental in job.open_rentals
        if rental.state != "billing" and not rental.can_stop
    )
    return stakes.unsaved(job.replace(rentals=tuple(unsure)))


def save_state(
    job: Job,
    cause: Literal["pause", "snapshot"],
    accept: bool,
    account: Account,
    clock: Clock,
    now: datetime,
) -> Job:
    """Asks for a snapshot, and for a pause also for the close that follows it."""
    under_way = job.saving.cause if job.saving else None
    if cause == "pause" and job.state == "paused":
        return job
    if job.saving and (under_way == cause or (cause, under_way) == ("snapshot", "rescue")):
        is_news = accept and not job.saving.accept
        return (
            states.update(restores.accept(job), job.saving.replace(accept=True)) if is_news else job
        )
    if cause == "snapshot" and job.state == "pausing":
        if accept:
            raise Refused(f"accept: job {job.id} is being paused; send it with a pause instead")
        return job
    if job.terms.snapshot_method and job.state not in ("running", "pausing"):
        raise Refused(f"job {job.id} is {job.state}; ask for a {cause} while it is running")
    if job.terms.snapshot_method is None:
        raise Refused(
            f"job {job.id} cannot have a {cause}: it has no snapshot method, so its state would be "
            "lost; give it one with PATCH"
        )
    if cause == "pause" and (gap := members.gap(job, now)):
        raise Refused(f"job {job.id} cannot have a pause: {gap}")
    if cause == "pause" and not account.can_write:
        raise Refused(f"account {job.account} is only watched, so the guard cannot close there")
    # A pause cannot use a pending snapshot that does not keep the workload frozen.
    if job.state == "running":
        job = snapshots.drop_pending(job, f"it gave way to a {cause}", now)
    if accept:
        job = restores.accept(job)
    saving = Saving(cause=cause, due_at=now, accept=accept, pending=job.pending_snapshot)
    who = f"The {'guard' if job.next_run else 'owner'} of job {job.id}"
    job = job.with_event(f"{cause}_asked", now, f"{who} asks for a {cause}.")
    if cause == "pause":
        return move(job, "pause", job.why(cause), clock, now, activity=saving)
    return states.begin(job, saving)


def check_not_a_policys(job: Job, field: str) -> None:
    if job.policy:
        raise Refused(
            f"{field}: job {job.id} belongs to policy {job.policy.terms.name}, and only its limits "
            "and labels can be changed; protect its rental, or register a job of your own for it"
        )


def check_unfinished(job: Job) -> None:
    if job.state == "finished" and job.policy:
        raise Refused(
            f"job {job.id} has finished; start its rental at {job.traits.title}, and its policy's "
            "limits begin afresh"
        )
    if job.state == "finished":
        raise Refused(f"job {job.id} has finished; register a new job under a new id")


def check_open(job: Job) -> None:
    check_unfinished(job)
    if job.state == "closing":
        raise Refused(
            f"job {job.id} is being closed, and that cannot be taken back: {job.reason}; "
            "wait until it is closed, then ask again"
        )
