"""From stored events to people: number them into the feed, then deliver from a cursor."""

from collections.abc import Callable
from contextlib import suppress

from leaseguard.actions import passes
from leaseguard.actions.guard import Guard, logger
from leaseguard.model.errors import Conflict
from leaseguard.model.event import Cursor, FeedEntry, Outbox, Record
from leaseguard.model.finding import Digest, Finding
from leaseguard.model.times import SECOND, utcnow
from leaseguard.rules import notices
from leaseguard.services import alerts
from leaseguard.store.table import MOST_RECORDS_A_COMMIT

WORK_FOR = 40 * SECOND  # then the next run goes on
BUSY_FOR = 130 * SECOND  # longer than the function can live


def notify(guard: Guard) -> None:
    try:
        number_events(guard)
    finally:
        passes.for_each(list(CHANNELS), lambda name: _deliver(guard, name))


def number_events(guard: Guard) -> None:
    """Numbers are given in one transaction with the entries, so a reader's cursor skips none."""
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
        with suppress(Conflict):  # another run numbered them
            guard.table.commit(
                [*entries, head.but(number=head.number + len(entries))], delete=taken
            )


def _oldest_outboxes(guard: Guard) -> list[Outbox]:
    """Those that cannot be opened stay where they are, for a release that can."""
    after = None
    while True:
        page = guard.table.under(Outbox, after=after, limit=MOST_RECORDS_A_COMMIT // 2)
        if page or not page.damaged:
            return page
        after = page.damaged[-1]
        logger.error("stored events cannot be opened", outboxes=page.damaged)


def _deliver(guard: Guard, name: str) -> None:
    """Send, then record: a crash repeats a message and never loses one."""
    has_work, deliver = CHANNELS[name]
    while True:
        cursor, now = guard.table.get(Cursor, name) or Cursor(name=name), utcnow()
        if (cursor.busy_until and now < cursor.busy_until) or not has_work(guard, cursor):
            return
        try:
            cursor = guard.table.save(cursor.but(busy_until=now + BUSY_FOR))
        except Conflict:
            return
        try:
            deliver(guard, cursor)
        finally:
            latest = guard.table.get(Cursor, name) or cursor
            guard.table.save(latest.but(busy_until=None))
        # A run that found this one busy has left its events to it.
        if latest.number == cursor.number or utcnow() > now + WORK_FOR:
            return


def _people_have_news(guard: Guard, cursor: Cursor) -> bool:
    head = guard.table.get(Cursor, "feed")
    return (head is not None and head.number > cursor.number) or bool(_due_digests(guard))


def _tell_people(guard: Guard, cursor: Cursor) -> None:
    until = utcnow() + WORK_FOR
    while utcnow() < until and (advanced := _gather(guard, cursor)):
        cursor = advanced
    due = {f"{digest.account} {digest.kind}": digest for digest in _due_digests(guard)}
    passes.for_each(list(due), lambda name: _send(guard, due[name]), at_once=1)


def _gather(guard: Guard, cursor: Cursor) -> Cursor | None:
    """Moves one page of the feed into the digests."""
    entries = guard.table.under(FeedEntry, after=cursor.number, limit=MOST_RECORDS_A_COMMIT)
    if not entries and not entries.damaged:
        return None
    for number in entries.damaged:
        logger.error("an event cannot be opened, and is passed over", number=number)
    digests: dict[tuple[str, str], Digest] = {}
    for entry in entries:
        if topic := notices.topic_of(entry.event):
            digest = digests.get(topic) or guard.table.get(Digest, *topic)
            digest = digest or Digest(account=topic[0], kind=topic[1])
            digests[topic] = notices.absorb(digest, entry.event)
    last = max([*(entry.number for entry in entries), *map(int, entries.damaged)])
    guard.table.commit([*digests.values(), cursor.but(number=last)])
    return cursor.but(number=last, revision=cursor.revision + 1)


def _due_digests(guard: Guard) -> list[Digest]:
    return [digest for digest in guard.table.under(Digest) if notices.is_due(digest, utcnow())]


def _send(guard: Guard, digest: Digest) -> None:
    now = utcnow()  # before the read, so that all found by then was in the notice
    findings = guard.table.under(Finding, digest.account, digest.kind)
    if notice := notices.compose(digest, findings, utcnow()):
        alerts.publish(guard.environment["ALERTS_TOPIC"], notice)
    guard.table.save(notices.after_sending(digest, findings, now))


CHANNELS: dict[str, tuple[Callable[[Guard, Cursor], bool], Callable[[Guard, Cursor], None]]] = {
    "people": (_people_have_news, _tell_people),
}
