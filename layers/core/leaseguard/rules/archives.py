"""Which archive each member is restored from, and so which snapshots a job keeps."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from leaseguard.model.job import Job
from leaseguard.model.snapshot import MOST_MEMBERS, Archive, Snapshot

NEWEST_KEPT = 3


class Source(NamedTuple):
    snapshot: Snapshot
    archive: Archive


def usable(job: Job) -> list[Snapshot]:
    """Newest first. An agent cannot restore what a hook has saved, nor the other way round."""
    return [
        snapshot
        for snapshot in reversed(job.snapshots)
        if (job.paths if snapshot.archives[0].manifest_sha256 else job.hook)
    ]


def lineage(job: Job) -> list[Snapshot]:
    """The usable ones, less those that the owner has rolled back."""
    snapshots, rollback = usable(job), job.rollback
    chosen = next((each for each in snapshots if rollback and each.id == rollback.snapshot), None)
    if rollback is None or chosen is None:
        return snapshots
    return [each for each in snapshots if not chosen.created_at < each.created_at <= rollback.at]


def source(job: Job, member: str | None, inherits: str | None = None) -> Source | None:
    """The member's newest archive that has no flaw. A flawed one is better than none."""
    found = [
        Source(snapshot, archive)
        for snapshot in lineage(job)
        if (archive := snapshot.archive_of(member if member in snapshot.members else inherits))
    ]
    chosen = job.rollback and job.rollback.snapshot
    sound = (each for each in found if not each.archive.flaw or each.snapshot.id == chosen)
    return next(sound, found[0] if found else None)


def sources(job: Job) -> dict[str, Source]:
    """For each member that it takes to bring the whole job back."""
    snapshots = lineage(job)
    members = dict.fromkeys((*snapshots[0].members, *job.awaited)) if snapshots else {}
    return {member: found for member in members if (found := source(job, member))}


def restore_point(job: Job) -> Snapshot | None:
    """Where members' archives differ in age, the oldest is what a loss would cost."""
    snapshots = (each.snapshot for each in sources(job).values())
    return min(snapshots, key=lambda snapshot: snapshot.created_at, default=None)


def saved_at(job: Job | None) -> datetime | None:
    snapshot = restore_point(job) if job and job.snapshots else None
    return snapshot.created_at if snapshot else None


def vacated(job: Job) -> list[str]:
    """The members whose rentals have ended with nobody in their place, the latest first."""
    over = {rental.id for rental in job.rentals if rental.state in ("stopped", "idle", "ended")}
    heirs = {agent.inherits for agent in job.agents.values()}
    gone = (a for a in reversed(job.agents.values()) if a.rental in over and not a.inherits)
    return [agent.member for agent in gone if agent.member and agent.member not in heirs]


def never_saved(job: Job, rental_ids: Collection[str]) -> list[str]:
    """The members of these rentals that no snapshot holds."""
    agents = (
        each for each in job.agents.values() if each.rental in rental_ids and not each.replaced
    )
    return [a.member for a in agents if a.member and not source(job, a.member, a.inherits)]


def add(job: Job, snapshot: Snapshot) -> Job:
    """Later snapshots never displace the last clean one, or a member's last sound archive."""
    job = job.but(snapshots=(*job.snapshots, snapshot))
    last_clean = [each for each in lineage(job) if _is_sound(each)][:1]
    whole = {each.id for each in (*job.snapshots[-NEWEST_KEPT:], *last_clean)}
    present = (agent for agent in job.agents.values() if job.is_billing(agent.rental))
    needed = [
        *sources(job).values(),
        *(source(job, agent.member, agent.inherits) for agent in present),
        *(source(job, member) for member in vacated(job)[:MOST_MEMBERS]),
    ]
    wanted = {(each.snapshot.id, each.archive.member) for each in needed if each}
    kept = (each if each.id in whole else _pruned(each, wanted) for each in job.snapshots)
    return job.but(
        snapshots=tuple(each for each in kept if each.archives),
        rollback=None if _is_sound(snapshot) else job.rollback,
    )


def _pruned(snapshot: Snapshot, wanted: set[tuple[str, str]]) -> Snapshot:
    """A job is one table item, so an old snapshot lists only the archives that are needed."""
    left = tuple(each for each in snapshot.archives if (snapshot.id, each.member) in wanted)
    if left == snapshot.archives:
        return snapshot
    return snapshot.but(
        archives=left, gap=snapshot.gap or "only some of its members are still kept"
    )


def _is_sound(snapshot: Snapshot) -> bool:
    return snapshot.gap is None and not any(archive.flaw for archive in snapshot.archives)
