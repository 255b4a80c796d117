"""The channels that deliver the feed. Each has its own cursor, so a dead one delays no other."""

from functools import reduce
from typing import TypeVar

from leaseguard.alerts import audience, feed
from leaseguard.alerts.rules import notices, recaps, tallies, webhooks
from leaseguard.model.errors import Damaged, RemoteError
from leaseguard.model.finding import Digest, Finding
from leaseguard.model.record import Cursor, FeedEntry
from leaseguard.model.summary import Recap, Tally
from leaseguard.model.times import SECOND, utcnow
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard, logger
from leaseguard.services import hooks
from leaseguard.store.table import MOST_RECORDS_A_COMMIT, Loaded

R = TypeVar("R", Digest, Tally, Recap)

WORK_FOR = 40 * SECOND  # A run stops after this long, and the next run goes on.


def is_behind(guard: Guard, cursor: Cursor) -> bool:
    head = guard.table.get(Cursor, "feed")
    return head is not None and head.number > cursor.number


def people_have_news(guard: Guard, cursor: Cursor) -> bool:
    return is_behind(guard, cursor) or bool(_due_digests(guard))


def tell_people(guard: Guard, cursor: Cursor) -> None:
    until = utcnow() + WORK_FOR
    while utcnow() < until and (entries := _page(guard, cursor)) is not None:
        cursor = _gather(guard, cursor, entries)
    due = {f"{digest.account} {digest.kind}": digest for digest in _due_digests(guard)}
    if due and audience.can_send(guard, audience.check(guard, audience.stored(guard)).has_alerts):
        parallel.for_each(list(due), lambda name: _send(guard, due[name]), at_once=1)


def webhook_has_news(guard: Guard, cursor: Cursor) -> bool:
    is_resting = cursor.error and webhooks.is_resting(cursor, guard.settings.push, utcnow())
    return not is_resting and is_behind(guard, cursor)


def call_webhook(guard: Guard, cursor: Cursor) -> None:
    """Sends the events in order, and stops at the first one that the endpoint does not take."""
    until, webhook = utcnow() + WORK_FOR, guard.config.alerts.webhook
    well = webhooks.recovered(cursor)
    if webhook is None:  # A webhook that is added later gets only the events from then on.
        guard.table.save(well.replace(number=(guard.table.get(Cursor, "feed") or cursor).number))
        return
    while utcnow() < until and (entries := _page(guard, cursor)) is not None:
        try:
            for entry in entries:
                if utcnow() >= until:
                    break
                data = feed.public_event(guard, entry).model_dump(mode="json")
                secret = guard.settings.secret(webhook.secret)
                hooks.send(webhook.url, secret, f"evt_{entry.number}", entry.event.type, data)
                cursor = well.replace(number=entry.number, revision=cursor.revision)
            else:
                cursor = cursor.replace(number=_last(entries))
        except RemoteError as error:
            failed = webhooks.failed(cursor, error, guard.settings.push, utcnow())
            guard.table.save(failed.replace(is_gone=isinstance(error, hooks.Gone)))
            return
        cursor = guard.table.save(cursor)


def _page(guard: Guard, cursor: Cursor) -> Loaded[FeedEntry] | None:
    entries = feed.page(guard, cursor.number, MOST_RECORDS_A_COMMIT)
    for number in entries.damaged:
        logger.error("an event cannot be opened, and is passed over", number=number)
    return entries if entries or entries.damaged else None


def _last(entries: Loaded[FeedEntry]) -> int:
    return max([*(entry.number for entry in entries), *map(int, entries.damaged)])


def _gather(guard: Guard, cursor: Cursor, entries: Loaded[FeedEntry]) -> Cursor:
    """Moves one page of the feed into the digests."""
    digests: dict[tuple[str, str], Digest] = {}
    for entry in entries:
        if topic := notices.topic_of(entry.event):
            digest = digests.get(topic) or _load_digest(guard, *topic)
            digests[topic] = notices.absorb(digest, entry.event)
    counted = [entry.event for entry in entries if tallies.counts(entry.event)]
    tally = [reduce(tallies.absorb, counted, load_tally(guard))] if counted else []
    told = [entry for entry in entries if entry.event.type in recaps.TOLD]
    recap = [reduce(recaps.absorb, told, _load_or_replace(guard, Recap()))] if told else []
    cursor = cursor.replace(number=_last(entries))
    guard.table.commit([*digests.values(), *tally, *recap, cursor])
    return cursor.stored()


def load_tally(guard: Guard) -> Tally:
    return _load_or_replace(guard, Tally())


def _load_digest(guard: Guard, account: str, kind: str) -> Digest:
    return _load_or_replace(guard, Digest(account=account, kind=kind), account, kind)


def _load_or_replace(guard: Guard, blank: R, *key: str) -> R:
    try:
        return guard.table.get(type(blank), *key) or blank
    except Damaged:  # It would otherwise block every alert that comes after this one.
        logger.error(
            "a record cannot be opened, and is replaced", kind=type(blank).__name__, key=key
        )
        guard.table.overwrite(blank)
        return guard.table.get(type(blank), *key) or blank


def _due_digests(guard: Guard) -> list[Digest]:
    return [digest for digest in guard.table.under(Digest) if notices.is_due(digest, utcnow())]


def _send(guard: Guard, digest: Digest) -> None:
    # The time is taken before the read, so the notice has every finding opened by then.
    now = utcnow()
    findings = guard.table.under(Finding, digest.account, digest.kind)
    if notice := notices.compose(digest, findings, guard.api_url, utcnow()):
        guard.tell(notice)
    guard.table.save(notices.after_sending(digest, findings, now).replace(delivered_at=utcnow()))
