"""What an agent's report does to its job, and the orders that it gets back."""

from datetime import datetime, timedelta
from typing import Literal

from leaseguard.model.agent import AgentSeen, Deadline, Orders, PartRequest, Report, SnapshotOrder
from leaseguard.model.errors import Refused
from leaseguard.model.job import Job
from leaseguard.model.snapshot import Attempt, Upload
from leaseguard.model.times import MINUTE, SECOND, Clock
from leaseguard.rules import limits, resumes, snapshots

AFTER_THE_GUARD = 20 * SECOND  # the agent acts this long past a limit, so only if the guard did not
UNDER_HOLD = 15 * MINUTE  # a hold puts the deadline off, for as long as the guard keeps saying so
NOTE_LIFE_EVERY = 10 * MINUTE
_AGENTS_KEPT = 100
_BUSY = SECOND


def hear(job: Job, report: Report, held: bool, clock: Clock, now: datetime) -> Job:
    job = _hear_restore(_hear_snapshot(job, report, clock, now), report, clock, now)
    before = job.agents.get(report.rental)
    deadline = _deadline_at(job, report.rental, held, clock, now)
    if report.phase == "ending" and not _is_metered(job, report.rental):
        deadline = now  # it gets no word, so it will act
    holds = report.phase == "held" or _is_closing(job, report.rental)
    seen = AgentSeen(
        heard_at=now,
        has_run=_has_run(job, before, report),
        held_boot=report.boot if holds else before and before.held_boot,
        complaints=report.complaints,
        deadline_at=deadline,
    )
    if before and not _is_news(before, seen):
        return job
    others = [pair for pair in job.agents.items() if pair[0] != report.rental][-_AGENTS_KEPT:]
    job = job.but(agents=dict([*others, (report.rental, seen)]))
    if before:
        return job
    return job.telling("agent_heard", now, f"The agent in {report.rental} has reported.")


def _has_run(job: Job, before: AgentSeen | None, report: Report) -> bool:
    """Whether its disk may hold work that no snapshot has. If so, a restore only fills it in."""
    worked = report.phase == "running" or (report.phase == "held" and report.snapshot is not None)
    restored = report.restore is not None and report.restore.state == "restored"
    counts = (restored or job.resume is None) and not _outlives_its_close(job, report)
    return (worked and counts) or bool(before and before.has_run)


def _outlives_its_close(job: Job, report: Report) -> bool:
    """A provider shows a rental closed, or even started again, before the container has ended."""
    agent = job.agents.get(report.rental)
    is_over = job.state == "resuming" or not _is_metered(job, report.rental)
    return is_over and agent is not None and agent.held_boot == report.boot


def _is_news(before: AgentSeen, seen: AgentSeen) -> bool:
    was, deadline = before.deadline_at or before.heard_at, seen.deadline_at or before.heard_at
    return (
        seen.heard_at - before.heard_at >= NOTE_LIFE_EVERY
        or (before.has_run, before.complaints) != (seen.has_run, seen.complaints)
        or before.held_boot != seen.held_boot
        or (before.deadline_at is None) != (seen.deadline_at is None)
        or abs(deadline - was) > max(abs(deadline - seen.heard_at) / 20, MINUTE)
    )


def _hear_snapshot(job: Job, report: Report, clock: Clock, now: datetime) -> Job:
    attempt, word = _attempt_for(job, report.rental), report.snapshot
    if attempt is None:
        return job
    if error := _spoiled(attempt, report):
        return snapshots.fail(job, error, clock, now)
    if word is None or word.id != attempt.id:
        return job
    attempt = attempt.but(boot=report.boot)
    if word.state != "uploaded":
        return job.but(snapshotting=attempt)
    upload = Upload(
        parts=word.parts, bytes=word.bytes, files=word.files, checksum=word.checksum or ""
    )
    job = job.but(snapshotting=attempt.but(upload=attempt.upload or upload))
    return snapshots.still_held(job, attempt.id, now) if report.phase == "held" else job


def _spoiled(attempt: Attempt, report: Report) -> str | None:
    word = report.snapshot if report.snapshot and report.snapshot.id == attempt.id else None
    if attempt.boot not in (None, report.boot):
        return "the container restarted, and may have written since"
    if word and word.state == "failed":
        return word.error or "the agent gave up"
    if report.phase == "beside":
        return "the agent runs beside the workload and cannot hold it; make it the entrypoint"
    if (attempt.upload or (word and word.state == "uploaded")) and report.phase != "held":
        return None if report.phase == "ending" else "the workload is running again"
    return None


