"""An archive at one URL, for a reader that knows nothing of packs, such as curl or an old agent.

Its packs are joined into a copy, which the sweep removes after a day.
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from leaseguard.model.errors import NotFound, NotReady
from leaseguard.model.packs import Extent, extents_of
from leaseguard.model.snapshot import Archive
from leaseguard.runtime import parallel
from leaseguard.services.snapshot_store import (
    ARCHIVE,
    JOINED,
    JOINED_MANIFEST,
    MANIFEST,
    SnapshotStore,
)

PART_BYTES = 16 * 2**20  # An old agent takes no larger part.


class Links(NamedTuple):
    url: str | None
    manifest_url: str
    manifest_sha256: str


def as_stored(store: SnapshotStore, job: str, snapshot: str, archive: Archive) -> Links:
    """An archive in packs has no `url`."""
    url, manifest_url = (
        store.download_url(job, snapshot, archive.member, name) for name in (ARCHIVE, MANIFEST)
    )
    return Links(None if archive.packed_bytes else url, manifest_url, str(archive.manifest_sha256))


def in_one_piece(
    store: SnapshotStore, job: str, snapshot: str, archive: Archive, seconds: float
) -> Links:
    """Raises NotReady if joining takes over `seconds`. The next call goes on from there."""
    if not archive.packed_bytes:
        return as_stored(store, job, snapshot, archive)
    place, until = (job, snapshot, archive.member), time.monotonic() + seconds
    if (whole := store.joined(*place)) is None and seconds:
        store.join(*place, archive.paths, lambda done: _parts(store, place, done, until))
        whole = store.joined(*place)
    if whole is None:
        raise NotReady("the snapshot is being joined into one file; ask again")
    urls = (store.download_url(*place, name) for name in (JOINED, JOINED_MANIFEST))
    return Links(next(urls), next(urls), whole.manifest_sha256)


def _parts(
    store: SnapshotStore, place: tuple[str, str, str], done: int, until: float
) -> Iterator[bytes]:
    if (manifest := store.manifest(*place)) is None:
        raise NotFound("the snapshot is no longer in the bucket; take another")
    index = store.read_pack(place[0], manifest.index.name, 0, manifest.index.size)
    for number, part in enumerate(itertools.islice(_cut(extents_of(index)), done, None), done):
        if number > done and time.monotonic() > until:
            so_far = f"{number * PART_BYTES / 1e9:,.1f} GB so far"
            raise NotReady(f"the snapshot is being joined into one file ({so_far}); ask again")
        yield _read(store, place[0], part)


def _cut(extents: Iterable[Extent]) -> Iterator[list[Extent]]:
    part, room = list[Extent](), PART_BYTES
    for extent in extents:
        for _ in range(extent.times):
            offset, left = extent.offset, extent.length
            while left:
                if not room:
                    yield part
                    part, room = [], PART_BYTES
                size = min(left, room)
                part.append(Extent(extent.pack, offset, size, 1))
                offset, left, room = offset + size, left - size, room - size
    yield part


def _read(store: SnapshotStore, job: str, part: list[Extent]) -> bytes:
    by_pack, pieces = defaultdict(list), dict[Extent, bytes]()
    for extent in part:
        by_pack[extent.pack].append(extent)

    def fetch(pack: str) -> None:
        own = by_pack[pack]
        start, end = min(e.offset for e in own), max(e.offset + e.length for e in own)
        content = store.read_pack(job, pack, start, end)
        pieces.update({e: content[e.offset - start : e.offset - start + e.length] for e in own})

    parallel.for_each(list(by_pack), fetch)
    return b"".join(pieces[extent] for extent in part)
