"""One node's REST API onto the chain, and the ways in which a node falls short."""

import re
from collections.abc import Callable
from decimal import Decimal

from leaseguard_local.simulators.akash.chain import Chain
from leaseguard_local.simulators.akash.errors import (
    INVALID_ARGUMENT,
    NOT_FOUND,
    UNIMPLEMENTED,
    UNKNOWN,
    QueryFailed,
)
from leaseguard_local.simulators.akash.queries import account_routes, listings, shapes
from leaseguard_local.simulators.akash.queries.parameters import address, number
from leaseguard_local.simulators.akash.queries.shapes import Json
from leaseguard_local.simulators.akash.state import State
from leaseguard_local.simulators.akash.transactions import routes
from leaseguard_local.simulators.server import Request, Response, Simulator

HEIGHT_HEADER = "x-cosmos-block-height"


class Node(Simulator):
    def __init__(self, chain: Chain) -> None:
        super().__init__()
        self.lock = chain.lock
        self.lag_blocks = 0
        self.earliest_height = 1
        self.max_page: int | None = None
        self.syncing = False  # A node can be behind and still report that it is not syncing.
        self.tx_index = True
        self.minimum_gas_price = Decimal("0.025")  # The price is in uakt.
        self._chain = chain
        # A handler takes the state to read, the request, and the groups of the path's pattern.
        self._routes: dict[str, Callable[..., Json]] = {
            "GET /akash/deployment/v1beta4/deployments/list": self._deployments,
            "GET /akash/deployment/v1beta4/deployments/info": _deployment,
            "GET /akash/market/v1beta5/leases/list": self._leases,
            "GET /akash/market/v1beta5/orders/list": self._orders,
            "GET /cosmos/base/tendermint/v1beta1/blocks/([^/]+)": self._block,
            "GET /cosmos/base/tendermint/v1beta1/syncing": lambda *_: {"syncing": self.syncing},
            "GET /cosmos/base/node/v1beta1/status": self._status,
            "GET /cosmos/base/node/v1beta1/config": self._config,
            "POST /cosmos/tx/v1beta1/simulate": self._simulate,
            "POST /cosmos/tx/v1beta1/txs": self._broadcast,
            "GET /cosmos/tx/v1beta1/txs/([^/]+)": self._transaction,
            **account_routes.ROUTES,
        }

    def answer(self, request: Request) -> Response:
        try:
            for pattern, handler in self._routes.items():
                if match := re.fullmatch(pattern, str(request)):
                    state = self._state_for(request)
                    body = handler(state, request, *match.groups())
                    return Response(body=body, headers={HEIGHT_HEADER: str(state.height)})
            raise QueryFailed(UNIMPLEMENTED, "Not Implemented")
        except QueryFailed as failure:
            return failure.response

    def _tip(self) -> int:
        return self._chain.catch_up() - self.lag_blocks

    def _state_for(self, request: Request) -> State:
        tip = self._tip()
        height = number(request.headers.get(HEIGHT_HEADER)) or tip
        if height > tip:
            raise QueryFailed(
                UNKNOWN,
                "codespace sdk code 26: invalid height: "
                "cannot query with height in the future; please provide a valid height",
            )
        if height < self.earliest_height:
            raise QueryFailed(
                UNKNOWN,
                f"codespace sdk code 38: not found: failed to load state at height {height}; "
                f"version does not exist (latest height: {tip})",
            )
        return self._chain.state_at(height)

    def _deployments(self, state: State, request: Request) -> Json:
        return listings.list_deployments(state, request.query, self.max_page)

    def _leases(self, state: State, request: Request) -> Json:
        return listings.list_leases(state, request.query, self.max_page)

    def _orders(self, state: State, request: Request) -> Json:
        return listings.list_orders(state, request.query, self.max_page)

    def _block(self, _state: State, _request: Request, which: str) -> Json:
        """Blocks come from the consensus engine, which knows nothing of a pinned height."""
        tip = self._tip()
        height = tip if which == "latest" else number(which)
        if height > tip:
            raise QueryFailed(
                INVALID_ARGUMENT, "requested block height is bigger then the chain length"
            )
        if height < self.earliest_height:
            raise QueryFailed(
                UNKNOWN,
                f"height {height} is not available, lowest height is {self.earliest_height}",
            )
        return shapes.block(self._chain.id, height, self._chain.clock.time_of(height))

    def _status(self, state: State, _: Request) -> Json:
        return {
            "earliest_store_height": str(self.earliest_height),
            "height": str(state.height),
            "timestamp": shapes.timestamp(state.time),
            "app_hash": shapes.made_up_hash("app", state.height),
            "validator_hash": shapes.made_up_hash("validators", 0),
        }

    def _config(self, _state: State, _request: Request) -> Json:
        return {
            "minimum_gas_price": f"{self.minimum_gas_price:.18f}uakt"
            if self.minimum_gas_price
            else "",
            "pruning_keep_recent": "100",
            "pruning_interval": "10",
            "halt_height": "0",
        }

    def _simulate(self, _: State, request: Request) -> Json:
        return routes.simulate(self._chain, request)

    def _broadcast(self, _: State, request: Request) -> Json:
        return routes.broadcast(self._chain, request, Decimal(str(self.minimum_gas_price)))

    def _transaction(self, _state: State, _request: Request, tx_hash: str) -> Json:
        landed = self._chain.mempool.by_hash.get(tx_hash.upper()) if self.tx_index else None
        if landed is None or not self.earliest_height <= landed.height <= self._tip():
            raise QueryFailed(NOT_FOUND, f"tx not found: {tx_hash}")
        return routes.describe(self._chain, landed)


def _deployment(state: State, request: Request) -> Json:
    key = address(request.query.get("id.owner")), number(request.query.get("id.dseq"))
    deployment = state.deployments.get(key)
    if deployment is None:
        raise QueryFailed(NOT_FOUND, "codespace deployment code 4: Deployment not found")
    return shapes.deployment_entry(deployment)
