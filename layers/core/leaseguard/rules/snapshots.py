"""An attempt at a snapshot, from its start to its proof or its failure. Promise 2 lives here."""

from datetime import datetime, timedelta

from leaseguard.model.job import Job
from leaseguard.model.operation import CLOSING_CAUSES
from leaseguard.model.snapshot import Attempt, Snapshot, SnapshotFailure
from leaseguard.model.times import MINUTE, SECOND, Clock, say_span
from leaseguard.rules.job_states import move

KEPT = 3
FRESH_WORD = 15 * SECOND
SLOWEST_AGENT = 2 * MINUTE  # between its reports
_LONGEST_BACKOFF = 30 * MINUTE


def begin(job: Job, attempt_id: str, clock: Clock, now: datetime) -> Job:
    method, operation = job.snapshot_method, job.operation
    if method is None or operation is None:
        return job
    holds = operation.cause in CLOSING_CAUSES
    if holds:
        job = move(job, "pause", job.why(operation.cause), clock, now)
    attempt = Attempt(
        id=attempt_id,
        runs=_runs(job),
        rentals=tuple(rental.id for rental in job.billing),
        started_at=now,
        deadline=now + method.timeout + (SLOWEST_AGENT if method.paths else timedelta(0)),
        holds=holds,
    )
    job = job.but(snapshotting=attempt, unreleased=None if holds else job.unreleased).telling(
        "snapshot_started", now, f"Job {job.id} begins snapshot {attempt_id}.", attempt=attempt_id
    )
    obstacle = why_impossible(job)
    return fail(job, obstacle, clock, now) if obstacle else job


def why_impossible(job: Job) -> str | None:
    if job.snapshot_method is None:
        return "it has no snapshot method, so its state would be lost; register it with `snapshot`"
    if job.snapshot_method.paths and len(job.billing) != 1:
        return f"the agent saves one rental, and it has {len(job.billing)} billing; use a hook"
    return None


def check(job: Job, clock: Clock, now: datetime) -> Job:
    """Fails an attempt that is late, or whose rentals are no longer the ones that it saves."""
    attempt = job.snapshotting
    if attempt is None or is_safe_to_close(job, now):
        return job
    if attempt.runs != _runs(job):
        return fail(job, "its rentals changed meanwhile", clock, now)
    if attempt.verified_at and now > max(attempt.deadline, attempt.verified_at + MINUTE):
        return fail(job, "there is no word that the workload is still held", clock, now)
    if not attempt.verified_at and now > attempt.deadline:
        agent = job.snapshot_method and job.snapshot_method.paths and attempt.boot is None
        late = "its agent never answered" if agent else "it did not finish"
        trouble = f" ({attempt.trouble})" if attempt.trouble else ""
        return fail(job, f"{late} within {say_span(now - attempt.started_at)}{trouble}", clock, now)
    return job


def fail(job: Job, error: str, clock: Clock, now: datetime) -> Job:
    """The rental stays open, and the workload starts again."""
    attempt, last = job.snapshotting, job.snapshot_failure
    failure = SnapshotFailure(
        at=now,
        cause=job.operation.cause if job.operation else "snapshot",
        error=error,
        count=last.count + 1 if last else 1,
    )
    job = job.but(snapshot_failure=failure).telling(
        "snapshot_failed",
        now,
        f"The snapshot of job {job.id} failed: {error}. Nothing was closed.",
        attempt=attempt.id if attempt else None,
    )
    return call_off(job, "its snapshot failed", clock, now)


def call_off(job: Job, reason: str, clock: Clock, now: datetime) -> Job:
    job = drop_attempt(job).but(operation=None)
    return move(job, "pause_called_off", reason, clock, now) if job.state == "pausing" else job


def drop_attempt(job: Job) -> Job:
    """The agent sees by itself that an attempt is over; a hook is told once the job runs."""
    attempt, method = job.snapshotting, job.snapshot_method
    if attempt and attempt.holds and method and method.hook:
        job = job.but(unreleased=attempt.id)
    return job.but(snapshotting=None)


def released(job: Job, attempt_id: str, now: datetime) -> Job:
    if job.unreleased != attempt_id:
        return job
    done = job.operation is not None and job.operation.cause == "release"
    job = job.but(unreleased=None, operation=None if done else job.operation)
    return job.telling("released", now, f"The hook has let job {job.id} go on.", attempt=attempt_id)


def verified(job: Job, snapshot: Snapshot, now: datetime) -> Job:
    attempt = job.snapshotting
    if attempt is None or attempt.id != snapshot.id or attempt.verified_at:
        return job  # an older attempt's success says nothing about this one
    job = job.but(snapshots=(*job.snapshots, snapshot)[-KEPT:], snapshot_failure=None).telling(
        "snapshot_verified",
        now,
        f"Snapshot {snapshot.id} of job {job.id} is verified: {snapshot.bytes:,} bytes.",
        snapshot=snapshot.model_dump(mode="json", exclude_none=True),
    )
    if attempt.holds:
        return job.but(snapshotting=attempt.but(verified_at=now, held_at=None))
    return job.but(snapshotting=None, operation=None)


def still_held(job: Job, attempt_id: str, now: datetime) -> Job:
    attempt = job.snapshotting
    if attempt is None or attempt.id != attempt_id or attempt.verified_at is None:
        return job
    return job.but(snapshotting=attempt.but(held_at=now))


def is_safe_to_close(job: Job, now: datetime) -> bool:
    """This very attempt is verified, and nothing can have been written since."""
    attempt = job.snapshotting
    return bool(
        attempt
        and attempt.verified_at
        and attempt.held_at
        and now - attempt.held_at <= FRESH_WORD
        and attempt.runs == _runs(job)
    )


def retry_at(job: Job) -> datetime | None:
    """Each try stops the workload, so tries grow rarer."""
    failure = job.snapshot_failure
    if failure is None:
        return None
    return failure.at + min(MINUTE * (1 << min(failure.count - 1, 10)), _LONGEST_BACKOFF)


def _runs(job: Job) -> tuple[str, ...]:
    return tuple(f"{rental.id}@{rental.started}" for rental in job.billing)
