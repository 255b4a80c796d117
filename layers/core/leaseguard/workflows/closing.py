"""Asking a provider to close rentals. Only the pause workflow comes here."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import TypeVar

from leaseguard.funds import transactions
from leaseguard.jobs.rules import closes
from leaseguard.model.errors import RemoteError
from leaseguard.model.job import FEW_RENTALS
from leaseguard.model.operation import Operation
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import WALL_CLOCK, utcnow
from leaseguard.providers.akash.console import Console
from leaseguard.providers.runpod.client import Client
from leaseguard.providers.runpod.writer import RunPodWriter
from leaseguard.runtime.guard import Guard

T = TypeVar("T")
_CALLS_FOR_PASSES = 20  # A wide close leaves these of each minute, or the guard would be blind.


def send_closes(
    guard: Guard,
    name: str,
    records: Sequence[RentalRecord],
    how: Operation,
    still_wanted: Callable[[], object],
    accepted: dict[str, Decimal],
) -> None:
    """Tries each, and raises the first failure. One that no read has shown waits for that.

    `accepted` gets the time at which RunPod took each close, even if another one fails.
    """
    account = guard.config.account(name)
    seen = [record.seen for record in records if record.seen]
    if not account.can_write:
        raise RemoteError(f"account {name} is only watched, so the guard cannot close it")
    if guard.hold().on:
        raise RemoteError("the hold is on; lift it with `leaseguard hold off`")

    if account.provider == "runpod":
        reserve = _CALLS_FOR_PASSES if len(seen) > FEW_RENTALS else 0
        key = guard.settings.secret(str(account.write_key))
        writer = RunPodWriter(Client(account.endpoint, key, reserve=reserve))
        # Asked last: while this step was held up, a pod may have been stopped and resumed.
        if still_wanted():
            _close_on_runpod(writer, seen, how, accepted)
        return

    ours = [record for record in records if record.seen_with == account.identity]
    if account.console_key:
        console = Console(account.console_endpoint, guard.settings.secret(account.console_key))
        _each(console.close, [record.id for record in ours])
    elif ours:
        transactions.send_closes(guard, name, account, ours)


def _close_on_runpod(
    writer: RunPodWriter, rentals: list[Rental], how: Operation, accepted: dict[str, Decimal]
) -> None:
    def close(rental: Rental) -> None:
        if closes.keeps_disk(rental.can_stop, how):
            writer.stop(rental)
        elif not writer.terminate(rental, together_with=how.closing):
            return
        accepted[rental.id] = WALL_CLOCK.tick_at(utcnow())

    _each(close, {rental.cluster or rental.id: rental for rental in rentals}.values())


def _each(send: Callable[[T], None], subjects: Iterable[T]) -> None:
    with ThreadPoolExecutor(16) as pool:
        sent = [pool.submit(send, subject) for subject in subjects]
    for outcome in sent:
        outcome.result()
