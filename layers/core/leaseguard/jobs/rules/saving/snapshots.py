"""The pending snapshot, from its start until it is verified or fails.

These rules keep promise 2 of docs/internals/promises.md.
"""

from datetime import datetime, timedelta

from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules import states
from leaseguard.jobs.rules.saving import routines, saves
from leaseguard.jobs.rules.states import move
from leaseguard.model.activity import Saving, Timer
from leaseguard.model.agent import REVISION, AgentSeen
from leaseguard.model.job import Job
from leaseguard.model.snapshot import MOST_MEMBERS, PendingSnapshot, Save, Snapshot, SnapshotFailure
from leaseguard.model.times import MINUTE, SECOND, Clock, say_span
from leaseguard.snapshots.rules import archives, history, members

FRESH_REPORT = 15 * SECOND
_LONGEST_BACKOFF = 30 * MINUTE


def begin(job: Job, snapshot_id: str, clock: Clock, now: datetime) -> Job:
    method, saving = job.terms.snapshot_method, job.saving
    if isinstance(job.activity, Timer) and job.activity.cause != "next_run":
        saving = Saving(cause=job.activity.cause, due_at=job.activity.due_at)
    if method is None or saving is None:
        return job
    if keeps_frozen := saving.closes:
        job = move(job, "limit_near", job.why(saving.cause), clock, now, activity=saving)
    pending = PendingSnapshot(
        id=snapshot_id,
        runs=_runs(job),
        rentals=tuple(rental.id for rental in job.billing),
        started_at=now,
        deadline=now + method.timeout + (members.SLOWEST_AGENT if method.paths else timedelta(0)),
        keeps_frozen=keeps_frozen,
        saves=(Save(),) if method.hook else (),
    )
    job = states.with_pending(states.update(job, saving), pending)
    job = job.with_snapshots(unreleased=None if keeps_frozen else job.snapshots.unreleased)
    # Routine snapshots have no events, which would bury the rest of the job's history.
    if not job.in_routine:
        message = f"Job {job.id} begins snapshot {snapshot_id}."
        job = job.with_event("snapshot_started", now, message, attempt=snapshot_id)
    return check(job, clock, now)


def unasked(job: Job) -> list[Save]:
    """Returns a save for each member that the pending snapshot has yet to ask."""
    pending = job.pending_snapshot
    if pending is None or pending.verified_at or not job.paths:
        return []
    agents = (each for each in _asked(job) if pending.save_of(each.member) is None)
    new = [_save_for(job, agent, agent.member) for agent in agents if agent.member]
    return new[: MOST_MEMBERS - len(pending.saves)]


def _asked(job: Job) -> list[AgentSeen]:
    """Returns the agents to ask. An old one would stop its workload for a routine snapshot."""
    return [each for each in members.present(job) if not job.in_routine or routines.is_able(each)]


def _save_for(job: Job, agent: AgentSeen, member: str) -> Save:
    in_packs = agent.revision >= REVISION
    parent = archives.parent_of(job, member, agent.inherits) if in_packs else None
    return Save(member=member, rental=agent.rental, in_packs=in_packs, parent=parent)


def check(job: Job, clock: Clock, now: datetime) -> Job:
    """Ends the pending snapshot if it has succeeded, or can no longer succeed."""
    pending = job.pending_snapshot
    if pending is None or is_safe_to_close(job, now):
        return job
    if pending.runs != _runs(job):
        return fail(job, "its rentals changed meanwhile", clock, now)
    if pending.verified_at:
        is_late = now > max(pending.deadline, pending.verified_at + MINUTE)
        late = "nothing confirms that the workload is still frozen" if is_late else None
        why = _gap(job, pending, now) or late
        return fail(job, why, clock, now) if why else job
    is_doomed = saves.fault(pending) or members.gap(job, now)
    goes_on = not is_doomed or _saves_what_it_can(job)
    if goes_on and now <= pending.deadline and _is_waiting(job, pending, now):
        return job
    if why := (None if goes_on else is_doomed) or _gap(job, pending, now):
        is_emptied = any(save.archive and save.archive.flaw == "emptied" for save in pending.saves)
        return fail(job, why, clock, now, suspect=is_emptied)
    why = saves.suspicion(job, pending)
    if job.saving and job.saving.accept:
        job = job.with_snapshots(accepted=why)
    elif why and not (job.in_routine and why == job.snapshots.accepted):
        return fail(job, why, clock, now, suspect=True)
    routine = job.snapshots.routine and job.snapshots.routine.replace(failure=None)
    job = _keep(job, pending, None, now).with_snapshots(routine=routine)
    if not job.in_routine:  # A failed pause is not put right by a snapshot that is not clean.
        job = job.with_snapshots(failure=None)
    if pending.keeps_frozen:
        return states.with_pending(job, pending.replace(verified_at=now))
    return states.end(job)


def fail(job: Job, error: str, clock: Clock, now: datetime, *, suspect: bool = False) -> Job:
    """Fails the pending snapshot. The rentals stay open, and the workloads start again."""
    pending, routine = job.pending_snapshot, job.snapshots.routine if job.in_routine else None
    last = routine.failure if routine else job.snapshots.failure
    failure = SnapshotFailure(
        at=now,
        cause=job.saving.cause if job.saving else "snapshot",
        error=error,
        count=last.count + 1 if last else 1,
        suspect=suspect,
        next_run=job.next_run,
    )
    job = drop_pending(job, error, now)
    if routine:  # The finding `stale_snapshot` tells of this, if it lasts.
        message = f"A routine snapshot of job {job.id} failed: {error}."
        job = states.end(job.with_snapshots(routine=routine.replace(failure=failure)))
        return job if last else job.with_event("routine_failed", now, message)
    job = job.with_snapshots(failure=failure)
    job = job.with_event(
        "snapshot_failed",
        now,
        f"The snapshot of job {job.id} failed: {error}. Nothing was closed.",
        attempt=pending.id if pending else None,
    )
    return call_off(job, "its snapshot failed", clock, now)


