"""From an account in the config to its provider."""

from collections.abc import Callable

from leaseguard.model.account import Reading
from leaseguard.model.config import Account
from leaseguard.providers.akash.managed import ManagedAkash
from leaseguard.providers.akash.reader import Akash
from leaseguard.providers.protocol import Provider
from leaseguard.providers.remote import BUDGET_SECONDS
from leaseguard.providers.runpod.client import Client
from leaseguard.providers.runpod.reader import RunPod

Secrets = Callable[[str], str]


def connect(
    account: Account, secret: Secrets, last: Reading, seconds: float = BUDGET_SECONDS
) -> Provider:
    if account.provider == "runpod":
        return RunPod(Client(account.endpoint, secret(account.key), seconds))
    reader = ManagedAkash if account.console_key else Akash
    if last.identity != account.identity:
        return reader(account, seconds=seconds)
    return reader(account, int(last.tick), seconds, last.clock)  # Heights never run backwards.
