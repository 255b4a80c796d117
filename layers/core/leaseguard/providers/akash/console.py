"""Akash Console, for a wallet that it manages. It only writes: the truth comes from the chain."""

import re
from decimal import Decimal
from typing import Annotated, Any

import httpx
from pydantic import Field, ValidationError

from leaseguard.model.errors import RemoteError
from leaseguard.model.money import to_usd
from leaseguard.model.values import DSEQ, printable
from leaseguard.providers import remote
from leaseguard.providers.akash.wire import Coin


class _Error(remote.Wire):
    message: str = ""
    code: str | None = None


class Created(remote.Wire):
    dseq: Annotated[str, Field(pattern=f"^{DSEQ}$", coerce_numbers_to_str=True)]
    manifest: str


class _CreatedAnswer(remote.Wire):
    data: Created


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
        """Infinite where it has no price that can be believed, so that it never wins."""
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


class Console:
    def __init__(self, endpoint: str, key: str) -> None:
        self._endpoint = endpoint
        self._key = key

    def owner(self) -> str | None:
        """The wallet that its key closes for. None if that has no deployment to tell by."""
        answer = self._call("GET", "/v1/deployments", params={"limit": 1})
        entries = remote.parse(_Listing, answer).data.deployments
        return entries[0].deployment.id.owner if entries else None

    def close(self, dseq: str) -> None:
        self._call("DELETE", f"/v1/deployments/{dseq}")

    def create(self, sdl: str, deposit_usd: Decimal) -> Created:
        """Not safe to repeat: each call makes a deployment."""
        body = {"data": {"sdl": sdl, "deposit": float(deposit_usd)}}
        try:
            return remote.parse(
                _CreatedAnswer, self._call("POST", "/v1/deployments", json=body)
            ).data
        except remote.Rejected as error:  # it may quote the SDL
            detail = remote.without(error.detail, re.findall(r"=([^\s'\"]+)", sdl))
            raise remote.Rejected("Console", error.status, detail) from None

    def bids(self, dseq: str) -> list[Bid]:
        answer = remote.parse(_Bids, self._call("GET", "/v1/bids", params={"dseq": dseq}))
        return [entry.bid for entry in answer.data if entry.bid.state == "open"]

    def lease(self, manifest: str, bid: Bid) -> None:
        """It also sends the manifest, and is safe to repeat, so one lost answer does no harm."""
        body = {"manifest": manifest, "leases": [bid.id.model_dump()]}
        try:
            self._call("POST", "/v1/leases", json=body)
        except RemoteError as error:
            if isinstance(error, remote.Rejected) and error.code == "provider_unreachable":
                raise
            self._call("POST", "/v1/leases", json=body)

    def _call(self, method: str, path: str, **options: Any) -> httpx.Response:
        headers = {"x-api-key": self._key}
        url = self._endpoint + path
        response = remote.send(method, url, remote.deadline(), headers=headers, **options)
        if response.is_success:
            return response
        try:
            error = _Error.model_validate_json(response.content)
        except ValidationError:
            error = _Error(message="not from Console's API")
        detail = printable(remote.without(error.message, [self._key]), 200)
        raise remote.Rejected("Console", response.status_code, detail, code=error.code)
