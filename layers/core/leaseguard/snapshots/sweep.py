"""Removing old snapshots, packs that none lists, abandoned uploads, and old launches.

What a job does not need at one moment it never needs again, since a snapshot may use only its own
packs and its parent's. So the sweep takes no lock, and may stall or crash between any two steps.
"""

from collections import defaultdict

from leaseguard.model.job import Job
from leaseguard.model.times import utcnow
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard, logger
from leaseguard.services.snapshot_store import SnapshotStore, Stored
from leaseguard.snapshots.rules import retention


def sweep_bucket(guard: Guard) -> None:
    # The bucket is read first, since a job names its pending snapshot before any of it is stored.
    store, by_job = guard.snapshot_store, defaultdict(list)
    for stored in store.everything():
        by_job[stored.job].append(stored)
    # A missing or damaged job may mean that the table is being restored, so its objects stay.
    jobs = {job.id: job for job in guard.table.get_many(Job, [(id_,) for id_ in by_job])}
    parallel.for_each(list(jobs), lambda id_: _sweep_job(store, jobs[id_], by_job[id_]))


def _sweep_job(store: SnapshotStore, job: Job, own: list[Stored]) -> None:
    now, listed = utcnow(), _listed_packs(store, job, own)
    for stored in own:
        if stored.pack:
            stays = retention.keeps_pack(job, stored.pack, listed, now)
        else:
            is_old_copy = stored.is_copy and now - stored.at > retention.COPIES_STAY
            stays = retention.keeps(job, stored.id, now) and not is_old_copy
        if not stays:
            store.remove(stored)
            logger.debug("removed", key=stored.key, was_complete=stored.upload_id is None)


def _listed_packs(store: SnapshotStore, job: Job, own: list[Stored]) -> set[str]:
    """Returns the packs that the kept snapshots list, or every pack if that is not known."""
    packs = {stored.pack for stored in own if stored.pack}
    if all(retention.keeps(job, stored.id, utcnow()) for stored in own if stored.pack):
        return packs  # No snapshot has been dropped, so the manifests are not worth reading.
    listed: set[str] = set()
    for snapshot in job.snapshots.kept:
        for archive in (each for each in snapshot.archives if each.packed_bytes):
            # Another sweep may have removed the manifest, and newer snapshots may use its packs.
            if (manifest := store.manifest(job.id, snapshot.id, archive.member)) is None:
                logger.warning("a manifest is missing", job=job.id, snapshot=snapshot.id)
                return packs
            listed |= manifest.sizes.keys()
    return listed
