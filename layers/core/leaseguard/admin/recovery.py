"""Restoring the table from an earlier copy. Only the holder of AWS credentials does this."""

import pkgutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from importlib import import_module

from leaseguard import model
from leaseguard.admin.rules import recovery
from leaseguard.admin.tokens import DEPLOYER
from leaseguard.budgets.rules import tenants
from leaseguard.jobs.rules import lifecycle
from leaseguard.jobs.storage import change_job, load_job, save_job
from leaseguard.model.controls import Hold, HoldRequest
from leaseguard.model.errors import Damaged, Refused
from leaseguard.model.job import Job
from leaseguard.model.record import KEYS, Cursor, FeedEntry, Record
from leaseguard.model.rental import RentalRecord
from leaseguard.model.tenant import Tenant
from leaseguard.model.times import say_time, utcnow
from leaseguard.policies.controls import switch_hold
from leaseguard.providers import registry
from leaseguard.rentals import recording
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard, until_committed
from leaseguard.services.snapshot_store import SnapshotStore
from leaseguard.store import layout
from leaseguard.store.table import Table
from leaseguard.store.upgrades import FORMAT

Records = dict[tuple[str, str], Record]  # The key is the item's `pk` and `sk`.


@dataclass
class Outcome:
    put_back: list[Record] = field(default_factory=list)
    too_early: dict[str, datetime] = field(default_factory=dict)  # Each job last changed then.
    with_both: list[str] = field(default_factory=list)  # These jobs have old and new snapshots.


def hold(guard: Guard) -> None:
    asked = HoldRequest(on=True, note="the table is being restored")
    try:
        switch_hold(guard, asked, DEPLOYER)
    except Damaged:
        guard.table.overwrite(recovery.as_put_back(Hold(), utcnow()))
        switch_hold(guard, asked, DEPLOYER)


def put_back(guard: Guard, copy: Table, as_of: datetime) -> Outcome:
    present, earlier = opened(guard.table), opened(copy)
    revoked = recovery.revoked_tokens(recovery.events_in(present.values()))
    lost = {
        k: old for k, old in earlier.items() if recovery.goes_back(old, present.get(k), revoked)
    }
    outcome = Outcome(too_early=too_early(guard.snapshot_store, lost, present, as_of))

    for key, old in lost.items():
        if isinstance(old, Job) and old.id in outcome.too_early:
            continue
        # The newer event is announced again, and so gets a new number.
        if isinstance(newer := present.get(key), FeedEntry):
            guard.table.announce(newer.event.replace(alert="none"))
        guard.table.overwrite(recovery.as_put_back(old, utcnow()))
        outcome.put_back.append(old)

    _catch_up(guard, [each for each in outcome.put_back if isinstance(each, Job)], earlier)
    for key in earlier.keys() - lost.keys():
        if isinstance(old := earlier[key], Job) and isinstance(job := present.get(key), Job):
            outcome.with_both += _add_snapshots(guard, job, old)
    until_committed(lambda: _recount_tenants(guard.table))
    until_committed(lambda: _tell(guard.table, outcome, as_of))
    return outcome


def too_early(
    store: SnapshotStore, copies: Records, present: Records, as_of: datetime
) -> dict[str, datetime]:
    """Returns the jobs that changed after their copies were made, each with the time."""
    stored: dict[str, list[str]] = defaultdict(list)
    events = defaultdict(list)
    for each in store.everything():
        stored[each.job] += [each.id] if each.upload_id is None else []
    for event in recovery.events_in(present.values()):
        events[event.job].append(event)

    found = {}
    for key, job in copies.items():
        if isinstance(job, Job):
            until = anew.created_at if isinstance(anew := present.get(key), Job) else utcnow()
            found[job.id] = recovery.changed_at(job, events[job.id], stored[job.id], as_of, until)
    return {job: at for job, at in found.items() if at}


def _catch_up(guard: Guard, jobs: list[Job], earlier: Records) -> None:
    """Applies later changes of rentals to the jobs that were put back.

    No pass would do so, since the rentals' records already have those changes.
    """
    changed = defaultdict(list)
    for key, record in opened(guard.table).items() if jobs else ():
        if isinstance(record, RentalRecord) and record.job:
            old, numbers = earlier.get(key), {"revision", "generation"}
            if old is None or old.model_dump(exclude=numbers) != record.model_dump(exclude=numbers):
                changed[record.job].append(record.id)

    def observe(job_id: str, ids: Sequence[str]) -> None:
        job = load_job(guard, job_id)
        records, clock = recording.load_records(guard, job.account, ids), guard.clock(job.account)
        caught_up = lifecycle.observe(job, records, clock, utcnow())
        save_job(guard, job, caught_up, clock, utcnow(), records)

    for job in (each for each in jobs if each.state != "finished"):
        for batch in parallel.chunks(changed[job.id], recording.AT_ONCE):
            until_committed(partial(observe, job.id, batch))


def _add_snapshots(guard: Guard, job: Job, old: Job) -> list[str]:
    if recovery.with_earlier_snapshots(job, old).snapshots.kept == job.snapshots.kept:
        return []
    change_job(guard, job.id, lambda latest, *_: recovery.with_earlier_snapshots(latest, old))
    return [job.id]


def _tell(table: Table, outcome: Outcome, as_of: datetime) -> None:
    message = f"{len(outcome.put_back):,} records were put back as they were at {say_time(as_of)}."
    head = table.get(Cursor, "feed") or Cursor(name="feed")
    table.commit(recovery.skip_numbers(head, message, utcnow()))


def all_kinds() -> dict[str, type[Record]]:
    """Returns each kind of record by name. A kind is registered when its module is loaded."""
    registry.load_whole()
    for module in pkgutil.iter_modules(model.__path__):
        import_module(f"{model.__name__}.{module.name}")
    return {key.name: kind for kind, key in KEYS.items()}


def opened(table: Table) -> Records:
    """Returns every record that can be opened, by key."""
    records, kinds = {}, all_kinds()
    for item in table.scan():
        if int(item.get("format", {}).get("N", 0)) > FORMAT:
            raise Refused("a later release has written to the table; install that release first")
        with suppress(Damaged, KeyError):
            key = item["pk"]["S"], item["sk"]["S"]
            records[key] = layout.from_item(kinds[key[0].partition("#")[0]], item)
    return records


def _recount_tenants(table: Table) -> None:
    # The tenants are read first, so that a job which changes meanwhile makes the write fail.
    stored = [record for record in opened(table).values() if isinstance(record, Tenant)]
    jobs = (
        [record for record in opened(table).values() if isinstance(record, Job)] if stored else []
    )
    for tenant in stored:
        if (counted := tenants.recount(tenant, jobs)) != tenant:
            table.save(counted)
