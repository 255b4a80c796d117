"""A resume under way, which ends with the job running on its saved state, or at rest again."""

from datetime import datetime, timedelta
from typing import Literal

from leaseguard.budgets.rules import limits, stakes
from leaseguard.jobs.rules import closes, states
from leaseguard.jobs.rules.moving import next_runs
from leaseguard.jobs.rules.saving import restores
from leaseguard.jobs.rules.states import move
from leaseguard.model import advice
from leaseguard.model.activity import Closing
from leaseguard.model.job import FEW_RENTALS, Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.launch import Resume
from leaseguard.model.rental import View
from leaseguard.model.snapshot import MAIN, name_of
from leaseguard.model.times import MINUTE, SECOND, Clock, say_span
from leaseguard.snapshots.rules import archives, members
from leaseguard.workloads.rules import verdicts

# This outlasts the launch step, so by then the rental has appeared or never will.
TIME_TO_APPEAR = 4 * MINUTE
_SAMPLE_EVERY = 10 * SECOND

Step = Literal["launch", "confirm", "restore", "done"]


def awaits_deploy(job: Job) -> bool:
    """Returns whether the resume needs a rental that only the owner can deploy."""
    resume = job.resume
    if resume is None or resume.launches or job.collection:
        return False
    missing = missing_rentals(job, resume.pods)
    return bool(missing) and len(job.billing) < len(resume.pods) + len(missing)


def is_launched(job: Job) -> bool:
    billing, resume = {rental.id for rental in job.billing}, job.resume
    wanted = len(resume.pods) + len(resume.launches) if resume else 0
    return len(billing) >= max(wanted, 1) and billing >= set(resume.pods if resume else ())


def check(job: Job, clock: Clock, now: datetime) -> Job:
    """Ends the resume if it has succeeded, or can no longer succeed."""
    resume = job.resume
    if job.state != "resuming" or resume is None:
        return job
    errors = [agent.restore_error for agent in members.present(job)]
    if error := next(filter(None, [*errors, *(each.restore_error for each in job.billing)]), None):
        is_late = now > resume.deadline
        return job if _is_restoring(job) and not is_late else fail(job, error, clock, now)
    is_ready = is_launched(job) and (
        job.collection or not (job.snapshots.awaited or job.snapshots.hook_restore)
    )
    if is_ready and not awaited_containers(job):
        return _succeed(job, resume, clock, now)
    plan = limits.plan(job, clock, now)
    is_at_limit = bool(plan and plan.hard_at and plan.hard_at <= now)
    if is_ready and not job.collection and (is_at_limit or now > resume.deadline):
        # It may be at work for all that, so it is left to its limits.
        return _run_on(job, "nothing shows that its container has come up", clock, now)
    if plan and is_at_limit:
        return fail(job, f"{job.why(plan.limit)} before it was restored", clock, now)
    if now > resume.deadline:
        late = "it was not restored" if job.billing else "no rental began billing"
        return fail(job, f"{late} within {say_span(now - job.state_since)}", clock, now)
    return job


def awaited_containers(job: Job) -> list[JobRental]:
    """Returns the rentals that could show that they have come up, and have yet to.

    A wide job waits only for its first few, since each takes calls of its own.
    """
    if _is_restored_by_hook(job) or not (job.traits.has_telemetry or job.agents):
        return []
    first = {rental.id for rental in job.billing[:FEW_RENTALS]}
    return [each for each in verdicts.yet_to_come_up(job, job.state_since) if each.id in first]


def to_sample(job: Job) -> JobRental | None:
    """Returns a rental of which only the provider can tell whether it has come up."""
    is_asked = job.state == "resuming" and job.traits.has_telemetry and is_launched(job)
    return next(iter(awaited_containers(job)), None) if is_asked else None


def miss_start(job: Job, view: View, within: timedelta, clock: Clock, now: datetime) -> Job:
    """Fails the resume if a read shows no container on a rental that has had its time."""
    for rental in awaited_containers(job):
        sample = view.samples.get(rental.id)
        if sample and sample.is_up is False and now - (rental.running_since or now) >= within:
            why = f"the container of {rental.id} did not come up within {say_span(within)}"
            return fail(job, why, clock, now)
    return job


