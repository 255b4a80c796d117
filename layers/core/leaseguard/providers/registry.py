"""Finding a provider by its folder's name. No other code imports a provider."""

import pkgutil
from importlib import import_module

from leaseguard import providers
from leaseguard.model.account import Reading
from leaseguard.model.provider import ACCOUNTS, Account
from leaseguard.providers.protocol import Access, Provider
from leaseguard.providers.remote import BUDGET_SECONDS


def load() -> None:
    """Imports only each provider's `account` module, since most invocations call no provider."""
    for folder in pkgutil.iter_modules(providers.__path__):
        if folder.ispkg:
            import_module(f"{providers.__name__}.{folder.name}.account")


def load_whole() -> None:
    for name in ACCOUNTS:
        import_module(f"{providers.__name__}.{name}.provider")


def connect(
    account: Account, access: Access, last: Reading, seconds: float = BUDGET_SECONDS
) -> Provider:
    """`last` is the caller's latest reading of the account. `seconds` bounds all reads together."""
    module = import_module(f"{providers.__name__}.{account.provider}.provider")
    provider: Provider = module.connect(account, access, last, seconds)
    return provider


load()
