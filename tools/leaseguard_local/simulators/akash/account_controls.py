"""The controls for what a transaction needs: wallets, accounts, grants and the mempool.

The first value given to a wallet, an account or a grant has always been there, so a lagging node
shows it too. Later values start in the newest block.
"""

import time
from typing import Literal

from leaseguard_local.simulators.akash.addresses import OWNER
from leaseguard_local.simulators.akash.errors import Rejected, rejected
from leaseguard_local.simulators.akash.node import Node
from leaseguard_local.simulators.akash.state import Account, Grant
from leaseguard_local.simulators.akash.transactions.mempool import Landed

GrantKind = Literal["close", "deposit", "fees"]


class AccountControls(Node):
    def set_wallet(self, amount: int, denom: str = "uact", *, owner: str = OWNER) -> None:
        with self._chain.latest(backdate=True) as state:
            state.open_account(owner)
            state.wallets[owner, denom] = amount

    def wallet(self, denom: str = "uact", *, owner: str = OWNER) -> int:
        with self._chain.latest() as state:
            return state.balance(owner, denom)

    def set_account(self, address: str, *, number: int, sequence: int = 0) -> None:
        with self._chain.latest(backdate=True) as state:
            state.accounts[address] = Account(number, sequence)

    def grant_close(
        self, grantee: str, *, expires_in: float | None = None, owner: str = OWNER
    ) -> None:
        self._grant(owner, grantee, "close", None, expires_in)

    def grant_deposit(
        self, grantee: str, limit: int, *, expires_in: float | None = None, owner: str = OWNER
    ) -> None:
        self._grant(owner, grantee, "deposit", limit, expires_in)

    def grant_fees(
        self,
        grantee: str,
        limit: int | None = None,
        *,
        expires_in: float | None = None,
        owner: str = OWNER,
        is_periodic: bool = False,
    ) -> None:
        """The fees come out of the owner's uakt, of which there is none until `set_wallet`."""
        self._grant(owner, grantee, "fees", limit, expires_in, is_periodic)

    def revoke(self, grantee: str, kind: GrantKind, *, owner: str = OWNER) -> None:
        with self._chain.latest() as state:
            if state.grants.get((owner, grantee, kind)) is None:
                raise rejected("authz", 2)
            state.grants[owner, grantee, kind] = None

    @property
    def mempool_stalled(self) -> bool:
        return self._chain.mempool.stalled

    @mempool_stalled.setter
    def mempool_stalled(self, value: bool) -> None:
        with self._chain.latest():  # The blocks so far must run under the old setting.
            self._chain.mempool.stalled = value

    def fail_next_in_block(self, codespace: str, code: int, log: str) -> None:
        """The next transaction to land fails with this error, after spending fee and sequence."""
        with self._chain.latest():
            self._chain.mempool.staged_failures.append(Rejected(codespace, code, log))

    def set_gas_growth(self, times: float) -> None:
        """A transaction takes `times` the gas of its simulation. Mainnet has shown 1.4."""
        with self._chain.latest():
            self._chain.mempool.gas_growth = times

    def panic_on_close(self, dseq: str) -> None:
        """Makes a close panic, even in a simulation, as the chain can for an overdrawn escrow."""
        with self._chain.latest():
            self._chain.mempool.panicking.add(int(dseq))

    def forget_staged_failures(self) -> None:
        with self._chain.latest():
            self._chain.mempool.staged_failures.clear()

    @property
    def transactions(self) -> list[Landed]:
        with self._chain.latest():
            return list(self._chain.mempool.landed)

    def _grant(
        self,
        granter: str,
        grantee: str,
        kind: GrantKind,
        limit: int | None,
        expires_in: float | None,
        is_periodic: bool = False,
    ) -> None:
        expires = None if expires_in is None else time.time() + expires_in
        with self._chain.latest(backdate=True) as state:
            state.open_account(grantee)
            state.grants[granter, grantee, kind] = Grant(limit, expires, is_periodic)
