"""Which snapshots a job keeps: those that it needs, and history in tiers as far as that fits."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from leaseguard.model.job import Job
from leaseguard.model.snapshot import MOST_MEMBERS, Archive, Snapshot
from leaseguard.model.times import DAY, EPOCH, HOUR
from leaseguard.snapshots.rules import archives

NEWEST_KEPT = 3
# The newest sound snapshot of each hour is kept for a day, and that of each day for a week.
TIERS = ((HOUR, DAY), (DAY, 7 * DAY))
MOST_ARCHIVES = 128  # A job must fit one table item, which each of its agents' reports reads.
_MOST_PINNED = 3
PASSED_OVER_STAYS = 7 * DAY


def add(job: Job, snapshot: Snapshot) -> Job:
    """Adds a snapshot, and drops those that no longer have a reason to stay."""
    job, now = job.with_snapshots(kept=(*job.snapshots.kept, snapshot)), snapshot.created_at
    sound = [each for each in archives.lineage(job) if each.is_sound]
    clean = [each for each in sound if not each.is_live]
    pinned = [each for each in job.snapshots.kept if (each.kept_until or EPOCH) > now]
    musts = (*job.snapshots.kept[-NEWEST_KEPT:], *sound[:1], *clean[:1], *pinned[-_MOST_PINNED:])
    needed = _needed(job)

    def with_only(history: Sequence[Snapshot]) -> tuple[Snapshot, ...]:
        whole = {each.id for each in (*musts, *history)}
        kept = (each if each.id in whole else _pruned(each, needed) for each in job.snapshots.kept)
        return tuple(each for each in kept if each.archives)

    history = _in_tiers(job.snapshots.kept, now)
    most_bytes = job.terms.snapshot_method.keep_gb * 10**9 if job.terms.snapshot_method else 0
    while history and not _fits(with_only(history), most_bytes):
        history.pop(0)
    rollback = None if snapshot.is_sound else job.snapshots.rollback
    return job.with_snapshots(kept=with_only(history), rollback=rollback)


def pin(job: Job, snapshot_id: str, now: datetime, span: timedelta = DAY) -> Job:
    """Keeps a snapshot that somebody may need, since routine ones would soon displace it."""

    def pinned(each: Snapshot) -> Snapshot:
        is_due = each.id == snapshot_id and (each.kept_until or EPOCH) < now + span / 2
        return each.replace(kept_until=now + span) if is_due else each

    is_routine = job.state != "finished" and job.every
    return job.with_snapshots(kept=tuple(map(pinned, job.snapshots.kept))) if is_routine else job


def stored_bytes(kept: Sequence[Snapshot]) -> int:
    """Returns at least what the snapshots take together, though they share packs.

    An archive adds no more than its member has sent since the archive before it.
    """
    total, last = 0, dict[str, Archive]()
    for archive in (archive for snapshot in kept for archive in snapshot.archives):
        size, before = archive.packed_bytes or archive.bytes, last.get(archive.member)
        if archive.packed_bytes:
            is_chained = before is not None and archive.sent_bytes >= before.sent_bytes
            size = (
                min(size, archive.sent_bytes - before.sent_bytes) if before and is_chained else size
            )
            last[archive.member] = archive
        total += size
    return total


def _fits(kept: Sequence[Snapshot], most_bytes: int) -> bool:
    count = sum(len(each.archives) for each in kept)
    return count <= MOST_ARCHIVES and stored_bytes(kept) <= most_bytes


def _in_tiers(kept: Sequence[Snapshot], now: datetime) -> list[Snapshot]:
    """Returns the history, with the oldest first."""
    newest = {
        (step, (each.created_at - EPOCH) // step): each.id
        for step, span in TIERS
        for each in kept
        if each.is_sound and now - each.created_at < span
    }
    return [each for each in kept if each.id in newest.values()]


def _needed(job: Job) -> set[tuple[str, str]]:
    """Returns the snapshot and the member of each archive that a restore may ask for."""
    present = (agent for agent in job.agents.values() if job.is_billing(agent.rental))
    found = [
        *archives.sources(job).values(),
        *(archives.source(job, agent.member, agent.inherits) for agent in present),
        *(archives.source(job, member) for member in archives.vacated(job)[:MOST_MEMBERS]),
    ]
    return {(each.snapshot.id, each.archive.member) for each in found if each}


def _pruned(snapshot: Snapshot, needed: set[tuple[str, str]]) -> Snapshot:
    left = tuple(each for each in snapshot.archives if (snapshot.id, each.member) in needed)
    if left == snapshot.archives:
        return snapshot
    return snapshot.replace(
        archives=left, gap=snapshot.gap or "only some of its members are still kept"
    )
