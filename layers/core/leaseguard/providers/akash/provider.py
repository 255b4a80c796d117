"""All that the guard can do on Akash, which depends on whose wallet the account is."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal

from botocore.exceptions import ClientError
from pydantic import JsonValue

from leaseguard.model.account import Outlook, Reading
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.launch import AkashLaunch
from leaseguard.model.rental import Funds, RentalRecord, View
from leaseguard.model.times import Clock, utcnow
from leaseguard.model.verdict import Verdict
from leaseguard.providers import remote
from leaseguard.providers.akash import checks
from leaseguard.providers.akash.account import AkashAccount
from leaseguard.providers.akash.chain.reader import Akash
from leaseguard.providers.akash.console import client, leasing, runtime_limits
from leaseguard.providers.akash.console.client import Console
from leaseguard.providers.akash.wallet import grants, sending, top_ups
from leaseguard.providers.protocol import (
    Access,
    Ceilings,
    CloseBatch,
    Closes,
    Endings,
    FundsEscrows,
    KeepsDeadlines,
    Launches,
    Provider,
    Upkeep,
)

_DEAD_IN_KMS = ("Disabled", "KMSInvalidState", "NotFound", "AccessDenied")


def connect(account: AkashAccount, access: Access, last: Reading, seconds: float) -> Provider:
    kind = ConsoleWallet if account.console_key else OwnWallet if account.signer else Watched
    return kind(account, access, last, seconds)


class Watched(Akash, Provider):
    def __init__(
        self, account: AkashAccount, access: Access, last: Reading, seconds: float
    ) -> None:
        self._name, self._access = last.account, access
        if last.identity == account.identity:  # Heights never run backwards.
            super().__init__(account, int(last.tick), seconds, last.clock)
        else:
            super().__init__(account, seconds=seconds)

    def checks(self) -> Iterable[Verdict]:
        return checks.wallet(self._access, self._name, self._account)

    def _own(self, batch: CloseBatch) -> list[RentalRecord]:
        """Skips records of another owner, whose dseq would name a different deployment here."""
        return [each for each in batch.records if each.seen_with == self._account.identity]


class OwnWallet(Watched, Closes, FundsEscrows):
    def close(self, batch: CloseBatch, accepted: dict[str, Decimal]) -> None:
        if records := self._own(batch):
            sending.send_closes(self._access, self._name, self._account, records)

    def after_close(self) -> None:
        """Frees the key for the next transaction, and records the result code."""
        sending.settle(self._access, self._account)

    def try_key(self, last: Reading) -> Reading:
        """Tries only KMS, since the key's grants and gas are read each minute with the escrows."""
        try:
            self._access.signing_key.sign(bytes(32))  # No transaction has this digest.
        except ClientError as error:
            code = error.response["Error"]["Code"]
            raise RemoteError(
                f"KMS answered {code}", lasting=code.startswith(_DEAD_IN_KMS)
            ) from None
        return last

    def keep_funded(self, view: View, ceilings: Ceilings) -> Upkeep:
        return top_ups.TopUps(self._access, self._name, self._account, ceilings).run(view, self)

    def stand_by(self, outlook: Outlook) -> list[Finding] | None:
        name, account, rate = self._name, self._account, outlook.usd_per_hour
        limit = account.top_up.daily_limit_usd if account.top_up else None
        if limit is not None and limit <= 24 * rate:
            return None
        try:
            granted = sending.grantee(self._access, account, self._not_before).grants(after=self)
            sending.settle(self._access, account)
        except RemoteError:
            return None
        return list(grants.findings(name, account, granted, rate, outlook.rentals, utcnow()))


class ConsoleWallet(Watched, Closes, Launches, KeepsDeadlines):
    """A wallet whose deployments are on the chain, and whose money is at Console."""

    def funds(self) -> Funds:
        endpoint = self._account.console_endpoint
        return Funds(balance_usd=client.credit_usd(endpoint, self._owner, self._until))

    def close(self, batch: CloseBatch, accepted: dict[str, Decimal]) -> None:
        remote.send_each(self._connect().close, [record.id for record in self._own(batch)])

    def try_key(self, last: Reading) -> Reading:
        if self._connect().owner() not in (None, self._owner):
            raise RemoteError("it is another wallet's", lasting=True)
        return last

    def get_ready(self) -> None:
        self._console = self._connect()

    def launch(self, spec: JsonValue, job_id: str, env: Mapping[str, str]) -> str:
        from leaseguard.providers.akash import sdl  # Few calls need YAML, which is slow to import.

        launch = AkashLaunch.model_validate(spec)
        return self._console.create(sdl.prepare(launch.sdl, job_id, dict(env)), launch.deposit_usd)

    def complete(self, spec: JsonValue, rental_id: str, clock: Clock) -> None:
        limit = runtime_limits.RuntimeLimit(account=self._name, dseq=rental_id, since=utcnow())
        with suppress(Conflict):  # An earlier try has stored the limit.
            self._access.table.save(limit)
        ceiling = AkashLaunch.model_validate(spec).max_usd_per_hour
        leasing.lease(self._connect(), rental_id, ceiling, clock)

    def keep_deadlines(self, endings: Endings) -> list[Finding]:
        return runtime_limits.keep_in_step(self._access, self._name, self._connect, endings)

    def _connect(self) -> Console:
        key = self._access.secret(str(self._account.console_key))
        return Console(self._account.console_endpoint, key)
