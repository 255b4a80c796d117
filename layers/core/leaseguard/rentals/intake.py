"""The steps from a provider's list to the stored records of its rentals and their jobs."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from leaseguard.budgets.rules import limit_findings, stagger
from leaseguard.jobs.rules import binding, lifecycle, lost_launches
from leaseguard.jobs.storage import change_job
from leaseguard.model.account import Known, Reading
from leaseguard.model.errors import Conflict, Damaged
from leaseguard.model.provider import FASTEST_LOOK
from leaseguard.model.rental import RentalRecord, View
from leaseguard.model.times import EPOCH, utcnow
from leaseguard.providers.protocol import Provider
from leaseguard.rentals import reads, recording
from leaseguard.rentals.rules import disks, updates
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard

_DIRECT_READS = 60  # This is a third of a minute's quota. Other ids wait for the next pass.
WRITING_SECONDS = 45  # A pass writes for this long at most, and leaves the rest to later passes.


class Changes(NamedTuple):
    by_job: dict[str, list[str]]  # These rental ids are observed again with their job.
    jobless: list[RentalRecord]


def complete(
    guard: Guard, provider: Provider, known: Known, listed: View, last: Reading, *, is_extra: bool
) -> tuple[Known, View, Reading]:
    """Adds all that the provider can tell beyond its list, and loads the records concerned."""
    most = _DIRECT_READS
    if is_extra and provider.spare_calls is not None:
        most = min(most, max(provider.spare_calls, 1))

    unindexed = frozenset(reads.unrecorded(known, listed))
    known = _with_records(guard, known, sorted({*unindexed, *reads.may_be_stale(known, listed)}))
    view = reads.complete(
        provider, known, replace(listed, source="pass", unindexed=unindexed), most
    )
    # A list proves no run until it is stored, so a look soon after the last skips extra calls.
    is_quick = utcnow() - (last.read_at or EPOCH) < 2 * FASTEST_LOOK and is_extra
    if not is_quick:
        view, last = reads.date_ends(provider, known, view, last)
    if updates.may_be_for_credit(known, view):
        funds = guard.reading(known.account, "poll_escrow")
        if not (is_quick and reads.has_ample_credit(funds)):
            view = reads.check_credit(provider, view, funds)
    return known, view, last


def _with_records(guard: Guard, known: Known, ids: list[str]) -> Known:
    more = {record.id: record for record in recording.load_records(guard, known.account, ids)}
    damaged = known.damaged | (set(ids) - more.keys())
    return replace(known, rentals=known.rentals | more, damaged=damaged)


def take_in(guard: Guard, known: Known, view: View, changes: Changes) -> bool:
    """Stores the changes, jobs first, and updates `known`. Returns False if some must wait."""
    until, now, (by_job, jobless) = time.monotonic() + WRITING_SECONDS, utcnow(), changes
    near, earlier = _foresee(known, by_job, view)

    def take_in_job(job_id: str) -> None:
        # Listed rentals go first, so that no job looks lost between two transactions.
        ids = sorted(by_job[job_id], key=lambda id_: id_ not in view.rentals)
        for batch in parallel.chunks(ids, recording.AT_ONCE):
            if time.monotonic() < until:
                with suppress(Damaged):  # `unreadable.doubts` reports the damaged record.
                    job, records = recording.observe(
                        guard, known.account, job_id, batch, view, head_start=earlier.get(job_id)
                    )
                    known.rentals.update({record.id: record for record in records})
                    if job and (job.state != "finished" or job.policy):
                        known.note(job)

    in_order = dict.fromkeys([*earlier, *near, *by_job])
    try:
        parallel.for_each([job_id for job_id in in_order if job_id in by_job], take_in_job)
    finally:
        for batch in parallel.chunks(jobless):
            if time.monotonic() < until:
                with suppress(Conflict):  # Another writer was first, and the next pass looks again.
                    guard.table.commit(batch)
                    known.rentals.update({record.id: record.stored() for record in batch})
    # If a job's rental is in doubt, the key may be another account's, and would see no launch.
    is_whole = time.monotonic() < until
    if is_whole and not any(r.doubt and known.job_of(r.id) for r in known.rentals.values()):
        for job in list(known.jobs.values()):
            if lifecycle.launch_is_missed(job, now):
                known.jobs[job.id] = change_job(guard, job.id, lifecycle.miss_launch)
    return is_whole


def changes(guard: Guard, known: Known, view: View) -> Changes:
    """Folds the view into `known`, in place, and returns what must be stored."""
    expected = lost_launches.matches(known, view, guard.config.account(known.account).orphan_after)
    by_job, jobless, now = defaultdict(list), [], utcnow()
    for stored in list(known.rentals.values()):
        record = known.rentals[stored.id] = binding.settle(updates.fold(stored, view, now), now)
        claimants = [*updates.claimants(record, known), *filter(None, [expected.get(record.id)])]
        unfinished = next((job_id for job_id in claimants if job_id in known.jobs), None)
        if unfinished and (record is not stored or unfinished != record.job):
            by_job[unfinished].append(record.id)
        elif record is not stored and claimants:
            by_job[claimants[0]].append(record.id)
        elif record is not stored:
            jobless.append(updates.silence_if_inventoried(record, known))
    return Changes(by_job, jobless)


def note_mounts(guard: Guard, known: Known) -> None:
    """Stores when each volume lost its last mount, which no provider tells."""
    for batch in parallel.chunks(list(disks.changed_mounts(known, utcnow()))):
        with suppress(Conflict):  # The next pass looks again.
            guard.table.commit(batch)
            known.rentals.update({record.id: record.stored() for record in batch})


def _foresee(
    known: Known, by_job: dict[str, list[str]], view: View
) -> tuple[list[str], dict[str, timedelta]]:
    """Returns the changed jobs that will be near a limit, and the head starts that jobs need."""
    now = utcnow()
    changed = (
        lifecycle.observe(known.jobs[job_id], [known.rentals[id_] for id_ in ids], view.clock, now)
        for job_id, ids in by_job.items()
        if job_id in known.jobs
    )
    near = [
        job
        for job in changed
        if limit_findings.may_need_attention(job, view.clock, now, stagger.LOOK_AHEAD)
    ]
    armed = [job for job in known.jobs.values() if job.is_busy and job.id not in by_job]
    return [job.id for job in near], stagger.head_starts([*near, *armed], view.clock, now)
