"""Which records of an earlier copy of the table go back into it.

A record that is still whole stays, since it knows of the money and the snapshots since then.
"""

from collections.abc import Iterable
from datetime import datetime

from leaseguard.model.event import Cursor, Event, FeedEntry, Outbox, Record
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.rental import Recount, RentalRecord
from leaseguard.model.token import Token
from leaseguard.model.transaction import CloseRequest
from leaseguard.snapshots.rules import retention

_PASSING = (Outbox, Finding, CloseRequest, Recount)  # The guard itself deletes these.


def goes_back(old: Record, present: Record | None, revoked: set[str]) -> bool:
    """`present` is None if the record is missing or cannot be opened."""
    if present is None:
        return not isinstance(old, _PASSING) and not (isinstance(old, Token) and old.id in revoked)

    # These were lost and then made anew, by the guard or by an orchestrator.
    match old, present:
        case Job(), Job():
            return present.created_at > old.created_at
        case RentalRecord(), RentalRecord():
            return present.known_since > old.known_since
        case Cursor(), Cursor():
            return present.number < old.number
        case FeedEntry(), FeedEntry():
            return present.event != old.event
    return False


def revoked_tokens(records: Iterable[Record]) -> set[str]:
    events: list[Event] = []
    for record in records:
        events += record.events if isinstance(record, Outbox) else ()
        events += [record.event] if isinstance(record, FeedEntry) else ()
    return {str(event.evidence["token_id"]) for event in events if event.type == "token.revoked"}


def later_snapshot(job: Job, stored_ids: Iterable[str], as_of: datetime) -> str | None:
    """The newest in the bucket that this copy of the job does not know. A sweep would remove it."""
    unknown = (each for each in stored_ids if not retention.knows(job, each))
    return max(
        (each for each in unknown if (retention.taken_at(each) or as_of) > as_of), default=None
    )


def as_put_back(old: Record, now: datetime) -> Record:
    """Its numbers jump past any that it has had, since AWS takes a workflow's name only once."""
    ahead = int(now.timestamp())
    if isinstance(old, Job | RentalRecord):
        return old.but(revision=ahead, generation=ahead)
    return old.but(revision=ahead)
