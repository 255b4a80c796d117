"""Reading the numbered events, for a channel or a caller that keeps a cursor."""

from itertools import count

from leaseguard.model.documents import PublicEvent
from leaseguard.model.event import FeedEntry
from leaseguard.runtime.guard import Guard
from leaseguard.store.table import Loaded


def page(guard: Guard, after: int, limit: int) -> Loaded[FeedEntry]:
    """It ends at its first gap, since a query may see only a part of a transaction."""
    entries = guard.table.under(FeedEntry, after=after, limit=limit)
    numbers = {*(entry.number for entry in entries), *map(int, entries.damaged)}
    gap = next(number for number in count(after + 1) if number not in numbers)

    entries[:] = (entry for entry in entries if entry.number < gap)
    entries.damaged[:] = (number for number in entries.damaged if int(number) < gap)
    return entries


def public_event(entry: FeedEntry) -> PublicEvent:
    return PublicEvent(id=str(entry.number), **dict(entry.event))
