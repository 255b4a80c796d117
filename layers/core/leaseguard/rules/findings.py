"""From the findings that are stored and those that are true now, to the writes between them."""

from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import Decimal

from leaseguard.model.event import Alert, Event
from leaseguard.model.finding import Finding, Pass
from leaseguard.model.money import ZERO
from leaseguard.model.times import MINUTE

_DRIFT = 20  # a figure is stored again once it is off by more than one part in so many


def compare(
    owner: Pass,
    stored: Iterable[Finding],
    true_now: Iterable[Finding],
    now: datetime,
    undecided: Callable[[Finding], bool],
) -> tuple[list[Finding], list[Finding]]:
    """What to put and what to delete. One that this pass could not judge stays open."""
    before = {finding.id: finding for finding in stored if finding.owner == owner}
    put = []
    for finding in true_now:
        old = before.pop(finding.id, None)
        if old is None:
            put.append(_telling("opened", finding.but(owner=owner, opened_at=now), now))
        elif _differs(old, finding, now):
            new = finding.but(owner=owner, opened_at=old.opened_at, revision=old.revision)
            worse = (old.quiet and not new.quiet) or (new.urgent and not old.urgent)
            put.append(_telling("escalated", new, now) if worse else new)
    gone = [finding for finding in before.values() if not undecided(finding)]
    return put, [_telling("resolved", finding, now) for finding in gone]


def _differs(old: Finding, new: Finding, now: datetime) -> bool:
    words = ("summary", "action", "job", "rental", "urgent", "quiet", "locked")
    if any(getattr(old, field) != getattr(new, field) for field in words):
        return True
    if old.runs_out_at and new.runs_out_at:
        if abs(old.runs_out_at - new.runs_out_at) > max(
            abs(new.runs_out_at - now) / _DRIFT, MINUTE
        ):
            return True
    elif old.runs_out_at or new.runs_out_at:
        return True
    was, rate = old.usd_per_hour or ZERO, new.usd_per_hour or ZERO
    return abs(was - rate) > rate / Decimal(_DRIFT)


def _telling(what: str, finding: Finding, now: datetime) -> Finding:
    resolved = what == "resolved"
    alert: Alert = "urgent" if finding.urgent and not resolved else "normal"
    return finding.noting(
        Event(
            type=f"finding.{what}",
            at=now,
            account=finding.account,
            job=finding.job,
            rental=finding.rental,
            message=f"No longer true: {finding.summary}" if resolved else finding.message(now),
            action=None if resolved else finding.action,
            alert="none" if finding.quiet else alert,
            evidence={"finding": finding.id, "kind": finding.kind},
        )
    )
