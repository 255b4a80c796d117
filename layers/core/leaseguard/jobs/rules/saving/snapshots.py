"""An attempt at a snapshot, from its start to its proof or its failure. Promise 2 lives here."""

from datetime import datetime, timedelta

from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules.states import move
from leaseguard.model.job import Job
from leaseguard.model.operation import CLOSING_CAUSES
from leaseguard.model.snapshot import MOST_MEMBERS, Attempt, Save, Snapshot, SnapshotFailure
from leaseguard.model.times import MINUTE, SECOND, Clock, say_span
from leaseguard.snapshots.rules import archives, members, saves

FRESH_WORD = 15 * SECOND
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
        deadline=now + method.timeout + (members.SLOWEST_AGENT if method.paths else timedelta(0)),
        holds=holds,
        saves=(Save(),) if method.hook else (),
    )
    job = job.but(snapshotting=attempt, unreleased=None if holds else job.unreleased).telling(
        "snapshot_started", now, f"Job {job.id} begins snapshot {attempt_id}.", attempt=attempt_id
    )
    return check(job, clock, now)


def unasked(job: Job) -> list[Save]:
    """A save for each member that the attempt under way has yet to ask."""
    attempt = job.snapshotting
    if attempt is None or attempt.verified_at or not job.paths:
        return []
    agents = (each for each in members.present(job) if attempt.save_of(each.member) is None)
    new = [Save(member=agent.member, rental=agent.rental) for agent in agents if agent.member]
    return new[: MOST_MEMBERS - len(attempt.saves)]


def check(job: Job, clock: Clock, now: datetime) -> Job:
    """Ends the attempt, if it has succeeded or can no longer."""
    attempt = job.snapshotting
    if attempt is None or is_safe_to_close(job, now):
        return job
    if attempt.runs != _runs(job):
        return fail(job, "its rentals changed meanwhile", clock, now)
    if attempt.verified_at:
        is_late = now > max(attempt.deadline, attempt.verified_at + MINUTE)
        late = "there is no word that the workload is still held" if is_late else None
        why = _gap(job, attempt, now) or late
        return fail(job, why, clock, now) if why else job
    is_doomed = saves.fault(attempt) or members.gap(job, now)
    goes_on = not is_doomed or _saves_what_it_can(job)
    if goes_on and now <= attempt.deadline and _is_waiting(job, attempt, now):
        return job
    if why := (None if goes_on else is_doomed) or _gap(job, attempt, now):
        is_emptied = any(save.archive and save.archive.flaw == "emptied" for save in attempt.saves)
        return fail(job, why, clock, now, suspect=is_emptied)
    if why := saves.suspicion(job, attempt):
        return fail(job, why, clock, now, suspect=True)
    job = _keep(job, attempt, None, now).but(snapshot_failure=None)
    if attempt.holds:
        return job.but(snapshotting=attempt.but(verified_at=now))
    return job.but(snapshotting=None, operation=None)


def fail(job: Job, error: str, clock: Clock, now: datetime, *, suspect: bool = False) -> Job:
    """The rentals stay open, and the workloads start again."""
    attempt, last = job.snapshotting, job.snapshot_failure
    failure = SnapshotFailure(
        at=now,
        cause=job.operation.cause if job.operation else "snapshot",
        error=error,
        count=last.count + 1 if last else 1,
        suspect=suspect,
    )
    job = drop_attempt(job, error, now).but(snapshot_failure=failure)
    job = job.telling(
        "snapshot_failed",
        now,
        f"The snapshot of job {job.id} failed: {error}. Nothing was closed.",
        attempt=attempt.id if attempt else None,
    )
    return call_off(job, "its snapshot failed", clock, now)


def call_off(job: Job, reason: str, clock: Clock, now: datetime) -> Job:
    job = drop_attempt(job, reason, now).but(operation=None)
    return move(job, "pause_called_off", reason, clock, now) if job.state == "pausing" else job


def drop_attempt(job: Job, why: str, now: datetime) -> Job:
    """What it has saved is kept. An agent sees by itself that it is over; a hook is told later."""
    if (attempt := job.snapshotting) is None:
        return job
    if not attempt.verified_at and saves.has_content(attempt):
        job = _keep(job, attempt, why, now)
    unreleased = attempt.id if attempt.holds and job.hook else job.unreleased
    return job.but(snapshotting=None, unreleased=unreleased)


