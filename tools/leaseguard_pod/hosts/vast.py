"""The calls that an instance may make about itself, with the key that Vast.ai injects."""

from dataclasses import dataclass
from typing import Optional
from urllib.parse import quote

from leaseguard_pod.hosts import Host, OwnKey
from leaseguard_pod.limits import Pod
from leaseguard_pod.protocol import Ending
from leaseguard_pod.support.shapes import parse
from leaseguard_pod.support.web import Access, CallFailed, call_api


@dataclass(frozen=True)
class _Instance:
    start_date: float
    dph_total: Optional[float] = None


@dataclass(frozen=True)
class _Shown:
    instances: _Instance


@dataclass(frozen=True)
class _Outcome:
    success: bool


class Vast:
    def __init__(self, access: Access, instance_id: str) -> None:
        # Without the last slash, Vast redirects and does nothing.
        self._url = f"{access.url}/api/v0/instances/{quote(instance_id, safe='')}/"
        self._key = access.token

    def read(self) -> Pod:
        """Vast dates only the creation, so the limits of the launch count from then."""
        own = parse(
            _Shown, call_api("GET", f"{self._url}?owner=me", self._key), "instance"
        ).instances
        return Pod(own.start_date, own.dph_total, has_volume_disk=True, volume_path=None)

    def unlock(self) -> None:
        """Vast has no locks."""

    def end(self, ending: Ending) -> Ending:
        """A stop keeps all files, so the agent never destroys. An exit would only be restarted."""
        answer = call_api("PUT", self._url, self._key, {"state": "stopped"})
        if not parse(_Outcome, answer, "answer").success:
            raise CallFailed("Vast.ai refused the stop")
        return "stop"


HOST = Host(
    title="Vast.ai",
    id_variable="CONTAINER_ID",
    own_key=OwnKey("LEASEGUARD_VAST_ENDPOINT", "CONTAINER_API_KEY", Vast),
    may_be_kubernetes=False,
    also_sets="VAST_CONTAINERLABEL",
)
