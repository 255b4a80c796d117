"""Console's managed-wallet API. Its deployments are ordinary records of the chain."""

import hashlib
import json
import re
import time
from collections.abc import Callable
from itertools import count
from typing import Any

from leaseguard_local.simulators.akash import deployments
from leaseguard_local.simulators.akash.addresses import PROVIDER, address_of
from leaseguard_local.simulators.akash.amounts import ONE, Amount, scaled
from leaseguard_local.simulators.akash.chain import Chain
from leaseguard_local.simulators.akash.console import shapes
from leaseguard_local.simulators.akash.console.shapes import ConsoleError
from leaseguard_local.simulators.akash.deployments import Deployment, Deposit, Lease
from leaseguard_local.simulators.akash.errors import Rejected
from leaseguard_local.simulators.akash.queries.shapes import Json
from leaseguard_local.simulators.akash.state import State
from leaseguard_local.simulators.akash.units import group_of
from leaseguard_local.simulators.server import Request, Response, Simulator

MINIMUM_DEPOSIT_USD = 0.5
_LIMIT_STEP_HOURS, _MOST_LIMIT_HOURS = 48, 8760


class Console(Simulator):
    def __init__(self, chain: Chain, api_key: str, owner: str) -> None:
        super().__init__()
        self.lock = chain.lock
        self.api_key = api_key
        self.owner = owner
        self.granted_uact = 0  # This is credit beyond what the wallet has on the chain.
        self.first_deposit_usd: float = 5  # Console ignores the deposit that it is sent.
        self.runtime_limits: dict[str, int | None] = {}  # The limits are in hours, by dseq.
        self.bid_prices: list[Amount] = [1000]
        self.bid_delay_seconds: float = 0
        self.bid_lifetime_seconds: float = 300
        self.provider_unreachable = False
        self.manifest_not_delivered = False
        self.list_drops_leases = False  # With this, every row says `leases: []`.
        self.list_shuffles_leases = False  # With this, every row shows the next row's leases.
        self.on_lease: Callable[[str], None] | None = None
        self._chain = chain
        self._sdls: dict[int, str] = {}
        self._created: dict[int, float] = {}
        self._delivered: set[int] = set()
        self._unannounced: list[str] = []
        self._routes: dict[str, Callable[..., Response]] = {
            "GET /v1/deployments": self._list,
            "POST /v1/deployments": self._create,
            "GET /v1/deployments/([^/]+)": self._get,
            "DELETE /v1/deployments/([^/]+)": self._close,
            "GET /v1/bids": self._list_bids,
            "POST /v1/leases": self._lease,
            "GET /v2/deployment-settings/([^/]+)": self._settings,
            "PATCH /v2/deployment-settings/([^/]+)": self._change_settings,
        }

    def sdl(self, dseq: str) -> str:
        return self._sdls[int(dseq)]

    def serve(self, request: Request) -> Response | None:
        response = super().serve(request)
        with self.lock:
            started, self._unannounced = self._unannounced, []
        # The callback runs outside the lock, since a workload that starts may call the simulators.
        for dseq in started:
            if self.on_lease:
                self.on_lease(dseq)
        return response

    def answer(self, request: Request) -> Response:
        # An error undoes nothing on the chain: a lease outlives its manifest's failure.
        with self._chain.latest() as state:
            try:
                return self._route(state, request)
            except ConsoleError as error:
                return error.response
            except Rejected as error:
                return ConsoleError(400, error.log).response

    def _route(self, state: State, request: Request) -> Response:
        if str(request) == "GET /v1/balances":
            return self._balances(state, request)
        for pattern, handler in self._routes.items():
            if match := re.fullmatch(pattern, str(request)):
                if request.headers.get("x-api-key") != self.api_key:
                    raise ConsoleError(401, "Invalid API key")
                return handler(state, request, *match.groups())
        raise ConsoleError(404, "Not Found")

    def _balances(self, state: State, request: Request) -> Response:
        """Anyone may ask about an address. Only a request with no address needs the key."""
        if "address" not in request.query and request.headers.get("x-api-key") != self.api_key:
            raise ConsoleError(401, "Invalid API key")
        owner = request.query.get("address", self.owner)
        free = state.balance(owner, "uact") + self.granted_uact * (owner == self.owner)
        owned = (state.deployment(*key) for key in state.deployments.sorted_keys if key[0] == owner)
        held = sum(d.balance // ONE for each in owned for d in each.deposits if d.denom == "uact")
        return Response(body={"data": {"balance": free, "deployments": held, "total": free + held}})

    def _find(self, state: State, dseq: str) -> Deployment:
        deployment = state.deployments.get((self.owner, _number(dseq)))
        if deployment is None:
            raise ConsoleError(404, "Deployment not found")
        return deployment

    def _get(self, state: State, _: Request, dseq: str) -> Response:
        deployment = self._find(state, dseq)
        started = deployment.dseq in self._delivered or deployment.dseq not in self._sdls
        reachable = started and not self.provider_unreachable
        status = shapes.running_status(deployment) if reachable else None
        leases = [
            shapes.bare_lease(deployment, lease) | {"status": status if lease.live else None}
            for lease in deployment.leases
        ]
        return Response(body={"data": shapes.deployment_entry(deployment, leases)})

    def _list(self, state: State, request: Request) -> Response:
        skip = _number(request.query.get("skip", "0"))
        limit = _number(request.query.get("limit", "1000"))
        _require(limit >= 1)
        owned = (
            state.deployment(*key) for key in state.deployments.sorted_keys if key[0] == self.owner
        )
        page = [each for each in owned if each.state == "active"][skip : skip + limit]
        leases = [[shapes.bare_lease(each, lease) for lease in each.leases] for each in page]
        if self.list_shuffles_leases:
            leases = leases[1:] + leases[:1]
        if self.list_drops_leases:
            leases = [[] for _ in page]
        rows = list(map(shapes.deployment_entry, page, leases))
        # Neither `total` nor `hasMore` tells of further pages.
        pagination = {"total": len(rows), "skip": skip, "limit": limit, "hasMore": False}
        return Response(body={"data": {"deployments": rows, "pagination": pagination}})

    def _close(self, state: State, _: Request, dseq: str) -> Response:
        deployment = self._find(state, dseq)
        if deployment.state == "active":
            state.save(deployments.close(deployment, state.height, "console"))
        return Response(body={"data": {"success": True}})

    def _settings(self, state: State, _: Request, dseq: str) -> Response:
        self._find(state, dseq)
        hours = self.runtime_limits.get(dseq)
        return Response(body={"data": {"autoTopUpEnabled": True, "runtimeLimitHours": hours}})

    def _change_settings(self, state: State, request: Request, dseq: str) -> Response:
        self._find(state, dseq)
        hours = _member(_json(request), "data", dict).get("runtimeLimitHours")
        if hours is not None:
            _require(type(hours) is int and 1 <= hours <= _MOST_LIMIT_HOURS)
            if not 0 <= hours - (self.runtime_limits.get(dseq) or 0) <= _LIMIT_STEP_HOURS:
                raise ConsoleError(400, "A runtime limit only rises, by 48 hours at most")
        self.runtime_limits[dseq] = hours
        return self._settings(state, request, dseq)

    def close_expired(self) -> None:
        """Runs Console's own scheduled task. Whoever moves the clock must call this."""
        with self.lock, self._chain.latest() as state:
            for dseq, hours in self.runtime_limits.items():
                deployment = self._find(state, dseq)
                began = [self._chain.clock.time_of(each.created_at) for each in deployment.leases]
                is_over = hours and began and time.time() >= began[0] + hours * 3600
                if is_over and deployment.state == "active":
                    state.save(deployments.close(deployment, state.height, "runtime limit"))

    def _create(self, state: State, request: Request) -> Response:
        data = _member(_json(request), "data", dict)
        sdl, usd = _member(data, "sdl", str), data.get("deposit", MINIMUM_DEPOSIT_USD)
        _require(
            bool(sdl.strip()) and type(usd) in (int, float) and MINIMUM_DEPOSIT_USD <= usd < 1e12
        )
        try:
            placement, units = group_of(sdl)
        except ValueError as error:
            raise ConsoleError(400, f"Invalid SDL: {error}") from None
        deposit = round(self.first_deposit_usd * 1_000_000)
        if state.balance(self.owner, "uact") < deposit:
            raise ConsoleError(402, "Insufficient balance")
        state.debit(self.owner, "uact", deposit)
        # Under a frozen clock, a repeated request must still make a second deployment.
        milliseconds = count(round(time.time() * 1000))
        dseq = next(each for each in milliseconds if not state.deployments.get((self.owner, each)))
        manifest = _manifest(sdl)
        state.save(
            Deployment(
                owner=self.owner,
                dseq=dseq,
                manifest_hash=_sha256(manifest),
                units=units,
                placement=placement,
                created_at=state.height,
                settled_at=state.height,
                denoms=("uact",),
                deposits=(Deposit(self.owner, state.height, "balance", "uact", deposit * ONE),),
            )
        )
        self._sdls[dseq], self._created[dseq] = sdl, time.time()
        signed = {"code": 0, "transactionHash": _sha256(str(dseq)).hex().upper(), "rawLog": ""}
        return Response(201, {"data": {"dseq": str(dseq), "manifest": manifest, "signTx": signed}})

    def _bids(self, deployment: Deployment) -> list[Lease]:
        """Returns each bid as the lease that it offers, with the bid's state."""
        created = self._created.get(
            deployment.dseq, self._chain.clock.time_of(deployment.created_at)
        )
        age = time.time() - created - self.bid_delay_seconds
        if age < 0:
            return []
        bids = []
        for index, price in enumerate(self.bid_prices):
            provider = address_of(b"provider %d" % index) if index else PROVIDER
            state = _bid_state(deployment, provider, expired=age > self.bid_lifetime_seconds)
            bids.append(Lease(1, 1, provider, scaled(price), deployment.created_at, state))
        return bids

    def _list_bids(self, state: State, request: Request) -> Response:
        deployment = state.deployments.get((self.owner, _number(request.query.get("dseq", ""))))
        if deployment is None:
            return Response(body={"data": []})
        bids = [shapes.bid_entry(deployment, bid) for bid in self._bids(deployment)]
        return Response(body={"data": bids})

    def _lease(self, state: State, request: Request) -> Response:
        body = _json(request)
        wanted = _member(body, "leases", list)
        _require(len(wanted) == 1)  # A deployment that this simulator creates has one group.
        dseq, provider = _member(wanted[0], "dseq", str), _member(wanted[0], "provider", str)
        bid_id = _member(wanted[0], "gseq", int), _member(wanted[0], "oseq", int), provider
        deployment = self._find(state, dseq)
        if not any(lease.live and _id(lease) == bid_id for lease in deployment.leases):
            self._accept_bid(state, deployment, bid_id)
        self._send_manifest(deployment, body.get("manifest") or _manifest(self.sdl(dseq)))
        return self._get(state, request, dseq)

    def _accept_bid(
        self, state: State, deployment: Deployment, bid_id: tuple[int, int, str]
    ) -> None:
        bid = next((bid for bid in self._bids(deployment) if _id(bid) == bid_id), None)
        if bid is None:
            raise ConsoleError(400, "invalid bid: bid not found")
        if bid.state != "open":
            raise ConsoleError(400, "bid not open")
        if self.provider_unreachable:
            raise ConsoleError(502, "The provider could not be reached", "provider_unreachable")
        state.save(deployments.add_lease(deployment, state.height, bid.rate, bid.provider))

    def _send_manifest(self, deployment: Deployment, manifest: str) -> None:
        if self.manifest_not_delivered or self.provider_unreachable:
            message = "The lease exists, but its provider has no manifest"
            raise ConsoleError(503, message, "manifest_not_delivered")
        if _sha256(manifest) != deployment.manifest_hash:
            raise ConsoleError(400, "manifest version validation failed")
        # Sending the same manifest again restarts nothing.
        if deployment.dseq not in self._delivered:
            self._delivered.add(deployment.dseq)
            self._unannounced.append(str(deployment.dseq))


def _id(lease: Lease) -> tuple[int, int, str]:
    return lease.gseq, lease.oseq, lease.provider


def _bid_state(deployment: Deployment, provider: str, *, expired: bool) -> str:
    if not deployment.leases:
        return "closed" if expired or deployment.state == "closed" else "open"
    winner = deployment.leases[0]
    if winner.provider != provider:
        return "lost"
    return "active" if winner.live else "closed"


def _manifest(sdl: str) -> str:
    """Stands in for the real translation, which likewise changes only with the SDL."""
    groups = [{"name": "dcloud", "services": [{"name": "app", "sdl": _sha256(sdl).hex()}]}]
    return json.dumps(groups, sort_keys=True, separators=(",", ":"))


def _sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _require(valid: bool) -> None:
    if not valid:
        raise ConsoleError(400, "Validation error", "validation_error")


def _number(text: str) -> int:
    _require(bool(re.fullmatch("[0-9]{1,20}", text)))
    return int(text)


def _json(request: Request) -> Any:
    try:
        return json.loads(request.body)
    except ValueError:
        raise ConsoleError(400, "Malformed JSON in request body") from None


def _member(parent: Json, name: str, kind: type) -> Any:
    _require(isinstance(parent, dict) and type(parent.get(name)) is kind)
    return parent[name]
