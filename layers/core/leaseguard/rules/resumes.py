"""A resume: it ends with the job running on its old bytes, or back where it was."""

from datetime import datetime
from typing import Literal

from leaseguard.model.config import Account
from leaseguard.model.errors import Refused
from leaseguard.model.job import Job
from leaseguard.model.launch import Resume
from leaseguard.model.operation import Operation
from leaseguard.model.times import MINUTE, SECOND, Clock, say_span
from leaseguard.rules import advice, closes, limits
from leaseguard.rules.job_states import move

# Longer than the step that launches can live, so that its rental has appeared or never will.
TIME_TO_APPEAR = 4 * MINUTE

Step = Literal["launch", "confirm", "restore", "done"]


def request(job: Job, resume_id: str, account: Account, clock: Clock, now: datetime) -> Job:
    if job.state in ("resuming", "running"):
        return job
    if job.state != "paused" and job.state != "budget_exceeded" and job.state != "lost":
        raise Refused(f"job {job.id} is {job.state}; only one at rest can be resumed")
    limits.check_room(job, clock, now)
    pods = _pods_to_start(job) if account.can_write else ()
    by_hook = job.snapshot_method is not None and job.snapshot_method.hook is not None
    restoring = job.snapshot_method.timeout if job.snapshot_method else 0 * SECOND
    resume = Resume(
        id=resume_id,
        way="start" if pods else "launch" if job.launch_digest else "owner",
        back_to=job.state,
        old=tuple(rental.id for rental in job.rentals if rental.id not in pods),
        deadline=now + account.orphan_after + restoring,
        pods=pods,
        # Their disks may be newer than the snapshot, and a hook would write over them.
        restored=bool(pods) and by_hook and not job.saved_whole,
    )
    job = job.but(
        resume=resume,
        operation=Operation(cause="resume", due_at=now),
        generation=job.generation + 1,
        attempts=job.attempts + 1,
        snapshot_failure=None,
    )
    return move(job, "resume", _WAYS[resume.way], clock, now, way=resume.way)


def _pods_to_start(job: Job) -> tuple[str, ...]:
    stopped = [
        r for r in job.rentals if r.id in job.last_running and r.state == "stopped" and r.can_stop
    ]
    for pod in stopped:
        if (
            job.max_runtime
            and job.max_runtime - pod.earlier_seconds * SECOND < limits.least_runtime(job)
        ):
            raise Refused(f"pod {pod.id} has used up its runtime; run {advice.extend(job)} first")
    return tuple(pod.id for pod in stopped)


_WAYS = {
    "start": "the guard starts its stopped pods",
    "launch": "the guard launches a new rental",
    "owner": "its owner must call /attempts and deploy",
}


def is_launched(job: Job) -> bool:
    billing = {rental.id for rental in job.billing}
    return bool(billing) and billing >= set(job.resume.pods if job.resume else ())


def check(job: Job, clock: Clock, now: datetime) -> Job:
    """Ends the resume, if it has succeeded or can no longer."""
    resume = job.resume
    if job.state != "resuming" or resume is None:
        return job
    plan = limits.plan(job, clock, now)
    if is_launched(job) and (resume.restored or not job.snapshots):
        restored = job.snapshots and (resume.restoring or job.snapshots[-1].manifest_sha256)
        reason = (
            f"it was restored from snapshot {job.snapshots[-1].id}"
            if restored
            else "it is billing again"
        )
        unreleased = None if resume.restoring else job.unreleased  # a hook's restore ends its hold
        job = job.but(operation=None, resume=None, unreleased=unreleased)
        return move(job, "restored", reason, clock, now)
    if plan and plan.hard_at and plan.hard_at <= now:
        return fail(job, f"{job.why(plan.limit)} before it was restored", clock, now)
    if now > resume.deadline:
        late = "it was not restored" if job.billing else "no rental began billing"
        return fail(job, f"{late} within {say_span(now - job.state_since)}", clock, now)
    return job


def miss_launch(job: Job, clock: Clock, now: datetime) -> Job:
    """Only after a good read: with none, nobody knows that nothing was launched."""
    sent_at = job.resume.sent_at if job.resume else None
    if sent_at and not is_launched(job) and now > sent_at + TIME_TO_APPEAR:
        return fail(job, "nothing is billing, though the provider was asked", clock, now)
    return job


def fail(job: Job, why: str, clock: Clock, now: datetime) -> Job:
    """Its snapshots stay. What the resume started is closed: it holds nothing that they do not."""
    resume = job.resume
    if job.state != "resuming" or resume is None:
        return job
    ids = [r.id for r in job.open_rentals if r.id not in resume.old or r.state == "billing"]
    new_disks_only = resume.way == "launch" and not set(ids) & set(resume.old)
    operation = Operation(cause="failed_resume", due_at=now, discard=new_disks_only)
    job = closes.start(job, operation, "discard", ids, now).but(generation=job.generation + 1)
    job = job.telling(
        "resume_failed",
        now,
        f"Job {job.id} could not be resumed: {why}. Its snapshots are intact.",
        alert="normal",
        action=f"Mend the cause, then run {advice.resume(job)}.",
    )
    job = move(job, "resume_failed", f"its resume failed: {why}", clock, now, rentals=list(ids))
    return closes.settle(job, clock, now)


def change(job: Job, resume_id: str, **changes: object) -> Job:
    """Progress of this resume, and of no later one."""
    if job.state != "resuming" or job.resume is None or job.resume.id != resume_id:
        return job
    return job.but(resume=job.resume.but(**changes))


def mark_sent(job: Job, now: datetime) -> Job:
    if job.resume is None:
        return job
    message = f"The provider is being asked for a rental for job {job.id}."
    return job.but(resume=job.resume.but(sent_at=now)).telling("launching", now, message)


def next_step(job: Job, clock: Clock, now: datetime) -> tuple[Step, datetime]:
    resume, plan = job.resume, limits.plan(job, clock, now)
    if job.state != "resuming" or resume is None:
        return "done", now
    if resume.way != "owner" and resume.sent_at is None and not job.billing:
        return "launch", now
    at = now + min(max((now - job.state_since) / 10, 2 * SECOND), 20 * SECOND)
    at = min(at, plan.hard_at) if plan and plan.hard_at else at
    by_hook = job.snapshot_method is not None and job.snapshot_method.hook is not None
    return "restore" if is_launched(job) and by_hook else "confirm", at
