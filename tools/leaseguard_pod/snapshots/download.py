"""A snapshot's bytes, none of which is handed on before its checksum has been checked."""

import hashlib
import itertools
import threading
from functools import partial
from typing import Iterator, Sequence

from leaseguard_pod.guard import Guard
from leaseguard_pod.protocol import PART_BYTES, Manifest, Part, RestoreOrder, checksum
from leaseguard_pod.support.background import in_background, with_retries
from leaseguard_pod.support.failure import Failure
from leaseguard_pod.support.shapes import parse
from leaseguard_pod.support.web import CallFailed, call

SILENCE_SECONDS = 30


class Download:
    def __init__(self, order: RestoreOrder, guard: Guard) -> None:
        self._order = order
        self._guard = guard
        self._abandoned = threading.Event()

    def close(self) -> None:
        self._abandoned.set()

    def manifest(self) -> Manifest:
        document = with_retries(self._get_manifest, "fetching the manifest", self._abandoned)
        if hashlib.sha256(document).hexdigest() != self._order.manifest_sha256.lower():
            raise Failure("the manifest does not match its checksum")
        manifest = parse(Manifest, document, "manifest")
        if not manifest.parts or not all(0 < part.size <= PART_BYTES for part in manifest.parts):
            raise Failure("manifest.parts is not valid")
        return manifest

    def parts(self, parts: Sequence[Part]) -> Iterator[bytes]:
        """Each part is fetched while the one before it is unpacked."""
        starts = itertools.accumulate((part.size for part in parts), initial=0)
        fetches = (
            in_background(partial(self._fetch, number, start, part))
            for number, (start, part) in enumerate(zip(starts, parts), 1)
        )
        upcoming = next(fetches, None)
        while upcoming:
            content = upcoming.result()
            upcoming = next(fetches, None)
            yield content

    def _fetch(self, number: int, start: int, part: Part) -> bytes:
        return with_retries(lambda: self._get_part(start, part), f"part {number}", self._abandoned)

    def _get_manifest(self) -> bytes:
        try:
            return call("GET", self._freshest().manifest_url, {})
        except CallFailed:
            self._guard.refresh()  # The URL may have expired.
            raise

    def _get_part(self, start: int, part: Part) -> bytes:
        url, headers = self._freshest().url, {"Range": f"bytes={start}-{start + part.size - 1}"}
        try:
            content = call("GET", url, headers, timeout=SILENCE_SECONDS, max_bytes=part.size)
        except CallFailed:
            self._guard.refresh()
            raise
        if checksum(content) != part.sha256:
            raise CallFailed("it does not match its checksum")
        return content

    def _freshest(self) -> RestoreOrder:
        latest = self._guard.orders.restore if self._guard.orders else None
        if latest and latest.id == self._order.id:
            self._order = latest
        return self._order