def _is_restoring(job: Job) -> bool:
    """Returns whether a member is still restoring.

    Such a member starts work as soon as it is restored, and reports that only afterwards.
    """
    busy = (each for each in members.present(job) if not (each.restored or each.restore_error))
    return any(restores.source_of(job, agent) for agent in busy)


def miss_launch(job: Job, clock: Clock, now: datetime) -> Job:
    """Fails the resume if its launch is overdue.

    Call this only after a good read, since nothing else shows that no rental was launched.
    """
    sent_at = job.resume.sent_at if job.resume else None
    if sent_at and not is_launched(job) and now > sent_at + TIME_TO_APPEAR:
        what = "not all of its rentals are" if job.billing else "nothing is"
        return fail(job, f"{what} billing, though the provider was asked", clock, now)
    return job


def fail(job: Job, why: str, clock: Clock, now: datetime) -> Job:
    """Closes what the resume started, unless that holds newer work. The snapshots stay."""
    resume = job.resume
    if job.state != "resuming" or resume is None:
        return job
    # A member is at work on a named rental that no read has shown, which must not be closed.
    unseen = any(job.rental(agent.rental) for agent in restores.restored_early(job))
    if unseen and not job.billing:
        return job
    if unseen or _holds_new_work(job, resume, now):
        return _run_on(job, why, clock, now)
    own = [r for r in job.open_rentals if r.id not in resume.old or r.state == "billing"]
    own = [r for r in own if r.state != "stopped" or r.is_queued or not _was_brought(r, resume)]
    ids = [rental.id for rental in own]
    new_runs = [r for r in job.rentals if r.id not in (*resume.old, *resume.pods) and r.started]
    is_launched_only = not any(_was_brought(r, resume) or r.id in resume.old for r in own)
    new_disks_only = resume.way == "launch" and is_launched_only
    closing = Closing(
        cause="failed_resume",
        due_at=now,
        warrant="discard",
        rentals=tuple(ids),
        discard=new_disks_only,
        resume=resume.replace(error=why, has_billed=bool(job.billing or new_runs)),
    )
    left = (rental for rental in own if not closing.is_done_with(rental.state, rental.can_stop))
    stake = stakes.of_job(job, left, "discard" if new_disks_only else "close")
    reason = f"its resume failed: {why}"
    job = closes.start(job, "resume_failed", closing, reason, clock, now, stake=stake, rentals=ids)
    return closes.settle(job, clock, now)


def mark_sent(job: Job, now: datetime) -> Job:
    if (resume := job.resume) is None or (activity := job.activity) is None:
        return job
    message = f"The provider is being asked for a rental for job {job.id}."
    if job.traits.starts_by_itself and not resume.sent:
        # One that was outbid gets no stop after a refusal, which could keep it from returning.
        asked = {r.id for r in job.rentals if r.id in resume.pods and not r.may_be_outbid}
        rentals = (r.replace(is_queued=True) if r.id in asked else r for r in job.rentals)
        job = job.replace(rentals=tuple(rentals))
    resume = resume.replace(sent=resume.sent + 1, sent_at=now)
    return states.update(job, activity.replace(resume=resume)).with_event("launching", now, message)


def note_launch(job: Job, rental_id: str, is_complete: bool) -> Job:
    if (resume := job.resume) is None or job.activity is None:
        return job
    created = tuple(dict.fromkeys((*resume.created, rental_id)))
    completed = resume.completed + (rental_id,) * is_complete
    resume = resume.replace(created=created, completed=completed)
    return states.update(job, job.activity.replace(resume=resume))


def to_complete(job: Job) -> str | None:
    """Returns a rental that the guard launched and that needs its second step, or None.

    If the launch's answer was lost, the rental is known by its marker alone.
    """
    resume = job.resume
    if (
        job.state != "resuming"
        or not job.traits.launches_in_two_steps
        or not (resume and resume.launches)
    ):
        return None
    new = [each for each in job.open_rentals if each.id not in (*resume.old, *resume.completed)]
    own = [each.id for each in new if each.id in resume.created]
    if len(resume.created) < resume.sent:
        own += [
            each.id for each in new if each.state != "billing" and not _was_brought(each, resume)
        ]
    return next(iter(own), None)


