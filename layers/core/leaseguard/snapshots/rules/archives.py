"""Which archive each member is restored from."""

from collections.abc import Collection, Iterable
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from leaseguard.model.job import Job
from leaseguard.model.snapshot import MAIN, Archive, Parent, Snapshot, name_of
from leaseguard.model.stake import NOTHING_SAVED, Saved
from leaseguard.model.values import say_some


class Source(NamedTuple):
    snapshot: Snapshot
    archive: Archive

    @property
    def rental(self) -> str | None:
        """Returns the rental on which the archive was taken."""
        return self.snapshot.members[self.archive.member]


def usable(job: Job) -> list[Snapshot]:
    """Returns the snapshots that the job can restore, with the newest first.

    An agent cannot restore what a hook has saved, nor the other way round.
    """
    return [
        snapshot
        for snapshot in reversed(job.snapshots.kept)
        if (job.paths if snapshot.archives[0].manifest_sha256 else job.hook)
    ]


def lineage(job: Job) -> list[Snapshot]:
    """Returns the usable snapshots, without those that the owner has rolled back."""
    snapshots, rollback = usable(job), job.snapshots.rollback
    chosen = next((each for each in snapshots if rollback and each.id == rollback.snapshot), None)
    if rollback is None or chosen is None:
        return snapshots
    return [each for each in snapshots if not chosen.created_at < each.created_at <= rollback.at]


def source(job: Job, member: str | None, inherits: str | None = None) -> Source | None:
    """Returns the member's newest archive that has no flaw, or else the best flawed one.

    An archive that was cut short is better than an empty one.
    """
    found, names = [], [member, inherits]
    for snapshot in lineage(job):
        name = next((each for each in names if each in snapshot.members), None)
        if archive := snapshot.archive_of(name):
            found.append(Source(snapshot, archive))
            names = [name, archive.inherits, *names]
    chosen = job.snapshots.rollback and job.snapshots.rollback.snapshot
    sound = (each for each in found if not each.archive.flaw or each.snapshot.id == chosen)
    cut_short = (each for each in found if each.archive.flaw in ("cut_short", "torn"))
    return next(chain(sound, cut_short, found), None)


def sources(job: Job) -> dict[str, Source]:
    """Returns the source of each member that is needed to bring the whole job back."""
    snapshots = lineage(job)
    members = dict.fromkeys((*snapshots[0].members, *job.snapshots.awaited)) if snapshots else {}
    gone = superseded(job) if len(members) > 1 else ()
    return {m: found for m in members if m not in gone and (found := source(job, m))}


def superseded(job: Job) -> set[str]:
    """Returns a service's members whose rentals ended while a namesake ran on, as after a move."""
    if job.kind != "service":
        return set()
    last = {rental.id for rental in job.billing} or set(job.stops.last_running)
    over = {r.id for r in job.rentals if r.state in ("stopped", "idle", "ended")} - last
    rental_of = {agent.member: agent.rental for agent in job.agents.values() if agent.member}
    ran_on = {name_of(member) for member, rental in rental_of.items() if rental in last}
    gone = {m for m, rental in rental_of.items() if rental in over and name_of(m) in ran_on}
    return gone - set(job.snapshots.awaited)


def restore_point(job: Job) -> Snapshot | None:
    return oldest(sources(job).values())


def oldest(found: Iterable[Source]) -> Snapshot | None:
    """Returns the oldest of the sources' snapshots, since that one decides what a loss costs."""
    snapshots = (each.snapshot for each in found)
    return min(snapshots, key=lambda snapshot: snapshot.created_at, default=None)


def passed_over(job: Job, used: Snapshot) -> Snapshot | None:
    """Returns the newest snapshot, unless that is the one which a restore has used."""
    return next((each for each in lineage(job)[:1] if each.id != used.id), None)


def saved_at(job: Job | None) -> datetime | None:
    snapshot = restore_point(job) if job and job.snapshots.kept else None
    return snapshot.created_at if snapshot else None


def lacks_its_state(job: Job) -> bool:
    """Returns whether a job that a hook saves runs without some of its saved state.

    An unrestored rental does no harm if as many sound ones run as the snapshot saved.
    """
    found, sound = source(job, MAIN), sum(not rental.unrestored for rental in job.billing)
    return found is not None and sound < min(len(job.billing), len(found.snapshot.rentals))


def vacated(job: Job) -> list[str]:
    """Returns the members whose rentals have ended with no successor, with the latest first."""
    over = {rental.id for rental in job.rentals if rental.state in ("stopped", "idle", "ended")}
    heirs = {agent.inherits for agent in job.agents.values()}
    gone = (a for a in reversed(job.agents.values()) if a.rental in over and not a.inherits)
    return [agent.member for agent in gone if agent.member and agent.member not in heirs]


def saved(job: Job | None, rental_ids: Collection[str]) -> Saved:
    """Returns what the snapshots contain of these rentals.

    The caveat names each member, pod or path that they lack, since a fresh snapshot may lack some.
    """
    if job is None or not job.snapshots.kept or (point := restore_point(job)) is None:
        return NOTHING_SAVED
    agents = [a for a in job.agents.values() if a.rental in rental_ids and a.member]
    found = {str(a): source(job, a.member, a.inherits) for a in agents if not a.replaced}
    holders = [each.snapshot for each in found.values() if each]
    lacks = [f"the files of {agent}" for agent, each in found.items() if each is None]
    lacks += [f"the files of {agent}" for agent in agents if agent.started_empty]
    heard = {agent.rental for agent in agents}
    for rental in (r for r in job.rentals if r.id in rental_ids and r.id not in heard):
        sound = (each for each in lineage(job) if not any(one.flaw for one in each.archives))
        own = [snapshot for snapshot in sound if rental.id in snapshot.rentals][:1]
        holders += own
        is_left_out = rental.state == "stopped" and rental.id not in job.stops.last_running
        if (
            not own
            and rental.started is not None
            and (job.paths or rental.unrestored or is_left_out)
        ):
            lacks.append(f"the files of {rental.id}")
    if found and not holders:
        return Saved(caveat=f"No snapshot holds {say_some(lacks)}.")
    point = min(holders, key=lambda snapshot: snapshot.created_at, default=point)
    paths = {path for each in sources(job).values() for path in each.archive.paths}
    lacks += [path for path in job.paths if path not in paths]
    caveats = [f"It lacks {say_some(lacks)}."] if lacks else []
    caveats += [f"It is not whole: {point.gap}."] if point.gap else []
    return Saved(at=point.created_at, caveat=" ".join(caveats) or None)


def parent_of(job: Job, member: str, inherits: str | None) -> Parent | None:
    """Returns the member's newest archive in packs, whatever its flaws.

    Only a new snapshot drops an old one, so the parent stays for as long as that is pending.
    """
    for name in (member, inherits):
        for snapshot in reversed(job.snapshots.kept):
            if (archive := snapshot.archive_of(name)) and archive.packed_bytes:
                return Parent(
                    snapshot=snapshot.id,
                    member=archive.member,
                    manifest_sha256=str(archive.manifest_sha256),
                    sent_bytes=archive.sent_bytes,
                )
    return None
