"""Console's API, for a wallet that Console manages. The truth comes from the chain alone."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any

import httpx
from pydantic import Field, ValidationError

from leaseguard.model.money import MICRO, NOT_A_LIST, to_usd
from leaseguard.model.values import NUMERIC_ID, printable
from leaseguard.providers import remote
from leaseguard.providers.akash.chain.wire import Coin

_WRITE_SECONDS = 70  # Console gives its signer 60 s.
_LEASE_SECONDS = 130  # After signing, Console tries to send the manifest three times.
_BUDGET_SECONDS = 160  # A workflow's step may run for 180 s.


class _Error(remote.Wire):
    message: str = ""
    code: str | None = None


class _Created(remote.Wire):
    dseq: Annotated[str, Field(pattern=f"^{NUMERIC_ID}$", coerce_numbers_to_str=True)]


class _CreatedAnswer(remote.Wire):
    data: _Created


class _BidId(remote.Wire):
    dseq: str
    gseq: int
    oseq: int
    provider: str


class Bid(remote.Wire):
    id: _BidId
    state: str
    price: Coin

    @property
    def usd_per_block(self) -> Decimal:
        """Returns infinity for a bid with no credible price, so that the bid never wins."""
        usd = to_usd(self.price.amount, self.price.denom)
        return usd if usd and usd > 0 else Decimal("Infinity")


class _BidEntry(remote.Wire):
    bid: Bid


class _Bids(remote.Wire):
    data: list[_BidEntry]


class _DeploymentId(remote.Wire):
    owner: str


class _Deployment(remote.Wire):
    id: _DeploymentId


class _Entry(remote.Wire):
    deployment: _Deployment


class _Deployments(remote.Wire):
    deployments: list[_Entry]


class _Listing(remote.Wire):
    data: _Deployments


class _Settings(remote.Wire):
    hours: int | None = Field(default=None, alias="runtimeLimitHours")


class _SettingsAnswer(remote.Wire):
    data: _Settings


class _Credit(remote.Wire):
    balance: Annotated[Decimal, Field(gt=-(10**18), lt=10**18), NOT_A_LIST]  # The unit is uact.


class _Balances(remote.Wire):
    data: _Credit


def credit_usd(endpoint: str, owner: str, until: float) -> Decimal:
    """Asks by address, which needs no key, so a role that only reads needs no Console key."""
    response = remote.send("GET", f"{endpoint}/v1/balances", until, params={"address": owner})
    if not response.is_success:
        raise remote.Rejected("Console", response.status_code, "it gave no balance")
    return remote.parse(_Balances, response).data.balance * MICRO


class Console:
    def __init__(self, endpoint: str, key: str) -> None:
        self._until = remote.deadline(_BUDGET_SECONDS)
        self._endpoint = endpoint
        self._key = key

    def owner(self) -> str | None:
        """Returns the key's wallet, or None if the wallet has no deployment that shows it."""
        answer = self._call("GET", "/v1/deployments", params={"limit": 1})
        entries = remote.parse(_Listing, answer).data.deployments
        return entries[0].deployment.id.owner if entries else None

    def close(self, dseq: str) -> None:
        self._call("DELETE", f"/v1/deployments/{dseq}", seconds=_WRITE_SECONDS)

    def create(self, sdl: str, deposit_usd: Decimal) -> str:
        """Returns the dseq. The call is not safe to repeat, since each makes a deployment."""
        body = {"data": {"sdl": sdl, "deposit": float(deposit_usd)}}
        secrets = re.findall(r"=([^\s'\"]+)", sdl)  # An error may quote the SDL's variables.
        answer = self._call("POST", "/v1/deployments", secrets, json=body, seconds=_WRITE_SECONDS)
        return remote.parse(_CreatedAnswer, answer).data.dseq

    def bids(self, dseq: str) -> list[Bid]:
        answer = remote.parse(_Bids, self._call("GET", "/v1/bids", params={"dseq": dseq}))
        return [entry.bid for entry in answer.data]

    def lease(self, bid: Bid) -> None:
        """Console also sends its copy of the manifest to the provider. A repeat is safe."""
        body = {"leases": [bid.id.model_dump()]}
        self._call("POST", "/v1/leases", json=body, seconds=_LEASE_SECONDS)

    def runtime_limit(self, dseq: str) -> int | None:
        """Returns the hours from the lease's start until Console closes it, or None for never."""
        answer = self._call("GET", f"/v2/deployment-settings/{dseq}")
        return remote.parse(_SettingsAnswer, answer).data.hours

    def set_runtime_limit(self, dseq: str, hours: int | None) -> None:
        body = {"data": {"runtimeLimitHours": hours}}
        self._call("PATCH", f"/v2/deployment-settings/{dseq}", json=body)

    def _call(
        self, method: str, path: str, secrets: Iterable[str] = (), **options: Any
    ) -> httpx.Response:
        headers = {"x-api-key": self._key}
        url = self._endpoint + path
        response = remote.send(method, url, self._until, headers=headers, **options)
        if response.is_success:
            return response
        try:
            error = _Error.model_validate_json(response.content)
        except ValidationError:
            error = _Error(message="not from Console's API")
        detail = printable(remote.without(error.message, [self._key, *secrets]), 200)
        raise remote.Rejected("Console", response.status_code, detail, code=error.code)
