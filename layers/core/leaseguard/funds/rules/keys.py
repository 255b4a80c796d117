"""Trying the key that closes ahead of time, since no limit can be kept without it."""

from collections.abc import Iterable
from datetime import datetime

from leaseguard.model import advice
from leaseguard.model.account import Reading
from leaseguard.model.finding import Finding, cannot_close
from leaseguard.model.job import Job
from leaseguard.model.provider import Account
from leaseguard.model.times import MINUTE
from leaseguard.model.values import say_some

TRY_EVERY = 13 * MINUTE  # Passes come each minute, and one may be late.
_SILENT_FOR = 10 * MINUTE


def is_due(last: Reading, push: str, now: datetime) -> bool:
    is_old = last.tried_at is None or now - last.tried_at >= TRY_EVERY
    return is_old or last.error is not None or last.push != push


def is_dead(tried: Reading, read: Reading, now: datetime) -> bool:
    """Returns whether the key is dead. An outage that also hits reads is `unreadable` instead."""
    is_silent = now - (tried.failing_since or now) >= _SILENT_FOR and read.error is None
    return tried.error is not None and (tried.refused or is_silent)


def dead_key(tried: Reading, account: Account, now: datetime) -> Finding:
    remedies = account.renew_key(), advice.offer("To try it", advice.run("doctor"))
    return cannot_close(tried.account, "key", f"its key fails ({tried.error})", remedies, now)


def with_exposed_jobs(finding: Finding, jobs: Iterable[Job]) -> Finding:
    if finding.kind != "cannot_close":
        return finding
    limited = [job.id for job in jobs if job.needs_a_key or job.is_busy]
    exposed = f" No limit is kept for {say_some(limited)}." if limited else ""
    return finding.replace(summary=finding.summary + exposed, urgent=bool(limited))