def next_step(job: Job, clock: Clock, now: datetime) -> tuple[Step, datetime]:
    resume, plan = job.resume, limits.plan(job, clock, now)
    if job.state != "resuming" or resume is None:
        return "done", now
    if resume.sent < resume.calls and not is_launched(job):
        return "launch", now
    at = now + min(max((now - job.state_since) / 10, 2 * SECOND), 20 * SECOND)
    if to_sample(job):
        at = max(at, now + _SAMPLE_EVERY)
    at = min(at, plan.hard_at) if plan and plan.hard_at else at
    is_restoring = is_launched(job) and job.snapshots.hook_restore and not to_complete(job)
    return "restore" if is_restoring else "confirm", at


def missing_rentals(job: Job, pods: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the member's name, or "", for each saved rental that none of `pods` stands for."""
    saved = archives.sources(job)
    if not saved:
        return () if pods else ("",)
    held = {agent.member for agent in job.agents.values() if agent.rental in pods}
    gone = archives.superseded(job)
    newest = {m: rental for m, rental in archives.lineage(job)[0].members.items() if m not in gone}
    rental_of = {m: _home_of(each, newest) for m, each in saved.items()} | newest
    started = {rental for member, rental in rental_of.items() if member in held or rental in pods}
    names = {rental: name_of(m) for m, rental in rental_of.items() if rental not in started}
    count = max(len(names) + len(started) - len(pods), 0)
    return tuple("" if name == MAIN else name for name in names.values())[:count]


def _home_of(source: archives.Source, newest: dict[str, str | None]) -> str | None:
    """Returns where a member that was saved long ago belongs: with the others of its lease."""
    then, snapshot = source.rental, source.snapshot
    moved = (newest[m] for m, rental in snapshot.members.items() if rental == then and m in newest)
    return next(moved, then)


def _succeed(job: Job, resume: Resume, clock: Clock, now: datetime) -> Job:
    point = archives.restore_point(job)
    by_hook = _is_restored_by_hook(job)
    was_restored = by_hook or any(a.restored and not a.started_empty for a in members.present(job))
    reason = "its container has come up"
    if point and was_restored:
        reason = f"it was restored from snapshot {point.id}"
    elif len(verdicts.yet_to_come_up(job, job.state_since)) == len(job.billing):
        reason = "it is billing again, and with no agent nothing can show whether it works"
    if job.collection:
        return move(job, "restored", "its output can be collected", clock, now)
    return closes.come_back(job, "restored", reason, resume.back_to == "lost", clock, now)


def _is_restored_by_hook(job: Job) -> bool:
    """Returns whether the hook has just answered that its restore is done."""
    return any(event.type == "job.restored" for event in job.unsaved)


def _was_brought(rental: JobRental, resume: Resume) -> bool:
    """Returns whether the rental is known to come from the owner, and not from the guard."""
    is_named = rental.wanted and rental.id not in resume.created  # The guard names its own too.
    return is_named or rental.by_hand or rental.came_used


def _holds_new_work(job: Job, resume: Resume, now: datetime) -> bool:
    """Returns whether a restored member, or a rental that the owner brought, may have worked."""
    agents = members.present(job)
    if any(agent.restored for agent in agents):
        return True
    waiting = {agent.rental for agent in agents if not agent.has_run and not agent.started_boot}
    return any(
        rental.id not in (*resume.pods, *waiting)
        and (_was_brought(rental, resume) or not resume.launches)
        and (
            rental.by_hand
            or rental.came_used
            or now - (rental.running_since or now) > restores.WORKED_ON_AFTER
        )
        for rental in job.billing
    )


def _run_on(job: Job, why: str, clock: Clock, now: datetime) -> Job:
    """Leaves a partly resumed job running. Findings then report each unrestored member."""
    agents = {
        key: agent.replace(restore_error=None, started_empty=True)
        for key, agent in job.agents.items()
        if agent.restore_error == restores.UNRESTORED
    }
    job = job.replace(agents=job.agents | agents).with_event(
        "resume_failed",
        now,
        f"Job {job.id} is only partly resumed: {why}. What runs is left running, since it may "
        "hold new work.",
        alert="urgent",
        remedies=[advice.offer("To see what is missing", advice.why(job))],
    )
    job = next_runs.succeed(job, now)
    return move(job, "restored", f"it runs in part, since {why}", clock, now)
