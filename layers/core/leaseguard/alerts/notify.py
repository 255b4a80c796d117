"""Numbers stored events into the feed, and then delivers them from each channel's cursor."""

from contextlib import suppress

from leaseguard.alerts import channels
from leaseguard.alerts.channels import WORK_FOR
from leaseguard.model.errors import Conflict
from leaseguard.model.record import Cursor, FeedEntry, Outbox, Record
from leaseguard.model.times import SECOND, utcnow
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard, logger
from leaseguard.store.table import MOST_RECORDS_A_COMMIT

BUSY_FOR = 130 * SECOND  # This is longer than an invocation can live.
CHANNELS = {
    "people": (channels.people_have_news, channels.tell_people),
    "webhook": (channels.webhook_has_news, channels.call_webhook),
}


def notify(guard: Guard) -> None:
    try:
        number_events(guard)
    finally:
        parallel.for_each(list(CHANNELS), lambda name: _deliver(guard, name))


def number_events(guard: Guard) -> None:
    """Numbers the events in one transaction with their entries, so that no cursor skips one."""
    until = utcnow() + WORK_FOR
    while utcnow() < until:
        head = guard.table.get(Cursor, "feed") or Cursor(name="feed")
        taken: list[Outbox] = []
        entries: list[Record] = []
        for outbox in _oldest_outboxes(guard):
            if taken and len(taken) + len(entries) + len(outbox.events) > MOST_RECORDS_A_COMMIT:
                break
            taken.append(outbox)
            for event in outbox.events:
                entries.append(FeedEntry(number=head.number + len(entries) + 1, event=event))
        if not taken:
            return
        with suppress(Conflict):  # Another run has numbered these events.
            guard.table.commit(
                [*entries, head.replace(number=head.number + len(entries))], delete=taken
            )


def _oldest_outboxes(guard: Guard) -> list[Outbox]:
    """Returns the oldest outboxes that open. The others stay for a release that can open them."""
    after = None
    while True:
        page = guard.table.under(Outbox, after=after, limit=MOST_RECORDS_A_COMMIT // 2)
        if page or not page.damaged:
            return page
        after = page.damaged[-1]
        logger.error("stored events cannot be opened", outboxes=page.damaged)


def _deliver(guard: Guard, name: str) -> None:
    """Sends first and records after, so that a crash may repeat a message but never loses one."""
    has_work, deliver = CHANNELS[name]
    while True:
        cursor, now = guard.table.get(Cursor, name) or Cursor(name=name), utcnow()
        if (cursor.busy_until and now < cursor.busy_until) or not has_work(guard, cursor):
            return
        try:
            cursor = guard.table.save(cursor.replace(busy_until=now + BUSY_FOR))
        except Conflict:
            return
        try:
            deliver(guard, cursor)
        finally:
            latest = guard.table.get(Cursor, name) or cursor
            guard.table.save(latest.replace(busy_until=None))
        # Another run may have found the channel busy and left its events, so this run looks again.
        if latest.number == cursor.number or utcnow() > now + WORK_FOR:
            return
