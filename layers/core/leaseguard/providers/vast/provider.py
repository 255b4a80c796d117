"""All that the guard can do at Vast.ai."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import partial

from pydantic import JsonValue

from leaseguard.model.account import Reading
from leaseguard.model.times import WALL_CLOCK, utcnow
from leaseguard.model.verdict import Verdict
from leaseguard.providers import key_pairs, remote
from leaseguard.providers.protocol import Access, CloseBatch, Closes, Provider, Restarts
from leaseguard.providers.vast import checks
from leaseguard.providers.vast.account import VastAccount
from leaseguard.providers.vast.client import Client
from leaseguard.providers.vast.launch import VastLaunch
from leaseguard.providers.vast.reader import Vast
from leaseguard.providers.vast.writer import VastWriter

_TRY_SECONDS = 20


class VastProvider(Vast, Provider, Closes, Restarts):
    def __init__(self, account: VastAccount, access: Access, last: Reading, seconds: float) -> None:
        self._name, self._account, self._access = last.account, account, access
        super().__init__(self._client_for(account.key, seconds))

    def checks(self) -> Iterable[Verdict]:
        write_key = self._account.write_key
        return checks.keys(
            self._name, self._client, self._client_for(write_key) if write_key else None
        )

    def close(self, batch: CloseBatch, accepted: dict[str, Decimal]) -> None:
        rentals = [record.seen for record in batch.records if record.seen]
        writer = VastWriter(self._write_client())
        if not batch.still_wanted():
            return
        if instances := [each.id for each in rentals if each.is_instance]:
            (writer.destroy if batch.discard else writer.stop)(instances)
            accepted.update(dict.fromkeys(instances, WALL_CLOCK.tick_at(utcnow())))
        for volume in (each.id for each in rentals if each.is_storage):
            writer.delete_volume(volume)

    def try_key(self, last: Reading) -> Reading:
        writer, reader = self._write_client(_TRY_SECONDS), self._client_for(self._account.key)
        VastWriter(writer).try_key()
        return key_pairs.compared(last, "Vast.ai", reader, writer, checks.are_of_one_account)

    def get_ready(self) -> None:
        self._writer = VastWriter(self._write_client())

    def launch(self, spec: JsonValue, job_id: str, env: Mapping[str, str]) -> str:
        return self._writer.create(VastLaunch.of(spec), env)

    def start(self, rental_id: str) -> None:
        self._writer.start(rental_id)

    def _write_client(self, seconds: float = remote.BUDGET_SECONDS) -> Client:
        key = self._access.secret(str(self._account.write_key))
        return Client(self._account.endpoint, lambda: key, seconds)

    def _client_for(self, reference: str, seconds: float = _TRY_SECONDS) -> Client:
        return Client(self._account.endpoint, partial(self._access.secret, reference), seconds)


connect = VastProvider
