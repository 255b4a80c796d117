"""Mending the table from an earlier copy of it. Only the holder of AWS credentials does this."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from leaseguard.admin.rules import recovery
from leaseguard.budgets.rules import tenants
from leaseguard.model.errors import Damaged, Refused
from leaseguard.model.event import FeedEntry, Record
from leaseguard.model.job import Job
from leaseguard.model.tenant import Tenant
from leaseguard.model.times import utcnow
from leaseguard.runtime.guard import Guard, until_committed
from leaseguard.services.snapshot_store import SnapshotStore
from leaseguard.store import layout
from leaseguard.store.table import Table
from leaseguard.store.upgrades import FORMAT

_KINDS = {each.name: kind for kind, each in layout.LAYOUTS.items()}


@dataclass
class Outcome:
    put_back: list[Record] = field(default_factory=list)
    too_early: dict[str, str] = field(default_factory=dict)  # A later snapshot's id, by job.


def put_back(guard: Guard, copy: Table, as_of: datetime) -> Outcome:
    present = opened(guard.table)
    revoked = recovery.revoked_tokens(present.values())
    lost = {
        key: old
        for key, old in opened(copy).items()
        if recovery.goes_back(old, present.get(key), revoked)
    }
    outcome = Outcome(too_early=later_snapshots(guard.snapshot_store, lost.values(), as_of))

    for key, old in lost.items():
        if isinstance(old, Job) and old.id in outcome.too_early:
            continue
        if isinstance(newer := present.get(key), FeedEntry):  # It gets a new number.
            guard.table.announce(newer.event.but(alert="none"))
        guard.table.overwrite(recovery.as_put_back(old, utcnow()))
        outcome.put_back.append(old)

    until_committed(lambda: _recount_tenants(guard.table))
    return outcome


def later_snapshots(
    store: SnapshotStore, records: Iterable[Record], as_of: datetime
) -> dict[str, str]:
    stored = defaultdict(list)
    for each in store.everything():
        if each.upload_id is None:
            stored[each.job].append(each.id)
    jobs = (record for record in records if isinstance(record, Job))
    later = {job.id: recovery.later_snapshot(job, stored[job.id], as_of) for job in jobs}
    return {job: snapshot for job, snapshot in later.items() if snapshot}


def opened(table: Table) -> dict[tuple[str, str], Record]:
    """All that can be opened, by key."""
    records = {}
    for item in table.scan():
        if int(item.get("format", {}).get("N", 0)) > FORMAT:
            raise Refused("a later release has written to the table; install that release first")
        with suppress(Damaged, KeyError):
            key = item["pk"]["S"], item["sk"]["S"]
            records[key] = layout.from_item(_KINDS[key[0].partition("#")[0]], item)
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
