"""Removing old snapshots, abandoned uploads, and the launches of finished jobs."""

from leaseguard.model.job import Job
from leaseguard.model.times import utcnow
from leaseguard.runtime.guard import Guard, logger
from leaseguard.snapshots.rules import retention


def sweep_bucket(guard: Guard) -> None:
    # The bucket is read first, since a job names its pending snapshot before any of it is stored.
    everything = list(guard.snapshot_store.everything())
    jobs = guard.table.get_many(Job, [(stored.job,) for stored in everything])
    by_id = {job.id: job for job in jobs}
    for stored in everything:
        # A missing or damaged job may mean that the table is being restored, so its objects stay.
        if (job := by_id.get(stored.job)) and not retention.keeps(job, stored.id, utcnow()):
            guard.snapshot_store.remove(stored)
            logger.info("removed", key=stored.key, was_complete=stored.upload_id is None)
