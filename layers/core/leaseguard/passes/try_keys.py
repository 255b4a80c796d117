"""The pass that holds write keys. It tries each, and reads with it while the read key is dead."""

from contextlib import suppress

from botocore.exceptions import ClientError

from leaseguard.alerts import reporting
from leaseguard.funds import runtime_limits
from leaseguard.funds.rules import keys
from leaseguard.model.account import Reading
from leaseguard.model.config import Account, AkashAccount, RunPodAccount
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.job import Job
from leaseguard.model.times import utcnow
from leaseguard.providers.akash.console import Console
from leaseguard.providers.runpod import keys as runpod_keys
from leaseguard.providers.runpod.client import Client
from leaseguard.rentals import intake, reads
from leaseguard.rentals.rules import unreadable
from leaseguard.runtime.guard import Guard

_SECONDS = 20
_DEAD_IN_KMS = ("Disabled", "KMSInvalidState", "NotFound", "AccessDenied")


def try_keys(guard: Guard, name: str) -> None:
    account, readings = guard.config.account(name), guard.table.under(Reading, name)
    read, tried = (reads.own_reading(readings, name, by) for by in ("reconcile_leases", "try_keys"))

    if keys.is_due(tried, guard.settings.push, utcnow()) and not guard.hold().on:
        if (stored := reads.record_reading(guard, attempt(guard, account, tried))) is None:
            return
        tried = stored
        _report(guard, account, tried, read)

    if account.provider == "akash" and not account.signer:
        early = runtime_limits.keep_in_step(guard, name, account)
        reporting.report(
            guard, name, tried.owner, early, undecided=lambda f: f.kind != "early_close"
        )

    if read.refused and account.provider == "runpod" and account.write_key and not tried.refused:
        with suppress(RemoteError, Conflict):
            _stand_in(guard, read, tried, readings)


def attempt(guard: Guard, account: Account, last: Reading) -> Reading:
    """Nothing that it sends has an effect."""
    now = utcnow()
    last = last.but(push=guard.settings.push)
    try:
        if account.provider == "akash":
            _try_akash(guard, account)
        elif account.write_key:
            last = _try_runpod(guard, account, last)
    except RemoteError as error:
        # A failure that may pass leaves an earlier verdict standing.
        failure = unreadable.failed(last, error, now)
        return failure.but(refused=error.lasting or last.refused, retry_at=None)
    return last.but(tried_at=now, read_at=now, error=None, failing_since=None, refused=False)


def _try_runpod(guard: Guard, account: RunPodAccount, last: Reading) -> Reading:
    writer = Client(account.endpoint, guard.settings.secret(str(account.write_key)), _SECONDS)
    runpod_keys.try_delete(writer)
    if last.identity != writer.fingerprint:
        last = last.but(identity=writer.fingerprint, same_account_as=None)

    is_same = None
    with suppress(RemoteError):  # The read key is another finding's matter.
        reader = Client(account.endpoint, guard.settings.secret(account.key), _SECONDS)
        if last.same_account_as != reader.fingerprint:
            is_same = runpod_keys.are_of_one_account(reader, writer)
    if is_same is False:
        raise RemoteError("it is of another RunPod account than the read key", lasting=True)
    return last.but(same_account_as=reader.fingerprint) if is_same else last


def _try_akash(guard: Guard, account: AkashAccount) -> None:
    """`poll_escrow` reads the signing key's grants and gas each minute."""
    if account.console_key:
        console = Console(account.console_endpoint, guard.settings.secret(account.console_key))
        if console.owner() not in (None, account.owner):
            raise RemoteError("it is another wallet's", lasting=True)
    elif account.signer:
        try:
            guard.signing_key.sign(bytes(32))  # No transaction has this digest.
        except ClientError as error:
            code = error.response["Error"]["Code"]
            raise RemoteError(
                f"KMS answered {code}", lasting=code.startswith(_DEAD_IN_KMS)
            ) from None


def _report(guard: Guard, account: Account, tried: Reading, read: Reading) -> None:
    findings = []
    if keys.is_dead(tried, read, utcnow()):
        jobs = guard.table.shelved(Job, "jobs", tried.account)
        findings.append(keys.dead_key(tried, account, jobs, utcnow()))
    reporting.report(
        guard,
        tried.account,
        tried.owner,
        findings,
        undecided=lambda finding: tried.error is not None or finding.kind == "early_close",
    )


def _stand_in(guard: Guard, read: Reading, tried: Reading, readings: list[Reading]) -> None:
    """It keeps jobs' meters true. Findings wait for the read key, which sees more."""
    known, provider = guard.known(read.account), guard.provider(read)
    listed = reads.with_memory(provider.glance(known.rentals.values()), [*readings, tried])
    known, view, _ = intake.complete(guard, provider, known, listed, read, is_extra=False)
    if intake.take_in(guard, known, view, intake.changes(guard, known, view)):
        guard.table.save(tried.but(listed_until=view.tick))
