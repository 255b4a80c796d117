"""The pass that tries each write key, and reads with that key while the read key is dead."""

from contextlib import suppress
from functools import partial

from leaseguard.alerts import reporting
from leaseguard.funds import ceilings
from leaseguard.funds.rules import keys
from leaseguard.model.account import Reading
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.job import Job
from leaseguard.model.provider import Account
from leaseguard.model.times import utcnow
from leaseguard.providers.protocol import Closes, KeepsDeadlines, Provider
from leaseguard.rentals import intake, reads
from leaseguard.rentals.rules import unreadable
from leaseguard.runtime.guard import Guard


def try_keys(guard: Guard, name: str) -> None:
    account, readings = guard.config.account(name), guard.table.under(Reading, name)
    read, tried = (reads.own_reading(readings, name, by) for by in ("reconcile_leases", "try_keys"))

    provider = guard.provider_of(name)
    if keys.is_due(tried, guard.settings.push, utcnow()) and not guard.is_held():
        tried = tried.replace(push=guard.settings.push)
        if (stored := reads.record_reading(guard, _try_key(provider, account, tried))) is None:
            return
        tried = stored
        _report(guard, account, tried, read)

    if isinstance(provider, KeepsDeadlines):
        early = provider.keep_deadlines(partial(ceilings.endings, guard, name))
        findings = [ceilings.with_stakes(guard, finding) for finding in early]
        reporting.report(
            guard, name, tried.judged_by, findings, undecided=lambda f: f.kind != "early_close"
        )

    if read.refused and account.reading_with_write_key() and not tried.refused:
        with suppress(RemoteError, Conflict):
            _stand_in(guard, read, tried, readings)


def _try_key(provider: Provider, account: Account, last: Reading) -> Reading:
    now = utcnow()
    try:
        if account.can_write and isinstance(provider, Closes):
            last = provider.try_key(last)
    except RemoteError as error:
        # A failure that may be temporary leaves an earlier refusal standing.
        failure = unreadable.failed(last, error, now)
        return failure.replace(refused=error.lasting or last.refused, retry_at=None)
    return last.replace(tried_at=now, read_at=now, error=None, failing_since=None, refused=False)


def _report(guard: Guard, account: Account, tried: Reading, read: Reading) -> None:
    findings = []
    if keys.is_dead(tried, read, utcnow()):
        jobs = guard.table.indexed(Job, "jobs", tried.account)
        findings.append(keys.with_exposed_jobs(keys.dead_key(tried, account, utcnow()), jobs))
    reporting.report(
        guard,
        tried.account,
        tried.judged_by,
        findings,
        undecided=lambda finding: tried.error is not None or finding.kind == "early_close",
    )


def _stand_in(guard: Guard, read: Reading, tried: Reading, readings: list[Reading]) -> None:
    """Reads with the write key to keep jobs' meters true.

    Findings wait for the read key, which sees more.
    """
    known, provider = guard.known(read.account), guard.provider(read)
    listed = reads.with_memory(provider.glance(known.rentals.values()), [*readings, tried])
    known, view, _ = intake.complete(guard, provider, known, listed, read, is_extra=False)
    if intake.take_in(guard, known, view, intake.changes(guard, known, view)):
        guard.table.save(tried.replace(listed_until=view.tick))
