"""What people are told, and when: one digest for each account and kind."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from leaseguard.model import links
from leaseguard.model.event import Event
from leaseguard.model.finding import Digest, Finding, Item, Notice
from leaseguard.model.money import ZERO, Money, say_usd
from leaseguard.model.times import DAY, EPOCH, HOUR, MINUTE
from leaseguard.model.words import STACK

MOST_ITEMS = 40
BURST = 3  # This many digests of one kind may go out at once.
# Later digests are this far apart, since SNS suspends an address that gets too much.
GAP = 5 * MINUTE
GAP_FOR_LOSSES = MINUTE  # Each loss means that a customer is down.
REMIND_URGENT = HOUR
REMIND_OTHERS = DAY
# The summary lists forgotten storage, and a long run is told again whenever its cost doubles.
REMIND_SELDOM, _SELDOM_KINDS = 30 * DAY, ("stopped_disk", "unmounted_volume", "long_running")


def topic_of(event: Event) -> tuple[str, str] | None:
    """Returns the account and kind of the event's digest, or None if people need not hear of it."""
    if event.alert == "none":
        return None
    return event.account or STACK, event.finding_kind or event.type


def absorb(digest: Digest, event: Event) -> Digest:
    digest = digest.replace(waiting_since=digest.waiting_since or event.at)
    finding = event.evidence.get("finding")
    item = Item(
        message=event.message,
        action=event.action,
        finding=str(finding) if finding else None,
        address=event.address,
    )
    if event.type == "finding.resolved":
        item = item.replace(overtaken=bool(event.evidence.get("overtaken")))
        resolved = (*digest.resolved, item)[:MOST_ITEMS]
        return digest.replace(resolved=resolved, resolved_count=digest.resolved_count + 1)
    return digest.replace(
        news=(*digest.news, item)[:MOST_ITEMS],
        news_count=digest.news_count + 1,
        urgent=digest.urgent or event.alert == "urgent",
    )


def is_due(digest: Digest, now: datetime) -> bool:
    if digest.news or digest.resolved:
        return now >= (digest.paid_until or EPOCH) - (BURST - 1) * _gap(digest)
    return digest.remind_at is not None and now >= digest.remind_at


def compose(
    digest: Digest, findings: Sequence[Finding], api_url: str, now: datetime
) -> Notice | None:
    """Describes the findings as they stand now, so that a late digest is never out of date."""
    loud = [finding for finding in findings if not finding.quiet and _wakes_at(finding, now) <= now]
    if "." not in digest.kind:  # An event's type has a dot, and a finding's kind has none.
        fresh = {item.finding for item in digest.news}
        loud.sort(key=lambda f: (f.id not in fresh, not f.urgent, f.runs_out_at or now))
        items = [
            Item(message=each.message(now), action=each.action, address=each.address)
            for each in loud[:MOST_ITEMS]
        ]
        count, urgent = len(loud), any(finding.urgent for finding in loud)
    else:
        items, count, urgent = list(digest.news), digest.news_count, digest.urgent
    if not items and not digest.resolved:
        return None
    addresses = {item.address for item in items or digest.resolved}
    of_all = links.to(account=digest.account, kind=digest.kind) if loud else links.to()
    link_each = api_url if len(addresses) > 1 else None
    sections = [
        *_list(items, count, link_each),
        _totals(loud),
        *_list(digest.resolved, digest.resolved_count, None),
        links.say(api_url, of_all if link_each else addresses.pop()),
    ]
    body = "\n\n".join(filter(None, sections))
    is_pressing = urgent and bool(digest.news or not digest.resolved)
    return Notice(subject=_subject(digest, count, urgent), body=body, urgent=is_pressing)


def after_sending(digest: Digest, findings: Sequence[Finding], now: datetime) -> Digest:
    usual = REMIND_SELDOM if digest.kind in _SELDOM_KINDS else REMIND_OTHERS
    reminders = (
        max(now + (REMIND_URGENT if finding.urgent else usual), _wakes_at(finding, now))
        for finding in findings
    )
    return Digest(
        account=digest.account,
        kind=digest.kind,
        revision=digest.revision,
        sent_at=now,
        paid_until=max(digest.paid_until or now, now) + _gap(digest),
        remind_at=min(reminders, default=None),
    )


def _gap(digest: Digest) -> timedelta:
    return GAP_FOR_LOSSES if digest.kind == "lost" else GAP


def _wakes_at(finding: Finding, now: datetime) -> datetime:
    return finding.snoozed_until or now


def _subject(digest: Digest, count: int, urgent: bool) -> str:
    title = digest.kind.replace(".", " ").replace("_", " ")
    if digest.kind.startswith("summary."):
        return f"[leaseguard] Your {digest.kind.removeprefix('summary.')} summary"
    word = "Lapsed" if any(item.overtaken for item in digest.resolved) else "Resolved"
    if not count:
        return f"[leaseguard] {word}: {title} on {digest.account}"
    tone = "URGENT: " if urgent else ""
    if not digest.news:
        tone = f"Partly {word.lower()}: " if digest.resolved else f"{tone}Reminder: "
    return f"[leaseguard] {tone}{title} on {digest.account}{f' ({count})' if count > 1 else ''}"


def _list(items: Sequence[Item], count: int, api_url: str | None) -> list[str]:
    """With `api_url`, each item gets a link of its own."""
    shared = len({item.action for item in items}) == 1
    lines = [
        item.message
        + (f"\nWhat to do: {item.action}" if item.action and not shared else "")
        + (f"\n{links.say(api_url, item.address)}" if api_url else "")
        for item in items
    ]
    if count > len(items):
        lines.append(f"And {count - len(items):,} more.")
    if shared and items[0].action:
        lines[-1] += f"\nWhat to do: {items[0].action}"
    return lines


def _totals(findings: Sequence[Finding]) -> str:
    # Findings about an account are left out, since its rate includes those of its rentals.
    each = [finding for finding in findings if finding.rental]
    if len(each) < 2:
        return ""
    parts = []
    if hourly := sum((finding.usd_per_hour or ZERO for finding in each), ZERO):
        parts.append(f"cost {say_usd(hourly)} an hour, or {say_usd(hourly * 720)} a month")
    locked = [finding.locked for finding in each if finding.locked]
    for denom in sorted({money.denom for money in locked}):
        total = sum((money.amount for money in locked if money.denom == denom), ZERO)
        parts.append(f"lock {Money(amount=total, denom=denom)}")
    return f"Together they {' and '.join(parts)}." if parts else ""
