"""Closing leaks by rule: which may be closed, and when."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from leaseguard.budgets.rules import stakes
from leaseguard.model.activity import Leak
from leaseguard.model.finding import Finding
from leaseguard.model.provider import Account
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import say_span
from leaseguard.rentals.rules.drift import Drift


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
    if seen.cluster or seen.locked:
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


def with_notice(finding: Finding, drift: Drift) -> Finding:
    period, seen = say_span(notice_period(drift.account)), drift.known.rentals[finding.subject].seen
    summary = f"{finding.summary} The guard will close it {period} after this notice."
    stake = stakes.of(filter(None, [seen]), "close")
    return finding.replace(summary=summary, stake=stake, will_close=True, quiet=False)


def is_due(finding: Finding, account: Account, now: datetime) -> bool:
    return finding.will_close and now >= (finding.told_at or now) + notice_period(account)
