"""Asking a provider to close rentals. Only the pause workflow comes here."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from leaseguard.actions.guard import Guard
from leaseguard.model.config import RunPodAccount
from leaseguard.model.errors import RemoteError
from leaseguard.model.operation import Operation
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.providers.runpod.client import Client
from leaseguard.providers.runpod.writer import RunPodWriter
from leaseguard.rules import lifecycle


def send_closes(guard: Guard, name: str, records: Sequence[RentalRecord], how: Operation) -> None:
    """Tries each, and raises the first failure. One that no read has shown waits for that."""
    account = guard.config.account(name)
    seen = [record.seen for record in records if record.seen]
    if not account.can_write:
        raise RemoteError(f"account {name} is only watched, so the guard cannot close it")
    if account.provider == "runpod":
        _close_on_runpod(guard, account, seen, how)


def _close_on_runpod(
    guard: Guard, account: RunPodAccount, rentals: list[Rental], how: Operation
) -> None:
    writer = RunPodWriter(Client(account.endpoint, guard.settings.secret(str(account.write_key))))

    def close(rental: Rental) -> None:
        if lifecycle.keeps_disk(rental.can_stop, how):
            writer.stop(rental)
        else:
            writer.terminate(rental, together_with=how.closing)

    one_for_each_cluster = {rental.cluster or rental.id: rental for rental in rentals}
    with ThreadPoolExecutor(16) as pool:
        sent = [pool.submit(close, rental) for rental in one_for_each_cluster.values()]
    for outcome in sent:
        outcome.result()
