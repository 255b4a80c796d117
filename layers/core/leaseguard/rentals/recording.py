"""Storing what a view shows, with each job and its rentals in one transaction."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from leaseguard.budgets.rules import charges, overruns, stagger
from leaseguard.jobs.rules import binding, lifecycle, naming
from leaseguard.jobs.storage import save_job, save_rental
from leaseguard.model.account import Known, Reading
from leaseguard.model.errors import Refused, RemoteError
from leaseguard.model.job import FEW_RENTALS, Job
from leaseguard.model.rental import RentalRecord, View
from leaseguard.model.times import Clock, utcnow
from leaseguard.rentals import reads
from leaseguard.rentals.rules import updates
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard, until_committed

AT_ONCE = 80  # This many rentals are observed at once, since they share one transaction.
BRIEF_SECONDS = 4  # This limits a read that somebody waits for, or that must not delay a close.


def load_records(guard: Guard, account: str, ids: Sequence[str]) -> list[RentalRecord]:
    """Returns the records, with a blank for each id that has none. Damaged ones are left out."""
    stored = guard.table.get_many(RentalRecord, [(account, id_) for id_ in ids])
    by_id, now = {record.id: record for record in stored}, utcnow()
    return [
        by_id.get(id_) or RentalRecord(account=account, id=id_, known_since=now)
        for id_ in dict.fromkeys(ids)
        if id_ not in stored.damaged
    ]


def observe(
    guard: Guard,
    account: str,
    job_id: str | None,
    ids: Sequence[str],
    view: View,
    patience: timedelta = updates.TIME_TO_APPEAR,
    head_start: timedelta | None = None,
) -> tuple[Job | None, list[RentalRecord]]:
    """Applies the view to these rentals, and to the job that they do or may belong to."""
    if view.listed_until is None:
        view = reads.with_memory(view, guard.table.under(Reading, account))

    def try_once() -> tuple[Job | None, list[RentalRecord]]:
        job = guard.table.get(Job, job_id) if job_id else None
        stored, now = load_records(guard, account, ids), utcnow()
        folded = [binding.settle(updates.fold(r, view, now, patience), now) for r in stored]
        # A pod that its job may go back to stays as recorded, so that the job misses no change.
        waiting = {old.id for old in stored if job and job.may_go_back_to(account, old.id)}
        for place, old in enumerate(stored):
            if old.id in waiting and folded[place] is not old:
                folded[place] = updates.as_last_shown(old, view)
        if job is None or job.account != account:
            return None, list(map(partial(_save_alone, guard, job_id), stored, folded))
        after = job
        for place, record in enumerate(folded):
            after, folded[place] = binding.spare_if_unsaved(after, record, view.clock, now)
        if job.state == "finished":
            return _after_finish(guard, job, after, stored, folded, view.clock, now)
        for place, record in enumerate(folded):
            bound = _bind_by_evidence(guard, record, job)
            after, folded[place] = naming.check_newcomer(
                after, stored[place], bound, view.clock, now
            )
        changed = [
            new
            for old, new in zip(stored, folded, strict=True)
            if new is not old
            and (job.id in (new.job, old.job, new.released_from) or new.activity or old.activity)
        ]
        own = [record for record in changed if record.job == job.id and record.id not in waiting]
        after = stagger.start_earlier(lifecycle.observe(after, own, view.clock, now), head_start)
        saved = save_job(guard, job, after, view.clock, now, changed)
        written = {record.id: charges.file(record, after).stored() for record in changed}
        return saved, [written.get(record.id, record) for record in folded]

    return until_committed(try_once)


def current_job(guard: Guard, record: RentalRecord, job: Job) -> Job | None:
    return guard.table.get(Job, record.job) if record.job and record.job != job.id else None


def _after_finish(
    guard: Guard,
    before: Job,
    job: Job,
    stored: list[RentalRecord],
    folded: list[RentalRecord],
    clock: Clock,
    now: datetime,
) -> tuple[Job, list[RentalRecord]]:
    """Closes any rental that a finished job left behind, and counts each unseen run to the job."""
    after = []
    for old, new in zip(stored, folded, strict=True):
        job, record = binding.after_finish(job, old, new, clock, now)
        after.append(record)
    job, pairs = overruns.tell(job, before, clock, now), list(zip(stored, after, strict=True))
    counted = {
        new.id: new
        for old, new in pairs
        if job.rental(new.id) != before.rental(new.id) or binding.was_left_behind(old, new, job)
    }
    saved = save_job(guard, before, job, clock, now, list(counted.values())) if counted else job
    return saved, [
        charges.file(new, job).stored()
        if new.id in counted
        else _save_alone(guard, job.id, old, new)
        for old, new in pairs
    ]


def _bind_by_evidence(guard: Guard, record: RentalRecord, job: Job) -> RentalRecord:
    if record.released_from == job.id:
        return record
    try:
        how = "the mark in its environment"
        return binding.bind(record, job, current_job(guard, record, job), how, utcnow())
    except Refused:  # Another job or a close has the rental already, or this job is full.
        return record


def _save_alone(
    guard: Guard, job_id: str | None, old: RentalRecord, new: RentalRecord
) -> RentalRecord:
    """Saves the record, unless another job has taken it. A pass then stores it with that job."""
    return save_rental(guard, old, new) if old.job in (None, job_id) else old


def read(
    guard: Guard, account: str, job: Job | None, ids: Sequence[str], seconds: float = BRIEF_SECONDS
) -> tuple[View, list[RentalRecord]]:
    """Returns a fresh view of these rentals, and their records. Raises RemoteError on failure."""
    readings = guard.table.under(Reading, account)
    reads.respect_wait(readings, utcnow())
    last = reads.own_reading(readings, account)
    if last.read_at is None and guard.config.account(account).traits.can_halt:
        # Until a pass has read the account, no clock can date its ticks.
        raise RemoteError("no pass has read the account yet")
    provider, records = guard.provider(last, seconds), load_records(guard, account, ids)
    known = Known(account, {job.id: job} if job else {}, {each.id: each for each in records})

    if len(records) <= FEW_RENTALS:
        view = replace(reads.vouch(provider, provider.find(records), records), source="call")
    else:
        listed = provider.glance(())
        most = None if provider.spare_calls is None else FEW_RENTALS
        view = reads.complete(provider, known, listed, most)
    return reads.date_ends(provider, known, reads.with_memory(view, readings), last)[0], records


def adopt_marked(guard: Guard, job: Job, view: View, also: Iterable[str] = ()) -> None:
    """Takes in the rentals that bear the job's mark, without waiting for a pass."""
    marked = (rental.id for rental in view.rentals.values() if rental.marker == job.id)
    for batch in parallel.chunks(list(dict.fromkeys((*also, *marked))), AT_ONCE):
        observe(guard, job.account, job.id, batch, view)


def refresh(
    guard: Guard,
    account: str,
    job: Job | None,
    ids: Sequence[str],
    patience: timedelta = updates.TIME_TO_APPEAR,
    seconds: float = BRIEF_SECONDS,
) -> View:
    """Reads these rentals now, and stores what has changed. Raises RemoteError on failure."""
    view, records = read(guard, account, job, ids, seconds)
    folded = (binding.settle(updates.fold(r, view, utcnow(), patience), utcnow()) for r in records)
    changed = [new.id for old, new in zip(records, folded, strict=True) if new is not old]
    for batch in parallel.chunks(changed, AT_ONCE):
        observe(guard, account, job.id if job else None, batch, view, patience)
    return view