def _hear_restore(job: Job, report: Report, clock: Clock, now: datetime) -> Job:
    word, resume = report.restore, job.resume
    if not (resume and job.snapshots and job.snapshots[-1].manifest_sha256):
        return job
    if report.rental in resume.old and not _is_metered(job, report.rental):
        return job
    if word is None or word.id != job.snapshots[-1].id:
        # A boot that could not reach the guard. Its rental can be closed only once it is seen.
        is_new_boot = report.uptime_seconds <= (now - job.state_since) / SECOND
        if report.phase == "running" and is_new_boot and _is_metered(job, report.rental):
            return resumes.fail(job, "the workload started before it was restored", clock, now)
        return job
    if word.state == "failed":
        return resumes.fail(job, f"the restore failed ({word.error})", clock, now)
    return resumes.check(resumes.change(job, resume.id, restored=True), clock, now)


def grant_part(job: Job, attempt_id: str, asked: PartRequest) -> Job:
    """The first part binds the attempt to its boot."""
    attempt = _attempt_for(job, asked.rental)
    if (
        not attempt
        or attempt.id != attempt_id
        or attempt.boot not in (None, asked.boot)
        or attempt.upload
    ):
        raise Refused("this snapshot is not, or no longer, wanted from this rental and boot")
    return job.but(snapshotting=attempt.but(boot=asked.boot))


def orders(job: Job, report: Report, held: bool, clock: Clock, now: datetime) -> Orders:
    attempt = _attempt_for(job, report.rental)
    paths = job.snapshot_method.paths if job.snapshot_method else ()
    deadline, rental = None, job.rental(report.rental)
    if rental and _is_metered(job, report.rental) and job.provider == "runpod":
        at = _deadline_at(job, report.rental, held, clock, now)
        deadline = Deadline(
            in_seconds=None if at is None else (at - now).total_seconds(),
            ending="stop" if rental.has_disk else "terminate",
        )
    return Orders(
        interval_seconds=_interval(job, report, clock, now).total_seconds(),
        deadline=deadline,
        hold=bool(attempt) or _is_closing(job, report.rental) or _outlives_its_close(job, report),
        snapshot=SnapshotOrder(id=attempt.id, paths=paths) if attempt else None,
    )


def restore_mode(job: Job, report: Report) -> Literal["replace", "fill"] | None:
    """A disk that has been worked on may be newer than the snapshot, so it is only filled in."""
    may_be_booting = report.phase in ("booting", "restoring", "ending")
    if not may_be_booting or not job.snapshots:
        return None
    if job.snapshots[-1].manifest_sha256 is None:
        return None
    agent = job.agents.get(report.rental)
    worked_on = agent.has_run if agent else report.rental in job.snapshots[-1].rentals
    return "fill" if worked_on or any(rental.has_volume for rental in job.rentals) else "replace"


def _interval(job: Job, report: Report, clock: Clock, now: datetime) -> timedelta:
    """Short while much may happen, then long, since each report costs."""
    if job.snapshotting or job.state in ("pausing", "resuming"):
        return 2 * _BUSY
    interval = min(report.uptime_seconds / 4, snapshots.SLOWEST_AGENT / SECOND) * SECOND
    plan = limits.plan(job, clock, now)
    if plan and plan.pause_at:
        due_at = max(plan.pause_at, snapshots.retry_at(job) or plan.pause_at)
        interval = min(interval, due_at - now + _BUSY)
    return max(interval, 2 * _BUSY)


def _deadline_at(job: Job, rental: str, held: bool, clock: Clock, now: datetime) -> datetime | None:
    plan = limits.plan(job, clock, now)
    if job.provider != "runpod" or not (_is_metered(job, rental) and plan and plan.hard_at):
        return None
    at = plan.limit_at + AFTER_THE_GUARD
    return max(at, now + UNDER_HOLD) if held else at


def _is_closing(job: Job, rental_id: str) -> bool:
    """Past the point of no return, so what its workload wrote from now on would not be saved."""
    method, operation = job.snapshot_method, job.operation
    return bool(method and method.paths and operation and rental_id in operation.closing)


def _is_metered(job: Job, rental_id: str) -> bool:
    return any(rental.id == rental_id for rental in job.billing)


def _attempt_for(job: Job, rental_id: str) -> Attempt | None:
    attempt = job.snapshotting
    return attempt if attempt and attempt.upload_id and rental_id in attempt.rentals else None
