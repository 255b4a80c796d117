"""A limit is worth no more than the key that would keep it, so that key is tried beforehand."""

from collections.abc import Iterable
from datetime import datetime

from leaseguard.alerts.rules import advice
from leaseguard.model.account import Reading
from leaseguard.model.config import Account
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.remedy import Remedy
from leaseguard.model.times import MINUTE
from leaseguard.model.values import say_some

TRY_EVERY = 13 * MINUTE  # Passes come each minute, and one may be late.
_SILENT_FOR = 10 * MINUTE


def is_due(last: Reading, push: str, now: datetime) -> bool:
    is_old = last.tried_at is None or now - last.tried_at >= TRY_EVERY
    return is_old or last.error is not None or last.push != push


def is_dead(tried: Reading, read: Reading, now: datetime) -> bool:
    """An outage that reads share is told as `unreadable`."""
    is_silent = now - (tried.failing_since or now) >= _SILENT_FOR and read.error is None
    return tried.error is not None and (tried.refused or is_silent)


def dead_key(tried: Reading, account: Account, jobs: Iterable[Job], now: datetime) -> Finding:
    remedies = [advice.renew_key(account), advice.offer("To try it", advice.run("doctor"))]
    if account.provider == "akash" and account.signer:
        remedies[0] = advice.offer("Enable the stack's signing key in KMS, and mend its policy.")
    return cannot_close(tried.account, "key", f"its key fails ({tried.error})", remedies, jobs, now)


def cannot_close(
    name: str,
    subject: str,
    why: str,
    remedies: Iterable[Remedy],
    jobs: Iterable[Job],
    now: datetime,
) -> Finding:
    limited = [job.id for job in jobs if job.cap_usd or job.runtime or job.operation]
    exposed = f" No limit is kept for {say_some(limited)}." if limited else ""
    return Finding(
        kind="cannot_close",
        account=name,
        subject=subject,
        as_of=now,
        summary=f"The guard cannot close anything on {name}, because {why}.{exposed}",
        remedies=tuple(remedies),
        urgent=bool(limited),
    )
