"""Asking a provider to close rentals. Only the pause workflow calls this module."""

from decimal import Decimal

from leaseguard.model import advice
from leaseguard.model.errors import RemoteError
from leaseguard.providers.protocol import CloseBatch, Closes
from leaseguard.runtime.guard import Guard


def send_closes(
    guard: Guard, account: str, batch: CloseBatch, accepted: dict[str, Decimal]
) -> None:
    provider = guard.provider_of(account)
    if not (guard.config.account(account).can_write and isinstance(provider, Closes)):
        raise RemoteError(f"account {account} is only watched, so the guard cannot close it")
    if guard.is_held():
        raise RemoteError(advice.say_lift_the_hold())
    provider.close(batch, accepted)


def after_close(guard: Guard, account: str) -> None:
    if isinstance(provider := guard.provider_of(account), Closes):
        provider.after_close()
