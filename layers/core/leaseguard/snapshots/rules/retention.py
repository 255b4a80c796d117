"""Which of a job's objects in the bucket are still wanted."""

from collections.abc import Collection
from datetime import datetime

from leaseguard.model.job import Job
from leaseguard.model.snapshot import Snapshot
from leaseguard.model.times import DAY, SECOND

AFTER_FINISH = 30 * DAY
COPIES_STAY = DAY


def has_expired(job: Job, now: datetime) -> bool:
    """Returns False for an unfinished job, however old its snapshots are."""
    return job.state == "finished" and now - job.state_since > AFTER_FINISH


def keeps(job: Job, stored_id: str, now: datetime) -> bool:
    """Returns whether the object stays. `stored_id` is a snapshot's id, or a launch's digest."""
    return not has_expired(job, now) and (knows(job, stored_id) or _is_older(job, stored_id))


def keeps_pack(job: Job, name: str, listed: Collection[str], now: datetime) -> bool:
    """`listed` has the packs of the kept snapshots. A pending one uses only those, and its own."""
    snapshot_id, pending = name.partition("/")[0], job.pending_snapshot
    is_wanted = name in listed or (pending is not None and pending.id == snapshot_id)
    return not has_expired(job, now) and (is_wanted or _is_older(job, snapshot_id))


def _is_older(job: Job, stored_id: str) -> bool:
    """Such a snapshot stays: the table lost its job, and the owner registered that again."""
    taken = taken_at(stored_id)
    return taken is not None and taken < job.created_at - SECOND


def knows(job: Job, stored_id: str) -> bool:
    ids = {each.id for each in (*job.snapshots.kept, job.pending_snapshot) if each}
    return stored_id in ids or (stored_id == job.terms.launch_digest and job.state != "finished")


def taken_at(stored_id: str) -> datetime | None:
    try:
        return datetime.strptime(stored_id.partition("-")[0], "%Y%m%dT%H%M%S%z")
    except ValueError:
        return None


def listed(job: Job, now: datetime) -> list[Snapshot]:
    """Returns the snapshots that can still be had, the newest first."""
    return [] if has_expired(job, now) else list(reversed(job.snapshots.kept))
