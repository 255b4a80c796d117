"""Which of a job's objects in the bucket are still wanted."""

from datetime import datetime

from leaseguard.model.job import Job
from leaseguard.model.times import DAY

AFTER_FINISH = 30 * DAY


def has_expired(job: Job, now: datetime) -> bool:
    """Never for an unfinished job, however old its snapshots are."""
    return job.state == "finished" and now - job.state_since > AFTER_FINISH


def wanted(job: Job, now: datetime) -> set[str]:
    """Snapshot ids, and the digest of its launch."""
    ids = set() if has_expired(job, now) else {snapshot.id for snapshot in job.snapshots}
    if job.snapshotting:
        ids.add(job.snapshotting.id)
    if job.launch_digest and job.state != "finished":
        ids.add(job.launch_digest)
    return ids
