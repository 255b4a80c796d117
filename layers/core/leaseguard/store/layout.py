"""How a record becomes an item of the one table, and back.

An item is its key, `format`, `revision`, and the record as one JSON string in `data`, which
botocore reads four times faster than a map. The sparse index `shelves` lists what passes need, so
that they never read what has finished. It also lists the events and findings of each job and
rental, so that a call about one reads no others.
"""

import json
import zlib
from collections.abc import Callable
from typing import Any

from leaseguard.model.errors import Damaged
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.record import KEYS, FeedEntry, Record
from leaseguard.model.rental import RentalRecord
from leaseguard.model.tenant import Tenant
from leaseguard.store import packing
from leaseguard.store.upgrades import FORMAT, upgrade

LAST_NUMBER = 10**12 - 1  # This is the largest number that fits a key.
NOBODY = "-"  # In an index, this stands for no job or no rental. No id begins with it.
_COMPRESS_FROM = 100_000  # DynamoDB allows 400 KB in an item.
Item = dict[str, Any]
Part = str | int


def _job_index(job: Job) -> tuple[str, str]:
    if job.state == "finished":
        return "finished-jobs", join(f"{job.state_since:%Y-%m-%dT%H:%M:%S}", job.id)
    return "jobs", join(job.account, job.id)


def _rental_index(rental: RentalRecord) -> tuple[str, str] | None:
    if rental.activity:
        return "closing-rentals", join(rental.account, rental.id)
    if rental.is_open or rental.charges:
        return "rentals" if rental.is_open else "unbilled-rentals", join(rental.account, rental.id)
    return None


def history_index(account: str | None, job: str | None, rental: str | None) -> str | None:
    """Returns the index that lists an event: that of its job, or else that of its rental."""
    if job:
        return join("job-story", job)
    return join("rental-story", account, rental) if account and rental else None


def _feed_index(entry: FeedEntry) -> tuple[str, str] | None:
    index = history_index(entry.event.account, entry.event.job, entry.event.rental)
    # The number is reversed so that the newest event sorts first.
    return (index, join(LAST_NUMBER - entry.number)) if index else None


def findings_index(account: str) -> str:
    return join("findings", account)


def _finding_index(finding: Finding) -> tuple[str, str]:
    about = (finding.job or NOBODY, finding.rental or NOBODY)
    return findings_index(finding.account), join(*about, finding.kind, finding.subject)


# Each function gives a record's index, and its place there.
_INDEXES: dict[type[Record], Callable[[Any], tuple[str, str] | None]] = {
    Job: _job_index,
    RentalRecord: _rental_index,
    Tenant: lambda tenant: ("tenants", join(tenant.id)),
    FeedEntry: _feed_index,
    Finding: _finding_index,
}


def join(*parts: Part) -> str:
    """Ends each part in "#", so that one account's prefix never matches another's."""
    return "".join(f"{part:012}#" if isinstance(part, int) else f"{part}#" for part in parts)


def split_key(kind: type[Record], parts: tuple[Part, ...]) -> tuple[str, str]:
    layout = KEYS[kind]
    cut = len(layout.partition)
    return join(layout.name, *parts[:cut]), "#" + join(*parts[cut:])


def key(kind: type[Record], parts: tuple[Part, ...]) -> Item:
    partition, sort = split_key(kind, parts)
    return {"pk": {"S": partition}, "sk": {"S": sort}}


def key_of(record: Record) -> Item:
    layout = KEYS[type(record)]
    return key(type(record), tuple(getattr(record, f) for f in layout.partition + layout.sort))


def name_of(item: Item) -> str:
    """Returns the last part of an item's key, such as a job's or a rental's id."""
    return str(item["pk"]["S"] + item["sk"]["S"]).rstrip("#").rpartition("#")[2]


def to_item(record: Record) -> Item:
    record.check()
    data = record.model_dump_json(exclude_defaults=True)
    is_packed = isinstance(record, Job | RentalRecord) or len(data) >= _COMPRESS_FROM
    item = key_of(record) | {
        "format": {"N": str(FORMAT)},
        "revision": {"N": str(record.revision + 1)},
        "data": {"B": packing.pack(data)} if is_packed else {"S": data},
    }
    if (index_of := _INDEXES.get(type(record))) and (indexed := index_of(record)):
        item |= {"shelf": {"S": indexed[0]}, "place": {"S": indexed[1]}}
    return item


def place_of(record: Record) -> str:
    return (_INDEXES[type(record)](record) or ("", ""))[1]


def text_of(item: Item) -> str:
    """Returns the record's JSON."""
    return str(item["data"].get("S") or packing.unpack(item["data"]["B"]))


def from_item(kind: type[Any], item: Item) -> Any:
    try:
        version, stored = int(item["format"]["N"]), text_of(item)
        if version > FORMAT:
            raise Damaged(f"{name_of(item)} was stored by a later release; deploy that release")
        if version < FORMAT:
            stored = json.dumps(upgrade(KEYS[kind].name, version, json.loads(stored)))
        # The revision is spliced into the JSON, which saves a second copy of each record.
        fields = stored[1:]
        data = f'{{"revision":{item["revision"]["N"]}{"" if fields == "}" else ","}{fields}'
        record = kind.model_validate_json(data)
        record.model_fields_set.clear()  # Nothing reads this set, and it takes 2 KB for each job.
        return record
    except (LookupError, ValueError, TypeError, AttributeError, StopIteration, zlib.error):
        raise Damaged(f"the stored record of {name_of(item)} cannot be opened") from None
