"""The calls that a pod may make about itself, with the key that RunPod injects."""

import re
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Iterator, List, Optional
from urllib.parse import quote

from leaseguard_pod.hosts import Host, OwnKey
from leaseguard_pod.limits import Pod
from leaseguard_pod.protocol import Ending
from leaseguard_pod.support.shapes import Malformed, parse
from leaseguard_pod.support.web import Access, CallFailed, call_api


@dataclass(frozen=True)
class _Mount:
    path: Optional[str] = None


@dataclass(frozen=True)
class _Mounts:
    persistent: Optional[_Mount] = None
    network: Optional[List[_Mount]] = None


@dataclass(frozen=True)
class _PodView:
    id: str
    startedAt: Optional[str] = None  # noqa: N815
    cost: Optional[float] = None
    mounts: Optional[_Mounts] = None
    locked: Optional[bool] = None
    cluster: object = None


class RunPod:
    def __init__(self, access: Access, pod_id: str) -> None:
        self._url = f"{access.url}/pods/{quote(pod_id, safe='')}"
        self._key = access.token

    def read(self) -> Pod:
        view = parse(_PodView, call_api("GET", self._url, self._key), "pod")
        mounts = view.mounts or _Mounts()
        volume = mounts.persistent or next(iter(mounts.network or []), None)
        return Pod(
            started_at=_timestamp(view.startedAt) if view.startedAt else None,
            usd_per_hour=view.cost,
            has_volume_disk=mounts.persistent is not None if view.mounts else None,
            volume_path=volume.path if volume else None,
            locked=bool(view.locked),
            in_cluster=bool(view.cluster),
        )

    def unlock(self) -> None:
        with _worth_a_try():
            call_api("PATCH", self._url, self._key, {"locked": False})

    def end(self, ending: Ending) -> Ending:
        """Returns the ending that RunPod accepted. A stop never falls back to terminating."""
        if ending == "terminate":
            with _worth_a_try():
                call_api("DELETE", self._url, self._key)
                return "terminate"
        call_api("POST", f"{self._url}/action", self._key, {"action": "stop"})
        return "stop"


@contextmanager
def _worth_a_try() -> Iterator[None]:
    """Ignores a failure, since the next call may work, unless RunPod asks for a pause."""
    try:
        yield
    except CallFailed as failure:
        if failure.status == 429 or failure.retry_after:
            raise


def _timestamp(rfc3339: str) -> float:
    # Before 3.11, fromisoformat knows no "Z" and only some lengths of fraction.
    fraction = re.search(r"\.\d+", rfc3339)
    whole = re.sub(r"\.\d+", "", rfc3339).replace("Z", "+00:00")
    try:
        return datetime.fromisoformat(whole).timestamp() + (float(fraction[0]) if fraction else 0)
    except ValueError:
        raise Malformed("pod.startedAt is not valid") from None


HOST = Host(
    title="RunPod",
    id_variable="RUNPOD_POD_ID",
    own_key=OwnKey("LEASEGUARD_RUNPOD_ENDPOINT", "RUNPOD_API_KEY", RunPod),
    may_be_kubernetes=False,
)
