"""Fills packs with new chunks. Each pack uploads while the next is filled."""

import itertools
from collections import deque
from concurrent.futures import Future
from functools import partial
from typing import Callable, Deque, Dict, List, Optional, Set, Tuple

from leaseguard_pod.packs.compression import Compressor
from leaseguard_pod.packs.index import UNSENT, Index, PackNames, Record
from leaseguard_pod.protocol import Pack
from leaseguard_pod.support.background import in_background
from leaseguard_pod.support.failure import Failure

PACK_BYTES = 8 << 20
PACKS_IN_FLIGHT = 2
SMALL_PACK_BYTES = PACK_BYTES // 8
MOST_SMALL_PACKS = 32

Send = Callable[[memoryview], Pack]


class PackWriter:
    def __init__(self, send: Send, earlier: Dict[int, Pack]) -> None:
        self.packs = dict(earlier)  # These are keyed by number, and all are stored.
        self._send = send
        self._compressor = Compressor()
        self._numbers = (number for number in itertools.count() if number not in earlier)
        self._in_flight: Deque[Tuple[int, bytearray, Future[Pack]]] = deque()
        self._spare: List[bytearray] = []
        self._number = next(self._numbers)
        self._pack: Optional[bytearray] = None
        self._filled = 0

    def add(self, chunk_id: bytes, chunk: bytes) -> Record:
        packed = self._compressor.compress(chunk)
        if self._filled + len(packed) > PACK_BYTES:
            self._dispatch()
        if self._number >= UNSENT:
            raise Failure(f"the snapshot needs over {UNSENT:,} packs")
        # A buffer is used again, since a new one costs more than filling it.
        self._pack = self._pack or (self._spare.pop() if self._spare else bytearray(PACK_BYTES))
        offset, self._filled = self._filled, self._filled + len(packed)
        self._pack[offset : self._filled] = packed
        return Record(chunk_id, self._number, 1, offset, len(packed))

    def flush(self) -> None:
        self._dispatch()
        while self._in_flight:
            self._land()
        self._spare.clear()

    def _dispatch(self) -> None:
        if self._pack is None:
            return
        while self._in_flight and (
            self._in_flight[0][2].done() or len(self._in_flight) == PACKS_IN_FLIGHT
        ):
            self._land()
        sent = in_background(partial(self._send, memoryview(self._pack)[: self._filled]))
        self._in_flight.append((self._number, self._pack, sent))
        self._number, self._pack, self._filled = next(self._numbers), None, 0

    def _land(self) -> None:
        number, buffer, sent = self._in_flight.popleft()
        self.packs[number] = sent.result()
        self._spare.append(buffer)


def names_of(packs: Dict[int, Pack]) -> PackNames:
    return [packs[n].name if n in packs else None for n in range(max(packs, default=-1) + 1)]


def worn_out(index: Index, packs: Dict[int, Pack]) -> Set[int]:
    """Returns the packs whose chunks are to be sent again, so that the guard never repacks.

    A pack that is mostly unused wastes storage, and many small ones slow a restore.
    """
    used = index.bytes_by_pack()
    small = {number for number, pack in packs.items() if pack.size < SMALL_PACK_BYTES}
    sparse = {number for number, pack in packs.items() if 2 * used[number] < pack.size}
    return sparse | small if len(small) > MOST_SMALL_PACKS else sparse
