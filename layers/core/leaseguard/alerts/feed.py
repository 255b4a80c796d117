"""Reading the numbered events, for a channel or a caller that keeps a cursor."""

from leaseguard.model import links
from leaseguard.model.documents import PublicEvent
from leaseguard.model.record import FeedEntry
from leaseguard.runtime.guard import Guard
from leaseguard.store.table import Loaded


def page(guard: Guard, after: int, limit: int) -> Loaded[FeedEntry]:
    """Returns the entries up to the first gap, since a query may see only part of a transaction."""
    entries = guard.table.under(FeedEntry, after=after, limit=limit)
    follows = {entry.number: entry.follows for entry in entries if entry.follows is not None}
    gap = after + 1
    for number in sorted([*(entry.number for entry in entries), *map(int, entries.damaged)]):
        if follows.get(number, number - 1) < gap:
            gap = number + 1

    entries[:] = (entry for entry in entries if entry.number < gap)
    entries.damaged[:] = (number for number in entries.damaged if int(number) < gap)
    return entries


def public_event(guard: Guard, entry: FeedEntry) -> PublicEvent:
    link = links.whole(guard.api_url, entry.event.address)
    return PublicEvent(id=str(entry.number), link=link, **dict(entry.event))
