"""The snapshots that `every` asks for: when the next is due, and since when they have stopped."""

from datetime import datetime, timedelta

from leaseguard.model.agent import REVISION, AgentSeen
from leaseguard.model.job import Job
from leaseguard.model.snapshot import Routine, Snapshot
from leaseguard.model.times import HOUR, MINUTE, SECOND
from leaseguard.snapshots.rules import archives, members

STALE_AFTER = 3  # A job's snapshots are stale after this many intervals.
LONGEST = 6 * HOUR  # A snapshot gets this long while its agents report that they work on it.
_FIRST_WITHIN = 2 * MINUTE  # An early first snapshot shows a mistake while its owner watches.
_FIRST_RETRY = MINUTE
_TO_BEGIN_AND_VERIFY = 10 * SECOND


def follow(job: Job, now: datetime) -> Job:
    """Starts the routine once a workload has begun, since an image may take long to come up."""
    routine = job.snapshots.routine
    if job.every is None:
        return job.with_snapshots(routine=None) if routine else job
    has_begun = routine or job.hook or any(agent.started_boot for agent in members.present(job))
    return job.with_snapshots(routine=Routine(since=now)) if has_begun and not routine else job


def is_able(agent: AgentSeen) -> bool:
    return agent.revision >= REVISION and not agent.beside


def due_at(job: Job) -> datetime | None:
    """Returns when the next begins, so that it is verified before the last is one interval old."""
    routine, every = job.snapshots.routine, job.every
    if routine is None or every is None or job.state != "running" or job.collection:
        return None
    if job.snapshots.hook_restore or job.snapshots.unreleased:
        return None
    if job.paths and not any(map(is_able, members.present(job))):
        return None
    last = job.snapshots.kept[-1] if job.snapshots.kept else None
    if failure := routine.failure:
        at = failure.at + min(_FIRST_RETRY * (1 << min(failure.count - 1, 20)), every)
    elif last is None or last.created_at < routine.since:
        at = routine.since + min(every / 2, _FIRST_WITHIN)
    else:
        took = last.seconds * SECOND
        lead = min(2 * took + max(every / 20, _TO_BEGIN_AND_VERIFY), every / 3)
        at = last.created_at + max(every - lead, took + every / 10)
    return at.replace(microsecond=0)


def newest_sound(job: Job) -> Snapshot | None:
    return next((each for each in archives.lineage(job) if each.is_sound), None)


def is_stale(job: Job, now: datetime) -> bool:
    routine = job.snapshots.routine
    if routine is None or job.every is None or job.collection:
        return False
    newest = newest_sound(job)
    since = max(routine.since, newest.created_at if newest else routine.since)
    return now - since > STALE_AFTER * job.every


def report_within(job: Job, now: datetime) -> timedelta | None:
    """Returns how soon an agent must report to get its order in time, or None if none is coming."""
    if job.every is None or job.is_busy:
        return None
    if job.pending_snapshot:  # A result is reported at once, so these reports only show life.
        return min(job.every / 3, 15 * SECOND) if job.pending_snapshot.begun else timedelta(0)
    return at - now if (at := due_at(job)) else None
