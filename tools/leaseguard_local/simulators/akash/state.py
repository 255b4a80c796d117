"""The chain's state at any height, and changes to it that can be kept or thrown away."""

from bisect import bisect_right, insort
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Generic, TypeVar

from leaseguard_local.simulators.akash.amounts import ONE
from leaseguard_local.simulators.akash.deployments import Deployment
from leaseguard_local.simulators.akash.errors import rejected

Key = TypeVar("Key", bound=str | tuple[Any, ...])
Value = TypeVar("Value")
T = TypeVar("T")


@dataclass(frozen=True)
class Account:
    number: int
    sequence: int = 0
    public_key: bytes | None = None  # The key is None until the account's first transaction.


@dataclass(frozen=True)
class Grant:
    limit: int | None  # The limit is in uact for deposits, and in uakt for fees.
    expires: float | None
    is_periodic: bool = False  # The limit is then the rest of a period, which never ends here.


def _copy(original: T) -> T:
    """Every read makes five views, and `copy.copy` takes four times as long."""
    view = object.__new__(type(original))
    vars(view).update(vars(original))
    return view


class Table(Generic[Key, Value]):
    """A view at one height of every value a key has had, under the changes not yet committed."""

    def __init__(self) -> None:
        self.sorted_keys: list[Key] = []  # These are the keys of all heights.
        self.changes: dict[Key, Value | None] = {}
        self._versions: dict[Key, list[tuple[int, Value | None]]] = {}
        self._height = 0

    def at(self, height: int) -> "Table[Key, Value]":
        view = _copy(self)
        view._height, view.changes = height, dict(self.changes)
        return view

    def get(self, key: Key) -> Value | None:
        if key in self.changes:
            return self.changes[key]
        versions = self._versions.get(key, [])
        count = bisect_right(versions, self._height, key=itemgetter(0))
        return versions[count - 1][1] if count else None

    def __setitem__(self, key: Key, value: Value | None) -> None:
        self.changes[key] = value

    def commit(self, *, backdate: bool) -> None:
        for key, value in self.changes.items():
            is_new = key not in self._versions
            if is_new:
                insort(self.sorted_keys, key)
            height = 0 if backdate and is_new else self._height
            self._versions.setdefault(key, []).append((height, value))


class State:
    def __init__(self) -> None:
        self.height = 0
        self.time = 0.0
        self.deployments: Table[tuple[str, int], Deployment] = Table()  # The key is owner and dseq.
        self.wallets: Table[tuple[str, str], int] = Table()  # The key is address and denom.
        self.accounts: Table[str, Account] = Table()
        # The key is granter, grantee and kind.
        self.grants: Table[tuple[str, str, str], Grant] = Table()

    def at(self, height: int, time: float) -> "State":
        view = _copy(self)
        view.height, view.time = height, time
        view.deployments, view.wallets = self.deployments.at(height), self.wallets.at(height)
        view.accounts, view.grants = self.accounts.at(height), self.grants.at(height)
        return view

    def fork(self) -> "State":
        return self.at(self.height, self.time)

    def commit(self, *, backdate: bool = False) -> None:
        """With `backdate`, a key's first value counts from the start of the chain."""
        for table in (self.deployments, self.wallets, self.accounts, self.grants):
            table.commit(backdate=backdate)

    def balance(self, address: str, denom: str) -> int:
        return self.wallets.get((address, denom)) or 0

    def debit(self, address: str, denom: str, amount: int) -> None:
        balance = self.balance(address, denom)
        if balance < amount:
            shortfall = f"spendable balance {balance}{denom} is smaller than {amount}{denom}"
            raise rejected("sdk", 5, shortfall)
        self.wallets[address, denom] = balance - amount

    def open_account(self, address: str) -> None:
        if self.accounts.get(address) is None:
            self.accounts[address] = Account(100_000 + len(self.accounts.sorted_keys))

    def grant(self, granter: str, grantee: str, kind: str) -> Grant | None:
        """The chain prunes expired grants, so they read as never given."""
        grant = self.grants.get((granter, grantee, kind))
        return grant if grant and (grant.expires is None or grant.expires > self.time) else None

    def deployment(self, owner: str, dseq: int) -> Deployment:
        deployment = self.deployments.get((owner, dseq))
        if deployment is None:
            raise rejected("deployment", 4)
        return deployment

    def save(self, deployment: Deployment) -> None:
        """An escrow that is no longer open refunds each deposit to whoever made it."""
        if deployment.escrow_state != "open":
            for deposit in deployment.deposits:
                wallet = deposit.owner, deposit.denom
                self.wallets[wallet] = self.balance(*wallet) + deposit.balance // ONE
            deployment = replace(deployment, deposits=())
        self.deployments[deployment.key] = deployment
