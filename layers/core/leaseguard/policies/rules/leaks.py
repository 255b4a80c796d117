"""Closing leaks by rule: which may be closed, when, and when there are too many to believe."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from leaseguard.budgets.rules import stakes
from leaseguard.model import advice
from leaseguard.model.activity import Leak
from leaseguard.model.controls import Brake
from leaseguard.model.event import Event
from leaseguard.model.finding import Finding
from leaseguard.model.provider import Account
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import EPOCH, HOUR, say_span
from leaseguard.rentals.rules.drift import Drift

MOST_AT_ONCE = 10  # The rules close at most this many within RECENT, however large the account.
RECENT = HOUR


def notice_period(account: Account) -> timedelta:
    return account.orphan_after / 3


def closable_as(record: RentalRecord, drift: Drift) -> Leak | None:
    """Returns the leak that a switched-on rule may close the rental as, or None if in doubt."""
    account, known, seen = drift.account, drift.known, record.seen
    if seen is None or not record.is_open or record.doubt or known.damaged:
        return None
    if stakes.as_heard(seen, known.job_of(record.id)) != seen:
        return None
    if drift.is_locked_deposit(record, seen):
        return "locked_deposit" if account.closes_locked_deposits else None
    if account.orphans != "close" or not drift.is_orphan(record, seen):
        return None
    if seen.is_storage or seen.cluster or seen.locked:
        return None
    if seen.manifest_hash in {
        j.starts.expected.manifest_hash for j in known.jobs.values() if j.starts.expected
    }:
        return None  # The rental may be a job's lost launch, though nothing proves that.
    if inventory := known.inventory:
        # An old inventory cannot show that a newer rental is an orphan.
        fresh = drift.now - inventory.as_of <= account.inventory_stale_after
        if not fresh or inventory.as_of < drift.created_at(record) + account.orphan_after:
            return None
    return "orphan"


def closable(findings: Iterable[Finding], drift: Drift) -> list[Finding]:
    return [
        finding
        for finding in findings
        if finding.kind in ("orphan", "locked_deposit")
        and closable_as(drift.known.rentals[finding.subject], drift) == finding.kind
    ]


def is_approved(finding: Finding, brake: Brake) -> bool:
    return finding.opened_at is not None and finding.opened_at <= (brake.released_at or EPOCH)


def apply_brake(brake: Brake, leaks: list[Finding], drift: Drift) -> Brake:
    """Sets the brake on many leaks at once, which more likely mean that the inventory is wrong."""
    unseen = [
        finding
        for finding in leaks
        if not is_approved(finding, brake) and not drift.known.rentals[finding.subject].activity
    ]
    if brake.since or not unseen:
        return brake
    # Recent closes count too, or an account could be emptied a few rentals at a time.
    lately = sum(drift.now - at < RECENT for at in brake.recent_closes)
    orphans = sum(finding.kind == "orphan" for finding in unseen)
    records = (record for record in drift.known.rentals.values() if record.is_open)
    running = sum(r.seen.state == "billing" and not r.seen.is_storage for r in records if r.seen)
    emptied = drift.known.inventory is not None and not drift.known.inventory.rentals
    most_of_them = orphans and 2 * (orphans + lately) > running + lately
    if len(unseen) + lately > MOST_AT_ONCE or (most_of_them and (orphans + lately > 1 or emptied)):
        reason = f"{len(unseen)} rentals would have been closed at once, with {running} running"
        message = f"The brake of {brake.account} is on: {reason}."
        event = Event(type="brake.set", at=drift.now, account=brake.account, message=message)
        return brake.replace(since=drift.now, reason=reason).with_unsaved(event)
    return brake


def brake_finding(brake: Brake, now: datetime) -> Finding:
    return Finding(
        kind="brake",
        account=brake.account,
        subject="account",
        as_of=now,
        summary=f"The brake of {brake.account} is on: {brake.reason}. No leak is closed until a "
        "person releases it. Limits still apply.",
        remedies=(
            advice.offer("To check the leaks against your inventory", advice.run("findings")),
            advice.offer(
                "If they are right",
                advice.run("release-brake", brake.account, account=brake.account),
                note="The rules then close them, which erases their files.",
            ),
        ),
    )


def with_notice(finding: Finding, drift: Drift) -> Finding:
    period, seen = say_span(notice_period(drift.account)), drift.known.rentals[finding.subject].seen
    summary = f"{finding.summary} The guard will close it {period} after this notice."
    stake = stakes.of(filter(None, [seen]), "close")
    return finding.replace(summary=summary, stake=stake, will_close=True, quiet=False)


def is_due(finding: Finding, account: Account, now: datetime) -> bool:
    return finding.will_close and now >= (finding.told_at or now) + notice_period(account)


def count_close(brake: Brake, now: datetime) -> Brake:
    recent = tuple(at for at in brake.recent_closes if now - at < RECENT)
    return brake.replace(recent_closes=(*recent, now))
