"""Restores by a job's hook, which is asked whenever a rental begins, unless work would be lost."""

from collections.abc import Collection
from datetime import datetime

from leaseguard.jobs.rules.saving import restores
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.snapshot import MAIN, HookRestore
from leaseguard.model.times import SECOND
from leaseguard.snapshots.rules import archives, members
from leaseguard.snapshots.rules.archives import Source

_TOO_LATE = "it has been in use for too long, so the hook is not asked to overwrite it"


def follow_rental(job: Job, old: JobRental, new: JobRental, now: datetime) -> Job:
    if job.hook is None or (old.state == "billing") == (new.state == "billing"):
        return job
    if new.state == "billing":
        return _ask(job, new, now)
    pending = job.snapshots.hook_restore
    left = tuple(each for each in pending.rentals if each != new.id) if pending else ()
    job = job.with_snapshots(
        hook_restore=pending.replace(rentals=left) if pending and left else None
    )
    return _mark(job, [new.id], new.unrestored)


def hear(job: Job, restore_id: str, state: str | None, error: str | None, now: datetime) -> Job:
    """Applies the hook's answer about a restore. `state` is None if the hook gave no answer."""
    pending = job.snapshots.hook_restore
    if pending is None or pending.id != restore_id:
        return job
    if state == "done":
        return _restored(job, pending, now)
    pending, cause = (
        pending.replace(asked=pending.asked or state is not None),
        f" ({error})" * bool(error),
    )
    if state == "failed":
        why = f"the restore failed{cause}"
    elif now > pending.deadline:
        why = f"the hook has not finished the restore{cause}"
    elif not pending.asked and now > (pending.ask_by or now):
        why = f"the hook did not answer{cause}, and now {_TOO_LATE}"
    else:
        return job.with_snapshots(hook_restore=pending)
    return _mark(job, pending.rentals, True, why).with_snapshots(hook_restore=None)


def failed(job: Job) -> list[JobRental]:
    return [rental for rental in job.billing if rental.restore_error]


def _ask(job: Job, rental: JobRental, now: datetime) -> Job:
    if (source := archives.source(job, MAIN)) is None or job.terms.snapshot_method is None:
        return job
    resume, pending, since = job.resume, job.snapshots.hook_restore, rental.running_since or now
    is_whole = job.snapshots.closed_over is not None and bool(job.snapshots.awaited)
    is_rolled_back = restores.is_rolled_back(job, rental)
    has_run = rental.earlier_seconds or rental.id in source.snapshot.rentals
    if has_run and not (is_whole or rental.unrestored or is_rolled_back):
        # The rental's disk may be newer than the snapshot.
        return job if pending else job.with_snapshots(awaited=())
    if rental.unrestored and not is_whole:
        since -= rental.earlier_seconds * SECOND
    is_ours = resume and (rental.id in resume.pods or (resume.launches and not rental.by_hand))
    ask_by = None if is_ours or is_rolled_back else since + restores.WORKED_ON_AFTER
    if now > (ask_by or now) or (rental.came_used and not is_rolled_back):
        return _mark(job, [rental.id], True, _TOO_LATE)
    rentals = (*(pending.rentals if pending else ()), rental.id)
    patience = members.TIME_TO_BOOT + job.terms.snapshot_method.timeout
    restore = HookRestore(
        id=resume.id if resume and not pending else f"{now:%Y%m%dT%H%M%SZ}-{len(rentals)}",
        snapshot=source.snapshot.id,
        rentals=rentals,
        deadline=resume.deadline if resume else now + patience,
        ask_by=min(filter(None, (ask_by, pending.ask_by if pending else None)), default=None),
    )
    return _mark(job, [rental.id], True).with_snapshots(hook_restore=restore)


def _restored(job: Job, pending: HookRestore, now: datetime) -> Job:
    snapshot = next(each for each in job.snapshots.kept if each.id == pending.snapshot)
    is_whole = job.snapshots.closed_over == snapshot.id and bool(job.snapshots.awaited)
    job = _mark(job, pending.rentals, False)
    # A restore also lets a frozen workload go on, so the hook needs no release.
    job = job.with_snapshots(hook_restore=None, awaited=(), unreleased=None)
    what = f"Job {job.id} was restored into {', '.join(pending.rentals)}"
    return restores.tell(job, what, Source(snapshot, snapshot.archives[0]), is_whole, now)


def _mark(job: Job, ids: Collection[str], unrestored: bool, error: str | None = None) -> Job:
    marks = {"unrestored": unrestored, "restore_error": error}
    return job.replace(rentals=tuple(r.replace(**marks) if r.id in ids else r for r in job.rentals))
