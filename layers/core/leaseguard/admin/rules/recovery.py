"""Which records of an earlier copy of the table go back into it.

A record that is still whole stays, since it knows of the money and the snapshots since then.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime

from leaseguard.jobs.rules import states
from leaseguard.model.event import KEYS, Cursor, Event, FeedEntry, Outbox, Record
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import SECOND
from leaseguard.model.token import Token
from leaseguard.snapshots.rules import retention

_NUMBERS_SKIPPED = 1_000_000


def goes_back(old: Record, present: Record | None, revoked: set[str]) -> bool:
    """`present` is None if the record is missing or cannot be opened."""
    if present is None:
        return not KEYS[type(old)].is_transient and not (
            isinstance(old, Token) and old.id in revoked
        )

    # These were lost and then made anew, by the guard or by an orchestrator.
    match old, present:
        case Job(), Job():
            return present.created_at > old.created_at and not present.snapshots.kept
        case RentalRecord(), RentalRecord():
            return present.known_since > old.known_since
        case Cursor(), Cursor():
            return present.number < old.number
        case FeedEntry(), FeedEntry():
            return present.event != old.event
    return False


def events_in(records: Iterable[Record]) -> Iterator[Event]:
    for record in records:
        yield from record.events if isinstance(record, Outbox) else ()
        yield from [record.event] if isinstance(record, FeedEntry) else ()


def revoked_tokens(events: Iterable[Event]) -> set[str]:
    return {str(event.evidence["token_id"]) for event in events if event.type == "token.revoked"}


def changed_at(
    job: Job, events: Iterable[Event], stored_ids: Iterable[str], as_of: datetime, until: datetime
) -> datetime | None:
    """When the job last changed, if this copy of it is too early to know. It was lost by `until`.

    Such a copy would undo the change, and the sweep would remove a snapshot that it lacks.
    """
    times = [event.at for event in events if event.type.startswith("job.")]
    for stored_id in set(stored_ids) - {snapshot.id for snapshot in job.snapshots.kept}:
        is_under_way = job.pending_snapshot is not None and job.pending_snapshot.id == stored_id
        times.append(as_of + SECOND if is_under_way else retention.taken_at(stored_id) or as_of)
    return max((at for at in times if as_of < at < until), default=None)


def with_earlier_snapshots(present: Job, old: Job) -> Job:
    """One that was registered again and has saved new work stays. Its owner can name the others."""
    known = {snapshot.id for snapshot in present.snapshots.kept}
    earlier = (each for each in old.snapshots.kept if each.id not in known)
    is_anew = present.created_at > old.created_at
    return present.with_snapshots(kept=(*earlier, *present.snapshots.kept)) if is_anew else present


def skip_numbers(head: Cursor, message: str, now: datetime) -> tuple[FeedEntry, Cursor]:
    """Readers may have had events that were lost with the feed, so no number is used again."""
    event = Event(type="guard.restored", at=now, message=message)
    entry = FeedEntry(number=head.number + _NUMBERS_SKIPPED, follows=head.number, event=event)
    return entry, head.replace(number=entry.number)


def as_put_back(old: Record, now: datetime) -> Record:
    """Its numbers jump past any that it has had, since AWS takes a workflow's name only once."""
    ahead = int(now.timestamp())
    if isinstance(old, Job | RentalRecord):
        return states.skip_to(old, ahead).replace(revision=ahead)
    return old.replace(revision=ahead)