def call_off(job: Job, reason: str, clock: Clock, now: datetime) -> Job:
    job = drop_pending(job, reason, now)
    if job.state == "pausing":
        return move(job, "pause_called_off", reason, clock, now)
    return states.end(job)


def drop_pending(job: Job, why: str, now: datetime) -> Job:
    """Drops the pending snapshot, and keeps what it has saved.

    An agent learns of that from its next orders, and a hook is told later.
    """
    if (pending := job.pending_snapshot) is None:
        return job
    if not pending.verified_at and saves.has_content(pending):
        job = _keep(job, pending, why, now)
    unreleased = pending.id if pending.keeps_frozen and job.hook else job.snapshots.unreleased
    return states.with_pending(job, None).with_snapshots(unreleased=unreleased)


def released(job: Job, snapshot_id: str, now: datetime) -> Job:
    if job.snapshots.unreleased != snapshot_id:
        return job
    message = f"The hook has let job {job.id} go on."
    return job.with_snapshots(unreleased=None).with_event(
        "released", now, message, attempt=snapshot_id
    )


def still_frozen(job: Job, snapshot_id: str, member: str, now: datetime) -> Job:
    pending = job.pending_snapshot
    if pending is None or pending.id != snapshot_id or pending.verified_at is None:
        return job
    save = pending.save_of(member)
    # All members write to one item, so a report is stored only when the last one grows stale.
    if save is None or (save.frozen_at and now - save.frozen_at < FRESH_REPORT / 3):
        return job
    return states.with_pending(job, pending.with_save(save.replace(frozen_at=now)))


def is_safe_to_close(job: Job, now: datetime) -> bool:
    """Returns whether the pending snapshot is verified and every member is still frozen."""
    pending = job.pending_snapshot
    return bool(
        pending
        and pending.verified_at
        and all(save.frozen_at and now - save.frozen_at <= FRESH_REPORT for save in pending.saves)
        and pending.runs == _runs(job)
        and not _gap(job, pending, now)
    )


def retry_at(job: Job) -> datetime | None:
    """Returns when a failed snapshot may be tried again, or None if none has failed.

    Each try freezes the workload, so the tries grow rarer.
    """
    failure = job.snapshots.failure
    if failure is None:
        return None
    return failure.at + min(MINUTE * (1 << min(failure.count - 1, 10)), _LONGEST_BACKOFF)


def _saves_what_it_can(job: Job) -> bool:
    """Returns whether to go on with a snapshot that cannot be whole.

    A pause that cannot close is given up at once, unless the job will be ended all the same.
    """
    cause = job.saving.cause if job.saving else None
    return cause in ("snapshot", "rescue", "routine", "collect") or (
        cause != "pause" and limits.is_hard(job)
    )


def _is_waiting(job: Job, pending: PendingSnapshot, now: datetime) -> bool:
    if any(not (save.archive or save.error) for save in pending.saves):
        return True
    if not job.paths or len(pending.saves) >= MOST_MEMBERS:
        return False
    if any(pending.save_of(agent.member) is None for agent in _asked(job)):
        return True
    return members.may_hear_more(job, now) and not members.gap(job, now)


def _gap(job: Job, pending: PendingSnapshot, now: datetime) -> str | None:
    """Returns why the pending snapshot lacks something that a close would erase, or None."""
    if why := saves.fault(pending):
        return why
    took = say_span(now - pending.started_at)
    for save in pending.saves:
        if save.archive is None:
            silent = save.rental is not None and save.boot is None
            late = "its agent never answered" if silent else "it did not finish"
            trouble = f" ({pending.trouble})" if pending.trouble else ""
            return saves.of_member(pending, save, f"{late} within {took}{trouble}")
    if not job.paths:
        return None
    missed = [agent for agent in members.present(job) if pending.save_of(agent.member) is None]
    joined = f"its agent never answered in time from {missed[0]}" if missed else None
    if old := [agent for agent in missed if agent not in _asked(job)]:
        joined = saves.say_too_old(old[0])
    return members.unaccounted(job, now) or joined


def _keep(job: Job, pending: PendingSnapshot, gap: str | None, now: datetime) -> Job:
    present = {agent.member: agent.rental for agent in members.present(job) if agent.member}
    snapshot = Snapshot(
        id=pending.id,
        created_at=pending.started_at,
        cause=job.saving.cause if job.saving else "snapshot",
        rentals=pending.rentals,
        seconds=(now - pending.started_at) // SECOND,
        members=(present if job.paths else {}) | {s.member: s.rental for s in pending.saves},
        archives=tuple(save.archive for save in pending.saves if save.archive),
        gap=gap,
    )
    job = history.add(job, snapshot)
    if snapshot.is_live:
        return job
    shown = saves.status_of(snapshot)
    verdict = f"is kept, though it is not clean ({gap})" if gap else "is verified"
    return job.with_event(
        "snapshot_kept" if gap else "snapshot_verified",
        now,
        f"Snapshot {snapshot.id} of job {job.id} {verdict}: {shown.bytes:,} bytes.",
        snapshot=shown.model_dump(mode="json", exclude_none=True),
    )


def _runs(job: Job) -> tuple[str, ...]:
    return tuple(f"{rental.id}@{rental.started}" for rental in job.billing)
