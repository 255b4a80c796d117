"""The upload of one snapshot, in parts. Each part uploads while the next is made."""

import threading
from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Deque, Iterator, List, Optional

from leaseguard_pod.archive.contents import Contents, contents_of, plain_contents_of
from leaseguard_pod.archive.links import Links, say_left_out
from leaseguard_pod.archive.pack import Archive
from leaseguard_pod.guard import Guard
from leaseguard_pod.protocol import (
    MAX_PARTS,
    PART_BYTES,
    LeftOut,
    Part,
    SnapshotOrder,
    SnapshotResult,
    checksum,
    composite_checksum,
)
from leaseguard_pod.support.background import in_background, with_retries
from leaseguard_pod.support.failure import Failure
from leaseguard_pod.support.web import CallFailed, call

PARTS_IN_FLIGHT = 2  # With the part that is being filled, these take 48 MiB.
PART_SECONDS = 120


class Upload:
    def __init__(self, order: SnapshotOrder, guard: Guard) -> None:
        self._order = order
        self._guard = guard
        self._archive = Archive()
        self._contents = Contents()
        self._unclean: Optional[str] = None
        self._left_out: List[LeftOut] = []
        self._stored: List[Part] = []
        self._abandoned = threading.Event()

    def progress(self) -> SnapshotResult:
        stored = self._stored.copy()
        return SnapshotResult(
            self._order.id,
            "uploading",
            parts=len(stored),
            bytes=sum(part.size for part in stored),
            files=self._archive.files,
            paths=[root.path for root in self._contents.roots],
            empty=self._contents.empty,
            unclean=self._unclean,
            left_out=self._left_out,
        )

    def abandon(self) -> None:
        self._abandoned.set()

    def run(self, unclean: Optional[str] = None) -> SnapshotResult:
        self._unclean = unclean
        if self._order.guard_can_judge:
            self._contents = contents_of(self._order.paths)
        elif unclean:
            raise Failure(unclean)
        else:
            self._contents = plain_contents_of(self._order.paths)
        in_flight: Deque[Future[Part]] = deque()
        for number, content in enumerate(self._parts(), 1):
            if number > MAX_PARTS:
                limit = MAX_PARTS * PART_BYTES >> 30
                raise Failure(f"the snapshot is larger than {limit} GiB ({MAX_PARTS} parts)")
            while in_flight and (in_flight[0].done() or len(in_flight) == PARTS_IN_FLIGHT):
                self._stored.append(in_flight.popleft().result())
            in_flight.append(in_background(partial(self._store, number, content)))
        for future in in_flight:
            self._stored.append(future.result())
        return replace(self.progress(), state="uploaded", checksum=composite_checksum(self._stored))

    def _parts(self) -> Iterator[bytearray]:
        # A part starts at full size, since a growing buffer is copied and leaves holes in the heap.
        part, filled = bytearray(PART_BYTES), 0
        note_link = partial(self._note_link, Links(self._contents.roots))
        for chunk in self._archive.chunks(self._contents.roots, note_link):
            self._give_up_if_abandoned()
            while chunk:
                if filled == PART_BYTES:
                    yield part
                    part, filled = bytearray(PART_BYTES), 0
                piece, chunk = chunk[: PART_BYTES - filled], chunk[PART_BYTES - filled :]
                part[filled : filled + len(piece)] = piece
                filled += len(piece)
        del part[filled:]
        yield part

    def _note_link(self, links: Links, path: str, real: str) -> None:
        links.note(path, real)
        self._left_out = links.left_out.copy()
        if self._left_out and not self._order.guard_can_judge:
            raise Failure(say_left_out(self._left_out[0]))

    def _store(self, number: int, content: bytearray) -> Part:
        part = Part(len(content), checksum(content))
        with_retries(lambda: self._put(number, part, content), f"part {number}", self._abandoned)
        return part

    def _put(self, number: int, part: Part, content: bytearray) -> None:
        self._give_up_if_abandoned()
        try:
            upload = self._guard.sign_part(self._order.id, number, part)
        except CallFailed as failure:
            if failure.status == 409:
                raise Failure("the guard no longer wants this snapshot") from None
            raise
        # Without a content type, urllib would call the body a form.
        headers = {"Content-Type": "application/octet-stream", **upload.headers}
        call("PUT", upload.url, headers, content, timeout=PART_SECONDS)

    def _give_up_if_abandoned(self) -> None:
        if self._abandoned.is_set():
            raise Failure("the snapshot was abandoned")
