"""One pass over a job's paths, which gives the index of their tar and stores each new chunk."""

import stat
import time
import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import nlargest
from typing import AbstractSet, Callable, Dict, Iterable, Iterator, List, Sequence, Tuple

from leaseguard_pod.archive import pack
from leaseguard_pod.archive.pack import CHUNK_BYTES, SMALL_BYTES, Item, OnSymlink
from leaseguard_pod.archive.paths import Root
from leaseguard_pod.packs.index import MOST_RECORDS, MOST_TIMES, NO_STAMP, Index, Record, id_of
from leaseguard_pod.support.failure import Failure

# A file system may give one time to all the changes within this long, so a younger file is
# read again whatever its times say.
RACY_SECONDS = 2
# On average this many small files share a chunk. Fewer would be slower and compress worse, and
# more would send much again for one change.
FILES_A_CHUNK = 4
# Past this many records, ever more files share a chunk, and databases get large chunks.
FINE_RECORDS, RECORDS_A_DOUBLING = 1 << 17, 1 << 14
HEADER_BYTES = 1536
MOST_NOTED = 1000
_NEWEST_NOTED = 8
MOST_REMEMBERED = 50_000

Store = Callable[[bytes, bytes], Record]


@dataclass
class Scan:
    previous: Index
    store: Store
    check: Callable[[], None]  # It may end the scan by raising.
    # The chunks in these packs are stored again.
    worn_out: AbstractSet[int] = frozenset()
    # A file with the stamp that `previous` has for it is not read, unless it is in `unstamped`.
    trusts_stamps: bool = False
    unstamped: AbstractSet[str] = frozenset()
    left_out: AbstractSet[str] = frozenset()
    # These two times are on the wall clock.
    previous_began: float = 0
    recent_since: float = float("inf")

    index: Index = field(default_factory=Index)
    files: int = 0  # This counts no folders.
    # Each of these lists has only its first MOST_NOTED entries.
    torn: List[str] = field(default_factory=list)  # These changed or vanished as they were read.
    changed: List[Item] = field(default_factory=list)  # These may differ from `previous`.
    recent: List[Item] = field(default_factory=list)  # These changed after `recent_since`.
    # These few large files were written last, and the latest is first.
    newest: List[Item] = field(default_factory=list)

    _new: Dict[bytes, Record] = field(default_factory=dict)
    _tears: int = 0

    def run(self, roots: Sequence[Root], on_symlink: OnSymlink = lambda _path, _real: None) -> None:
        try:
            for root in roots:
                for group in self._groups(pack.items_of(root, on_symlink, self._tear)):
                    self._take(group)
            self._add(pack.END, NO_STAMP)
            self.check()
        finally:
            self.previous.drop_lookups()
            self.previous, self._new = Index(), {}

    def _groups(self, items: Iterable[Item]) -> Iterator[List[Item]]:
        """A group ends by the name of its last file, so that a new file moves no other group."""
        group: List[Item] = []
        size, share = 0, FILES_A_CHUNK
        for item in items:
            if item.real in self.left_out and item.status.st_nlink == 1:
                continue
            self.files += not stat.S_ISDIR(item.status.st_mode)
            if item.status.st_ctime > self.recent_since and len(self.recent) < MOST_NOTED:
                self.recent.append(item)
            if item.content_bytes > SMALL_BYTES:
                self.newest = nlargest(_NEWEST_NOTED, (item, *self.newest), key=_written_at)
                yield from (group, [item]) if group else ([item],)
                group, size = [], 0
                continue
            group.append(item)
            size += HEADER_BYTES + item.content_bytes
            if size >= CHUNK_BYTES or len(group) == 2 * share or not _lot_of(item.path) % share:
                yield group
                doublings = max(len(self.index) - FINE_RECORDS, 0) // RECORDS_A_DOUBLING
                group, size, share = [], 0, FILES_A_CHUNK << doublings
        if group:
            yield group

    def _take(self, group: List[Item]) -> None:
        self.check()
        stamp = self._stamp_of(group)
        if stamp and self.trusts_stamps and self.previous.copy(stamp, self.index):
            return
        if len(self.changed) < MOST_NOTED:
            since, suspects = self.previous_began - RACY_SECONDS, self.unstamped
            late = [item for item in group if item.status.st_ctime > since or item.real in suspects]
            self.changed += late or group

        start, tears, is_fine = len(self.index), self._tears, len(self.index) < FINE_RECORDS
        settled_at = time.time() - RACY_SECONDS
        for chunk in pack.chunks_of(group, lambda item: self._tear(item.real), is_fine=is_fine):
            self.check()
            if isinstance(chunk, int):
                self._add_hole(chunk, stamp)
            elif chunk:
                self._add(chunk, stamp)
        if self._tears > tears or any(item.status.st_ctime > settled_at for item in group):
            self.index.unstamp(start)

    def _stamp_of(self, group: List[Item]) -> int:
        """Any change of a file's content or header sets its ctime, which nobody can set back."""
        stamp = 0
        for path, real, status, _, first_name in group:
            if real in self.unstamped:
                return NO_STAMP
            times = status.st_mtime_ns, status.st_ctime_ns
            stamp = hash((stamp, path, first_name, status.st_ino, status.st_size, *times))
        return stamp

    def _add(self, chunk: bytes, stamp: int) -> None:
        self._append(self._record_of(id_of(chunk), chunk), stamp)

    def _add_hole(self, size: int, stamp: int) -> None:
        record, times = self._record_of(*_zeros()), size // CHUNK_BYTES
        for done in range(0, times, MOST_TIMES):
            self._append(record._replace(times=min(times - done, MOST_TIMES)), stamp)

    def _record_of(self, chunk_id: bytes, chunk: bytes) -> Record:
        record = self._new.get(chunk_id) or self.previous.find(chunk_id)
        if record and record.pack not in self.worn_out:
            return record if record.times == 1 else record._replace(times=1)
        record = self.store(chunk_id, chunk)
        # Most smaller chunks have a header with a name, and so come only once.
        if len(chunk) >= SMALL_BYTES and len(self._new) < MOST_REMEMBERED:
            self._new[chunk_id] = record
        return record

    def _append(self, record: Record, stamp: int) -> None:
        if len(self.index) >= MOST_RECORDS:
            raise Failure(f"the snapshot needs over {MOST_RECORDS:,} chunks; save less")
        self.index.append(record, stamp)

    def _tear(self, real: str) -> None:
        self._tears += 1
        if len(self.torn) < MOST_NOTED:
            self.torn.append(real)


def _written_at(item: Item) -> int:
    return item.status.st_mtime_ns


def _lot_of(path: str) -> int:
    """A CRC alone has patterns where names are numbered, so it is mixed."""
    return zlib.crc32(path.encode(errors="replace")) * 0x9E3779B1 >> 24


@lru_cache(maxsize=None)
def _zeros() -> Tuple[bytes, bytes]:
    chunk = bytes(CHUNK_BYTES)
    return id_of(chunk), chunk
