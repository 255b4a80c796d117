"""Reading one owner's deployments. This needs no key."""

from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from typing import TypeVar

from leaseguard.model.errors import RemoteError, TooManyRentals
from leaseguard.model.money import UACT, to_usd
from leaseguard.model.rental import Funds, Rental, RentalRecord, View
from leaseguard.model.times import Clock
from leaseguard.providers import remote
from leaseguard.providers.akash.account import AkashAccount
from leaseguard.providers.akash.chain import escrow, wire
from leaseguard.providers.akash.chain.node import Failed, Node

T = TypeVar("T")

_DEPLOYMENTS = "/akash/deployment/v1beta4/deployments"
_LEASES = "/akash/market/v1beta5/leases/list"
_ORDERS = "/akash/market/v1beta5/orders/list"
# Up to this many calls by dseq are quicker than one list of every lease that was ever closed.
_AT_ONCE = 10


class Akash:
    def __init__(
        self,
        account: AkashAccount,
        not_before: int = 0,
        seconds: float = remote.BUDGET_SECONDS,
        earlier: Clock | None = None,
    ) -> None:
        self._earlier = earlier
        self._account = account
        self._owner = account.owner
        self._endpoints = list(account.endpoints)
        self._not_before = not_before
        self._until = remote.deadline(seconds)
        self._last: Node | None = None

    def look(self, only: frozenset[str] | None = None) -> View:
        view = self.on_any_node(lambda node: self._view(node, self._list(node, only), frozenset()))
        return replace(view, only=only)

    def find(self, records: Collection[RentalRecord]) -> View:
        def read(node: Node) -> View:
            # This call fixes the node's height before the threads share it.
            self.balance(node, self._owner, UACT)
            answers = remote.ask_each([r.id for r in records], lambda dseq: self._find(node, dseq))
            found = {dseq: rental for dseq, rental in answers.items() if rental}
            return self._view(node, found, frozenset(answers.keys() - found.keys()))

        return self.on_any_node(read)

    def funds(self) -> Funds:
        # Only ACT can pay rent; AKT is for gas.
        balance = self.on_the_last_node(lambda node: self.balance(node, self._owner, UACT))
        return Funds(balance_usd=to_usd(balance, UACT))

    def on_any_node(self, read: Callable[[Node], T]) -> T:
        """Starts over on the next node at any failure, so that no result mixes two nodes."""
        failures = []
        for endpoint in list(self._endpoints):
            try:
                node = Node(endpoint, self._account.chain_id, self._not_before, self._until)
                result = read(node)
            except TooManyRentals:  # Another node would list just as many.
                raise
            except RemoteError as error:
                failures.append(error)
                self._endpoints.append(self._endpoints.pop(self._endpoints.index(endpoint)))
            else:
                self._not_before, self._last = node.height, node
                return result
        raise RemoteError("; ".join(map(str, failures)), lasting=all(f.lasting for f in failures))

    def on_the_last_node(self, read: Callable[[Node], T]) -> T:
        """Saves a call by reading at the height of the last read, if that was just now."""
        if self._last and self._last.is_new:
            with suppress(RemoteError):
                return read(self._last)
        return self.on_any_node(read)

    @staticmethod
    def balance(node: Node, address: str, denom: str) -> Decimal:
        path = f"/cosmos/bank/v1beta1/balances/{address}/by_denom"
        return node.get(wire.Balance, path, {"denom": denom}).balance.amount

    def _list(self, node: Node, only: frozenset[str] | None) -> dict[str, Rental]:
        filters = {"owner": self._owner, "state": "active"}
        live = self._leases(node, only, state="active")  # This fixes the height for the threads.
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            reclaiming = pool.submit(self._leases, node, only, state="reclaiming")
            pages = node.pages(wire.Deployments, f"{_DEPLOYMENTS}/list", filters)
            first = next(pages)
        for dseq, leases in reclaiming.result().items():
            live[dseq] += leases

        rentals: dict[str, Rental] = {}
        unclear: dict[int, wire.Deployment] = {}
        records = (record for page in chain([first], pages) for record in page.deployments)
        kept = (each for each in records if only is None or str(each.deployment.id.dseq) in only)
        for record in remote.bounded(kept):
            self._check_owner(node, record.deployment.id.owner)
            dseq = record.deployment.id.dseq
            if escrow.may_have_closed_leases(record, live[dseq]):
                unclear[dseq] = record
            else:
                rentals[str(dseq)] = escrow.to_rental(record, live.pop(dseq))

        closed = self._closed_leases(node, unclear.keys())
        for dseq, record in unclear.items():
            rentals[str(dseq)] = escrow.to_rental(record, live.pop(dseq) + closed[dseq])
        if live:
            raise RemoteError(f"{node.host} lists a live lease without its deployment")
        return rentals

    def _closed_leases(self, node: Node, dseqs: Collection[int]) -> dict[int, list[wire.Lease]]:
        if len(dseqs) > _AT_ONCE:
            return self._leases(node, frozenset(map(str, dseqs)), state="closed")
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            asked = {d: pool.submit(self._leases, node, state="closed", dseq=d) for d in dseqs}
        return {dseq: leases.result()[dseq] for dseq, leases in asked.items()}

    def _leases(
        self, node: Node, only: frozenset[str] | None = None, **filters: object
    ) -> dict[int, list[wire.Lease]]:
        by_dseq = defaultdict(list)
        for page in node.pages(wire.Leases, _LEASES, {"owner": self._owner, **filters}):
            for lease in page.leases:
                self._check_owner(node, lease.lease.id.owner)
                if only is None or str(lease.lease.id.dseq) in only:
                    by_dseq[lease.lease.id.dseq].append(lease.flat())
        return by_dseq

    def _find(self, node: Node, dseq: str) -> Rental | None:
        if not (dseq.isdecimal() and str(int(dseq)) == dseq and 0 < int(dseq) < 2**64):
            return None
        try:
            query = {"id.owner": self._owner, "id.dseq": dseq}
            record = node.get(wire.Deployment, f"{_DEPLOYMENTS}/info", query)
        except Failed as error:
            if error.code == 5 and "deployment not found" in error.detail.lower():
                return None
            raise
        rental = escrow.to_rental(record, self._leases(node, dseq=dseq)[int(dseq)])
        # A deployment with no lease may be closed without asking, so the orders must confirm it.
        if rental.state == "waiting":
            pages = node.pages(wire.Orders, _ORDERS, {"owner": self._owner, "dseq": dseq})
            if any(order.state == "active" for page in pages for order in page.orders):
                raise RemoteError(f"{node.host} lists an active order without its lease")
        return rental

    def _view(self, node: Node, rentals: dict[str, Rental], absent: frozenset[str]) -> View:
        clock = node.clock(self._earlier)
        return View(clock, Decimal(node.height), self._account.identity, rentals, absent)

    def _check_owner(self, node: Node, owner: str) -> None:
        if owner != self._owner:
            raise RemoteError(f"{node.host} ignores the owner filter")
