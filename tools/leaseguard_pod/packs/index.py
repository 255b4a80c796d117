"""The index of a snapshot: its chunks in order, and where in which pack each one lies.

A million files must fit in little memory, so the records are bytes and not objects.
"""

import hashlib
import json
import struct
from array import array
from bisect import bisect_left
from collections import Counter
from typing import Iterable, Iterator, List, NamedTuple, Optional, Set, Tuple, Union

from leaseguard_pod.support.failure import Failure
from leaseguard_pod.support.shapes import parse

ID_BYTES = 20
RECORD = struct.Struct(f"<{ID_BYTES}sHHII")
MOST_TIMES = 0xFFFF
UNSENT = 0xFFFF  # This number stands for the pack of a chunk that waits in the spool.
NO_STAMP = 0

_PLACE_BITS = 20
MOST_RECORDS = 1 << _PLACE_BITS
_KEY_MASK = (1 << 64 - _PLACE_BITS) - 1

# A pack's number is its place in this list. A number that is not in use has None.
PackNames = List[Optional[str]]


class Record(NamedTuple):
    id: bytes
    pack: int
    times: int  # The chunk comes this many times in a row, as in a hole.
    offset: int
    length: int


def id_of(chunk: bytes) -> bytes:
    return hashlib.sha256(chunk).digest()[:ID_BYTES]


class Index:
    """Beside each record is the stamp of the files that it was read from. Stamps are not stored."""

    def __init__(self, records: bytes = b"") -> None:
        self._records = bytearray(records)
        self._stamps = array("q", bytes(8 * (len(records) // RECORD.size)))
        self._by_id: Optional[_Places] = None
        self._by_stamp: Optional[_Places] = None
        self._next = 0  # Files mostly come in the order of the last scan.

    def __len__(self) -> int:
        return len(self._stamps)

    def __iter__(self) -> Iterator[Record]:
        return map(Record._make, RECORD.iter_unpack(self._records))

    def __getitem__(self, place: int) -> Record:
        return Record._make(RECORD.unpack_from(self._records, place * RECORD.size))

    def __setitem__(self, place: int, record: Record) -> None:
        RECORD.pack_into(self._records, place * RECORD.size, *record)

    def append(self, record: Record, stamp: int) -> None:
        self._records += RECORD.pack(*record)
        self._stamps.append(stamp)

    def find(self, chunk_id: bytes) -> Optional[Record]:
        """Call this and `copy` only on an index that is complete."""
        if self._by_id is None:
            starts = range(0, len(self._records), RECORD.size)
            self._by_id = _Places(_key_of(self._records[at : at + 8]) for at in starts)
        place = self._by_id.first(_key_of(chunk_id))
        return record if place is not None and (record := self[place]).id == chunk_id else None

    def copy(self, stamp: int, target: "Index") -> bool:
        """Appends the records of this stamp to `target`, and returns whether there were any."""
        stamps, start = self._stamps, self._next
        if start >= len(stamps) or stamps[start] != stamp:
            self._by_stamp = self._by_stamp or _Places(stamps)
            place = self._by_stamp.first(stamp)
            if place is None or stamps[place] != stamp:
                return False
            start = place
        end = start + 1
        while end < len(stamps) and stamps[end] == stamp:
            end += 1
        target._records += self._records[start * RECORD.size : end * RECORD.size]
        target._stamps += stamps[start:end]
        self._next = end
        return True

    def unstamp(self, start: int) -> None:
        """Makes the next scan read again the files of the records from `start` on."""
        self._stamps[start:] = array("q", bytes(8 * (len(self) - start)))

    def unstamp_packs(self, packs: Set[int]) -> None:
        records = enumerate(RECORD.iter_unpack(self._records))
        stale = {self._stamps[place] for place, record in records if record[1] in packs}
        self._stamps = array("q", (NO_STAMP if each in stale else each for each in self._stamps))
        self._by_stamp = None

    def drop_lookups(self) -> None:
        self._by_id, self._by_stamp, self._next = None, None, 0

    def bytes_by_pack(self) -> "Counter[int]":
        """Counts a chunk each time that it comes, so the total is the size of the .tar.gz."""
        used: Counter[int] = Counter()
        for _, pack, times, _, length in RECORD.iter_unpack(self._records):
            used[pack] += times * length
        return used

    def to_bytes(self, packs: PackNames) -> bytes:
        return b"".join((json.dumps(packs).encode(), b"\n", self._records))


def read_index(content: bytes) -> Tuple[Index, PackNames]:
    line, _, records = content.partition(b"\n")
    packs = parse(PackNames, line, "the index")
    if len(records) % RECORD.size or len(records) > MOST_RECORDS * RECORD.size:
        raise Failure("the index is not valid")
    index = Index(records)
    if any(pack >= len(packs) or packs[pack] is None for pack in index.bytes_by_pack()):
        raise Failure("the index is not valid")
    return index, packs


def _key_of(chunk_id: Union[bytes, bytearray]) -> int:
    return int.from_bytes(chunk_id[:8], "little")


class _Places:
    """The place of each key, in a tenth of a dict's memory. A rare answer is another key's."""

    def __init__(self, keys: Iterable[int]) -> None:
        pairs = ((key & _KEY_MASK) << _PLACE_BITS | place for place, key in enumerate(keys))
        self._sorted = array("Q", sorted(pairs))

    def first(self, key: int) -> Optional[int]:
        at = bisect_left(self._sorted, (key & _KEY_MASK) << _PLACE_BITS)
        return self._sorted[at] % MOST_RECORDS if at < len(self._sorted) else None
