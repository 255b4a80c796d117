"""All that the guard can do at RunPod."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import partial

from pydantic import JsonValue

from leaseguard.model.account import Reading
from leaseguard.model.job import FEW_RENTALS
from leaseguard.model.rental import Rental
from leaseguard.model.times import WALL_CLOCK, utcnow
from leaseguard.model.verdict import Verdict
from leaseguard.providers import key_pairs, remote
from leaseguard.providers.protocol import Access, CloseBatch, Closes, Provider, Restarts
from leaseguard.providers.runpod import checks, keys
from leaseguard.providers.runpod.account import RunPodAccount
from leaseguard.providers.runpod.client import Client
from leaseguard.providers.runpod.reader import RunPod
from leaseguard.providers.runpod.writer import RunPodWriter

# A close of many rentals leaves this many calls a minute to the passes, or the guard would be
# blind.
_CALLS_FOR_PASSES = 20
_TRY_SECONDS = 20


class RunPodProvider(RunPod, Provider, Closes, Restarts):
    def __init__(
        self, account: RunPodAccount, access: Access, last: Reading, seconds: float
    ) -> None:
        self._name, self._account, self._access = last.account, account, access
        super().__init__(self._client_for(account.key, seconds))

    def checks(self) -> Iterable[Verdict]:
        write_key = self._account.write_key
        return checks.keys(
            self._name, self._client, self._client_for(write_key) if write_key else None
        )

    def close(self, batch: CloseBatch, accepted: dict[str, Decimal]) -> None:
        rentals = [record.seen for record in batch.records if record.seen]
        reserve = _CALLS_FOR_PASSES if len(rentals) > FEW_RENTALS else 0
        writer = RunPodWriter(self._write_client(reserve=reserve))

        def close(rental: Rental) -> None:
            if rental.can_stop and not batch.discard:
                writer.stop(rental)
            elif not writer.terminate(rental, batch.together_with):
                return
            accepted[rental.id] = WALL_CLOCK.tick_at(utcnow())

        if batch.still_wanted():
            remote.send_each(close, {each.cluster or each.id: each for each in rentals}.values())

    def try_key(self, last: Reading) -> Reading:
        writer = self._write_client(_TRY_SECONDS)
        keys.try_delete(writer)
        reader = self._client_for(self._account.key, _TRY_SECONDS)
        return key_pairs.compared(last, "RunPod", reader, writer, keys.are_of_one_account)

    def get_ready(self) -> None:
        self._writer = RunPodWriter(self._write_client())

    def launch(self, spec: JsonValue, job_id: str, env: Mapping[str, str]) -> str:
        return self._writer.create(spec if isinstance(spec, dict) else {}, dict(env))

    def start(self, rental_id: str) -> None:
        self._writer.start(rental_id)

    def _write_client(self, seconds: float = remote.BUDGET_SECONDS, reserve: int = 0) -> Client:
        key = self._access.secret(str(self._account.write_key))
        return Client(self._account.endpoint, key, seconds, reserve)

    def _client_for(self, reference: str, seconds: float = remote.BUDGET_SECONDS) -> Client:
        return Client(self._account.endpoint, partial(self._access.secret, reference), seconds)


connect = RunPodProvider
