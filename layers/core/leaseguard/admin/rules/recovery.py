"""Which records of an earlier copy of the table go back into it.

An intact record stays, since it has the spend and the snapshots since the copy.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime

from leaseguard.jobs.rules import states
from leaseguard.model.event import Event
from leaseguard.model.job import Job
from leaseguard.model.record import KEYS, Cursor, FeedEntry, Outbox, Record
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import SECOND
from leaseguard.model.token import Token
from leaseguard.snapshots.rules import retention

_NUMBERS_SKIPPED = 1_000_000


def goes_back(old: Record, present: Record | None, revoked: set[str]) -> bool:
    """Returns whether `old` goes back. `present` is None if it is missing or cannot be opened."""
    if present is None:
        return not KEYS[type(old)].is_transient and not (
            isinstance(old, Token) and old.id in revoked
        )

    # The old record goes back if it was lost, and the guard or an orchestrator made it anew.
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
    """Returns when the job last changed after this copy of it, or None if it did not.

    The job was lost by `until`. A copy that is too early would undo the change, and the sweep would
    remove a snapshot that the copy lacks.
    """
    times = [event.at for event in events if event.type.startswith("job.")]
    for stored_id in set(stored_ids) - {snapshot.id for snapshot in job.snapshots.kept}:
        is_under_way = job.pending_snapshot is not None and job.pending_snapshot.id == stored_id
        times.append(as_of + SECOND if is_under_way else retention.taken_at(stored_id) or as_of)
    return max((at for at in times if as_of < at < until), default=None)


def with_earlier_snapshots(present: Job, old: Job) -> Job:
    """Adds the old snapshots to a job that was registered again, so its owner can name them."""
    known = {snapshot.id for snapshot in present.snapshots.kept}
    earlier = (each for each in old.snapshots.kept if each.id not in known)
    is_anew = present.created_at > old.created_at
    return present.with_snapshots(kept=(*earlier, *present.snapshots.kept)) if is_anew else present


def skip_numbers(head: Cursor, message: str, now: datetime) -> tuple[FeedEntry, Cursor]:
    """Skips ahead in the feed, since readers may have seen the numbers of lost events."""
    event = Event(type="guard.restored", at=now, message=message)
    entry = FeedEntry(number=head.number + _NUMBERS_SKIPPED, follows=head.number, event=event)
    return entry, head.replace(number=entry.number)


def as_put_back(old: Record, now: datetime) -> Record:
    """Returns the record with its revision and generation past any that it has had.

    AWS accepts a workflow's name only once, so no generation may be used again.
    """
    ahead = int(now.timestamp())
    if isinstance(old, Job | RentalRecord):
        return states.skip_to(old, ahead).replace(revision=ahead)
    return old.replace(revision=ahead)
