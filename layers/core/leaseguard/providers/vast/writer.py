"""Renting, starting and ending rentals. No answer here proves anything: a later read does."""

from collections.abc import Mapping, Sequence
from typing import Any

from leaseguard.model.errors import RemoteError
from leaseguard.model.job import MARKER
from leaseguard.model.money import format_usd
from leaseguard.providers.protocol import LaunchFailed
from leaseguard.providers.remote import Rejected
from leaseguard.providers.vast import offers
from leaseguard.providers.vast.client import Client, outcome
from leaseguard.providers.vast.launch import VastLaunch

_INSTANCES = "/api/v0/instances/"  # Without the last slash, Vast redirects and does nothing.
_GONE = ("no_such_instance", "no_such_volume", "not_found")
_MOST_OFFERS = 3


class VastWriter:
    def __init__(self, client: Client) -> None:
        self._client = client

    def create(self, launch: VastLaunch, env: Mapping[str, str]) -> str:
        """Rents the cheapest offer. The next is tried only if this one is surely gone."""
        try:
            choices = offers.within_bounds(self._client, launch)[:_MOST_OFFERS]
        except RemoteError as error:
            raise LaunchFailed(f"no offer could be searched: {error}") from None
        for choice in choices:
            if rented := self._rent(choice, launch, launch.env | dict(env)):
                return rented
        raise LaunchFailed(
            f"Vast.ai has no offer of {launch.gpu_count} {launch.gpu} for {launch.min_days} days "
            f"at up to ${format_usd(launch.max_usd_per_hour)} an hour and "
            f"${format_usd(launch.max_usd_per_gb)} a GB"
        )

    def start(self, instance: str) -> None:
        """After a refusal the start is queued, until a stop cancels it."""
        self._do("PUT", f"{_INSTANCES}{instance}/", json={"state": "running"})

    def stop(self, instances: Sequence[str]) -> None:
        if len(instances) > 1:
            self._do("PUT", _INSTANCES, json={"state": "stopped", "ids": list(map(int, instances))})
        else:
            self._end("PUT", f"{_INSTANCES}{instances[0]}/", json={"state": "stopped"})

    def destroy(self, instances: Sequence[str]) -> None:
        if len(instances) > 1:
            self._do("DELETE", _INSTANCES, json={"instance_ids": list(map(int, instances))})
        else:
            self._end("DELETE", f"{_INSTANCES}{instances[0]}/")

    def delete_volume(self, volume: str) -> None:
        """Vast's client puts the id in the query, and its description in the body."""
        self._end("DELETE", "/api/v0/volumes/", params={"id": volume}, json={"id": int(volume)})

    def try_key(self) -> None:
        """Stops an id that nothing has. Only a key that may write gets as far as that complaint."""
        try:
            self._client.call("PUT", f"{_INSTANCES}0/", json={"state": "stopped"})
        except Rejected as error:
            if error.code not in (*_GONE, "invalid_args"):
                raise

    def _rent(self, choice: offers.Choice, launch: VastLaunch, env: dict[str, str]) -> str | None:
        body: dict[str, Any] = {"label": env[MARKER], "runtype": "args"} | launch.create
        body |= {"client_id": "me", "image": launch.image, "disk": launch.disk_gb, "env": env}
        body |= {"cancel_unavail": True} | ({"price": float(choice.bid)} if choice.bid else {})
        secrets = [*env.values(), *str(body.get("image_login", "")).split()]
        try:
            answer = self._client.call("PUT", f"/api/v0/asks/{choice.offer}/", secrets, json=body)
        except Rejected as error:
            if error.status in (404, 410) and "no_such_ask" in error.detail:
                return None
            raise
        # Vast can refuse and rent all the same, so only a read shows that nothing was rented.
        if (rented := outcome(answer).new_contract) is None:
            raise RemoteError(str(self._client.refusal(answer, secrets)))
        return str(rented)

    def _end(self, method: str, path: str, **options: Any) -> None:
        try:
            self._do(method, path, **options)
        except Rejected as error:
            if error.code not in _GONE:
                raise

    def _do(self, method: str, path: str, **options: Any) -> None:
        answer = self._client.call(method, path, **options)
        if not outcome(answer).success:
            raise self._client.refusal(answer)
