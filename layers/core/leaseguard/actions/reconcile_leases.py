"""The provider's list against jobs and inventory, both ways."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from leaseguard.actions import leaks, observing, passes, recounts, seeing
from leaseguard.actions.guard import Guard
from leaseguard.actions.saving import change_job, within_tenants
from leaseguard.model.account import Known
from leaseguard.model.errors import Conflict, Damaged
from leaseguard.model.finding import Finding
from leaseguard.model.rental import RentalRecord, View
from leaseguard.model.times import utcnow
from leaseguard.providers.runpod.reader import RunPod
from leaseguard.rules import blind_spots, budgets, crowds, launches, lifecycle, rentals, sightings
from leaseguard.rules.drift import Drift

DIRECT_READS = 60  # a third of RunPod's quota for a minute; the rest wait for the next pass
WRITING_SECONDS = 45  # a great many new rentals are taken in over several passes


def reconcile_leases(guard: Guard, account: str) -> None:
    last, known, started_at = guard.reading(account), guard.known(account), utcnow()
    known = replace(known, has_had_jobs=last.has_had_jobs or bool(known.jobs))
    if (sight := passes.look(guard, last, started_at)) is None:
        return

    provider, view = sight
    known = _with_records(guard, known, sorted(seeing.unrecorded(known, view)))
    view = seeing.complete(provider, known, view, DIRECT_READS)
    if sightings.may_be_for_credit(known, view):
        view = seeing.check_credit(provider, view, guard.reading(account, "poll_escrow"))
    good = blind_spots.succeeded(last, view, started_at).but(has_had_jobs=known.has_had_jobs)
    if (reading := passes.record_reading(guard, good)) is None:
        return
    try:
        _take_in(guard, known, view)
    finally:  # one job that cannot be stored hides no finding
        now = utcnow()
        drift = Drift(guard.config.account(account), known, view.clock, now)
        findings = within_tenants(guard, drift.findings(), known.jobs, view.clock)
        findings = leaks.give_notice(guard, drift, findings)
        passes.report(
            guard,
            account,
            reading.owner,
            [*findings, *blind_spots.doubts(known, view.clock, now)],
            undecided=lambda finding: _is_undecided(finding, known),
            overtaken=drift.is_overtaken,
            unless_replaced=[reading],
        )
    if any(finding.will_close for finding in findings):
        leaks.close_when_due(guard, drift)
    if isinstance(provider, RunPod):
        recounts.recount(guard, provider, account)


def _with_records(guard: Guard, known: Known, ids: list[str]) -> Known:
    more = {record.id: record for record in observing.load_records(guard, known.account, ids)}
    damaged = known.damaged | (set(ids) - more.keys())
    return replace(known, rentals=known.rentals | more, damaged=damaged)


def _take_in(guard: Guard, known: Known, view: View) -> None:
    """Stores what changed, jobs first, and brings `known` up to date."""
    until, now = time.monotonic() + WRITING_SECONDS, utcnow()
    expected = launches.matches(known, view, guard.config.account(known.account).orphan_after)
    by_job, jobless = _changes(known, view, expected)
    near, earlier = _foresee(known, by_job, view)

    def take_in_job(job_id: str) -> None:
        # Those that bill go first, so that no job looks lost between two transactions.
        ids = sorted(by_job[job_id], key=lambda id_: id_ not in view.rentals)
        for batch in passes.chunks(ids, observing.AT_ONCE):
            if time.monotonic() < until:
                with suppress(Damaged):  # `doubts` reports it
                    job, records = observing.observe(
                        guard, known.account, job_id, batch, view, head_start=earlier.get(job_id)
                    )
                    known.rentals.update({record.id: record for record in records})
                    if job and job.state != "finished":
                        known.jobs[job.id] = job

    in_order = dict.fromkeys([*earlier, *near, *by_job])
    try:
        passes.for_each([job_id for job_id in in_order if job_id in by_job], take_in_job)
    finally:
        for batch in passes.chunks(jobless):
            if time.monotonic() < until:
                with suppress(Conflict):  # somebody knows better; the next pass looks again
                    guard.table.commit(batch)
                    known.rentals.update({record.id: record.stored() for record in batch})
    # With a job's rental in doubt, the key may be another account's, and blind to launches.
    if time.monotonic() < until and not any(
        r.doubt and known.job_of(r.id) for r in known.rentals.values()
    ):
        for job in list(known.jobs.values()):
            if lifecycle.launch_is_missed(job, now):
                known.jobs[job.id] = change_job(guard, job.id, lifecycle.miss_launch)


def _changes(
    known: Known, view: View, expected: dict[str, str]
) -> tuple[dict[str, list[str]], list[RentalRecord]]:
    """The ids to look at again with each job, and the changed records that concern no job."""
    by_job, jobless, now = defaultdict(list), [], utcnow()
    for stored in list(known.rentals.values()):
        record = known.rentals[stored.id] = rentals.settle(sightings.fold(stored, view, now), now)
        claimants = [*sightings.claimants(record, known), *filter(None, [expected.get(record.id)])]
        unfinished = next((job_id for job_id in claimants if job_id in known.jobs), None)
        if unfinished and (record is not stored or unfinished != record.job):
            by_job[unfinished].append(record.id)
        elif record is not stored and claimants:
            by_job[claimants[0]].append(record.id)
        elif record is not stored:
            jobless.append(sightings.unless_inventoried(record, known))
    return by_job, jobless


def _foresee(
    known: Known, by_job: dict[str, list[str]], view: View
) -> tuple[list[str], dict[str, timedelta]]:
    """The changed jobs that will be near a limit, which go first, and the head starts they need."""
    now = utcnow()
    changed = (
        lifecycle.observe(known.jobs[job_id], [known.rentals[id_] for id_ in ids], view.clock, now)
        for job_id, ids in by_job.items()
        if job_id in known.jobs
    )
    near = [
        job
        for job in changed
        if budgets.may_need_attention(job, view.clock, now, crowds.LOOK_AHEAD)
    ]
    armed = [job for job in known.jobs.values() if job.operation and job.id not in by_job]
    return [job.id for job in near], crowds.head_starts([*near, *armed], view.clock, now)


def _is_undecided(finding: Finding, known: Known) -> bool:
    record = known.rentals.get(finding.rental or "")
    doubted = record is not None and record.doubt is not None
    job = known.jobs.get(finding.job or "")
    if finding.kind == "stopped_disk" and job and job.collection:
        return True  # It will be stopped again in minutes.
    return doubted or finding.rental in known.damaged or finding.job in known.damaged
