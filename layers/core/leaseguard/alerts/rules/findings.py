"""The writes that turn the stored findings into those that are true now."""

from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import Decimal

from leaseguard.model.event import Alert, Event
from leaseguard.model.finding import Finding, Pass
from leaseguard.model.money import ZERO, format_usd
from leaseguard.model.times import MINUTE

_DRIFT = 20  # A figure is stored again once it is off by more than one part in this many.
# These end when somebody uses or ends the rental, and that person needs no e-mail about it.
_NEED_NO_ALL_CLEAR = (
    *("stopped_disk", "unmounted_volume"),
    *("never_started", "exited", "unused", "long_running"),
)


def compare(
    judged_by: Pass,
    stored: Iterable[Finding],
    true_now: Iterable[Finding],
    now: datetime,
    undecided: Callable[[Finding], bool],
    overtaken: Callable[[Finding], bool],
) -> tuple[list[Finding], list[Finding]]:
    """Returns the findings to put and to delete. A finding that cannot be judged stays open."""
    before = {finding.id: finding for finding in stored if finding.judged_by == judged_by}
    put = []
    for finding in true_now:
        old = before.pop(finding.id, None)
        if old is None:
            noticed_at = now if finding.will_close else None
            new = finding.replace(judged_by=judged_by, opened_at=now, noticed_at=noticed_at)
            put.append(_with_event("opened", new, now))
        elif _differs(old, finding, now):
            put.append(_update(old, finding, now))
    gone = [finding for finding in before.values() if not undecided(finding)]
    lapsed = {finding.id for finding in gone if overtaken(finding)}
    # The money that the account lacked is no longer needed once the lease has died of that lack.
    if any(finding.kind == "low_runway" and finding.id in lapsed for finding in gone):
        lapsed |= {finding.id for finding in gone if _is_about_funding(finding)}
    return put, [_resolving(finding, finding.id in lapsed, now) for finding in gone]


def _is_about_funding(finding: Finding) -> bool:
    kinds = ("low_runway", "shortfall", "top_up_failing", "grant")
    return finding.kind in kinds and finding.rental is None


def _update(old: Finding, new: Finding, now: datetime) -> Finding:
    new = new.replace(judged_by=old.judged_by, opened_at=old.opened_at, revision=old.revision)
    is_another_limit = new.kind == "near_limit" and new.summary != old.summary
    if is_another_limit:
        old = old.replace(noticed_at=None, told_at=None)
    if new.will_close:
        new = new.replace(noticed_at=old.noticed_at or now, told_at=old.told_at)
    louder = is_another_limit or (old.quiet and not new.quiet) or new.level > old.level
    if louder or new.urgent > old.urgent or new.will_close > old.will_close:
        return _with_event("escalated", new, now)  # An escalation also ends a snooze.
    new = new.replace(snoozed_until=old.snoozed_until)
    # An event must record that the notice of a close was taken back.
    if old.will_close and not new.will_close:
        (event,) = _with_event("eased", new, now).unsaved
        return new.with_unsaved(event.replace(alert="none"))
    return new


def _differs(old: Finding, new: Finding, now: datetime) -> bool:
    words = ("summary", "remedies", "stake", "job", "rental", "urgent", "quiet", "locked", "labels")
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


def _resolving(finding: Finding, overtaken: bool, now: datetime) -> Finding:
    """Resolves the finding. If what it warned of has happened, the event gives no all-clear."""
    (event,) = _with_event("resolved", finding, now).unsaved
    message = f"No longer true: {finding.summary}"
    if overtaken:
        message = f"This no longer applies, but was not fixed: {finding.summary}"
    # People hear of this in another alert, as a loss or as a stop at the job's limit.
    told_otherwise = overtaken and (finding.job is not None or finding.kind == "crash_loop")
    is_told = not (finding.quiet or told_otherwise or finding.kind in _NEED_NO_ALL_CLEAR)
    return finding.with_unsaved(
        event.advising(()).replace(
            message=message,
            alert="normal" if is_told else "none",
            evidence=event.evidence | {"overtaken": overtaken},
        )
    )


def dropped(finding: Finding, now: datetime) -> Finding:
    (event,) = _resolving(finding, False, now).unsaved
    message = f"Account {finding.account} is no longer watched: {finding.summary}"
    return finding.with_unsaved(event.replace(message=message, alert="none"))


def _with_event(what: str, finding: Finding, now: datetime) -> Finding:
    alert: Alert = "urgent" if finding.urgent else "normal"
    waste = {}
    if finding.since:
        hourly = format_usd(finding.usd_per_hour or ZERO)
        waste = {"since": finding.since.isoformat(), "usd_per_hour": hourly}
    return finding.with_unsaved(
        Event(
            type=f"finding.{what}",
            at=now,
            account=finding.account,
            job=finding.job,
            rental=finding.rental,
            message=finding.message(now),
            alert="none" if finding.quiet else alert,
            evidence={"finding": finding.id, "kind": finding.kind} | waste,
        ).advising(finding.remedies)
    )
