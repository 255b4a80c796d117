"""Which of a job's objects in the bucket are still wanted."""

from datetime import datetime

from leaseguard.model.job import Job
from leaseguard.model.times import DAY, SECOND

AFTER_FINISH = 30 * DAY


def has_expired(job: Job, now: datetime) -> bool:
    """Returns False for an unfinished job, however old its snapshots are."""
    return job.state == "finished" and now - job.state_since > AFTER_FINISH


def keeps(job: Job, stored_id: str, now: datetime) -> bool:
    """Returns whether the object stays. `stored_id` is a snapshot's id, or a launch's digest."""
    if has_expired(job, now):
        return False
    # A snapshot that is older than its job stays: the table lost that job, and the owner registered
    # it again.
    taken = taken_at(stored_id)
    return knows(job, stored_id) or (taken is not None and taken < job.created_at - SECOND)


def knows(job: Job, stored_id: str) -> bool:
    ids = {each.id for each in (*job.snapshots.kept, job.pending_snapshot) if each}
    return stored_id in ids or (stored_id == job.terms.launch_digest and job.state != "finished")


def taken_at(stored_id: str) -> datetime | None:
    try:
        return datetime.strptime(stored_id.partition("-")[0], "%Y%m%dT%H%M%S%z")
    except ValueError:
        return None
