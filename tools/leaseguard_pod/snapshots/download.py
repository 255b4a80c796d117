"""A stored snapshot, fetched through URLs that the guard has signed."""

import threading
from typing import Callable, Iterator

from leaseguard_pod.archive.entries import inflate
from leaseguard_pod.guard import Guard
from leaseguard_pod.packs.reader import PackReader, read_manifest, read_parts
from leaseguard_pod.protocol import Manifest, RestoreOrder
from leaseguard_pod.support.background import with_retries
from leaseguard_pod.support.web import CallFailed, call

SILENCE_SECONDS = 30


def get_range(url: str, start: int, size: int) -> bytes:
    headers = {"Range": f"bytes={start}-{start + size - 1}"}
    return call("GET", url, headers, timeout=SILENCE_SECONDS, max_bytes=size)


class Download:
    def __init__(self, order: RestoreOrder, guard: Guard) -> None:
        self._order = order
        self._guard = guard
        self._abandoned = threading.Event()

    def close(self) -> None:
        self._abandoned.set()

    def manifest(self) -> Manifest:
        def get() -> bytes:
            return self._by_fresh_urls(lambda order: call("GET", order.manifest_url, {}))

        document = with_retries(get, "fetching the manifest", self._abandoned)
        return read_manifest(document, self._order.manifest_sha256)

    def tar(self, manifest: Manifest) -> Iterator[bytes]:
        if manifest.index:
            sign = self._guard.sign_downloads
            reader = PackReader(manifest.index, sign, get_range, self._abandoned)
            return (chunk for _, chunk in reader.chunks())

        def get(start: int, size: int) -> bytes:
            return self._by_fresh_urls(lambda order: get_range(order.url or "", start, size))

        return inflate(read_parts(manifest.parts or [], get, self._abandoned))

    def _by_fresh_urls(self, get: Callable[[RestoreOrder], bytes]) -> bytes:
        latest = self._guard.orders.restore if self._guard.orders else None
        if latest and latest.id == self._order.id:
            self._order = latest
        try:
            return get(self._order)
        except CallFailed:
            self._guard.refresh()  # The URL may have expired.
            raise