def released(job: Job, attempt_id: str, now: datetime) -> Job:
    if job.unreleased != attempt_id:
        return job
    message = f"The hook has let job {job.id} go on."
    return job.but(unreleased=None).telling("released", now, message, attempt=attempt_id)


def still_held(job: Job, attempt_id: str, member: str, now: datetime) -> Job:
    attempt = job.snapshotting
    if attempt is None or attempt.id != attempt_id or attempt.verified_at is None:
        return job
    save = attempt.save_of(member)
    # All members write to one item, so a word is stored only when the last grows stale.
    if save is None or (save.held_at and now - save.held_at < FRESH_WORD / 3):
        return job
    return job.but(snapshotting=attempt.with_save(save.but(held_at=now)))


def is_safe_to_close(job: Job, now: datetime) -> bool:
    """This very attempt is verified for every member, and nothing can have been written since."""
    attempt = job.snapshotting
    return bool(
        attempt
        and attempt.verified_at
        and all(save.held_at and now - save.held_at <= FRESH_WORD for save in attempt.saves)
        and attempt.runs == _runs(job)
        and not _gap(job, attempt, now)
    )


def retry_at(job: Job) -> datetime | None:
    """Each try stops the workload, so tries grow rarer."""
    failure = job.snapshot_failure
    if failure is None:
        return None
    return failure.at + min(MINUTE * (1 << min(failure.count - 1, 10)), _LONGEST_BACKOFF)


def _saves_what_it_can(job: Job) -> bool:
    """A pause that cannot close is given up at once, unless the end is coming all the same."""
    cause = job.operation.cause if job.operation else None
    return cause in ("snapshot", "rescue", "collect") or (cause != "pause" and limits.is_hard(job))


def _is_waiting(job: Job, attempt: Attempt, now: datetime) -> bool:
    if any(not (save.archive or save.error) for save in attempt.saves):
        return True
    if not job.paths or len(attempt.saves) >= MOST_MEMBERS:
        return False
    if any(attempt.save_of(agent.member) is None for agent in members.present(job)):
        return True
    return members.may_hear_more(job, now) and not members.gap(job, now)


def _gap(job: Job, attempt: Attempt, now: datetime) -> str | None:
    """Why the attempt does not hold all that a close would erase."""
    if why := saves.fault(attempt):
        return why
    took = say_span(now - attempt.started_at)
    for save in attempt.saves:
        if save.archive is None:
            silent = save.rental is not None and save.boot is None
            late = "its agent never answered" if silent else "it did not finish"
            trouble = f" ({attempt.trouble})" if attempt.trouble else ""
            return saves.of_member(attempt, save, f"{late} within {took}{trouble}")
    if not job.paths:
        return None
    missed = [agent for agent in members.present(job) if attempt.save_of(agent.member) is None]
    joined = f"its agent never answered in time from {missed[0]}" if missed else None
    return members.unaccounted(job, now) or joined


def _keep(job: Job, attempt: Attempt, gap: str | None, now: datetime) -> Job:
    present = {agent.member: agent.rental for agent in members.present(job) if agent.member}
    snapshot = Snapshot(
        id=attempt.id,
        created_at=attempt.started_at,
        cause=job.operation.cause if job.operation else "snapshot",
        rentals=attempt.rentals,
        seconds=(now - attempt.started_at) // SECOND,
        members=(present if job.paths else {}) | {s.member: s.rental for s in attempt.saves},
        archives=tuple(save.archive for save in attempt.saves if save.archive),
        gap=gap,
    )
    shown = saves.status_of(snapshot)
    verdict = f"is kept, though it is not clean ({gap})" if gap else "is verified"
    return archives.add(job, snapshot).telling(
        "snapshot_kept" if gap else "snapshot_verified",
        now,
        f"Snapshot {snapshot.id} of job {job.id} {verdict}: {shown.bytes:,} bytes.",
        snapshot=shown.model_dump(mode="json", exclude_none=True),
    )


def _runs(job: Job) -> tuple[str, ...]:
    return tuple(f"{rental.id}@{rental.started}" for rental in job.billing)
