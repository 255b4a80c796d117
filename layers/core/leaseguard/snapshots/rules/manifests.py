"""Whether an upload in packs is whole, and what it then consists of."""

from collections.abc import Mapping

from leaseguard.model.errors import Unsound
from leaseguard.model.packs import MOST_PACK_BYTES, Manifest, Pack, extents_of
from leaseguard.model.snapshot import Upload


def usable(stored: Mapping[str, int], snapshot_id: str, parent: Manifest | None) -> dict[str, int]:
    """Returns the stored packs that a snapshot may list: its own, and its parent's.

    The sweep may be removing any other at this very moment.
    """
    inherited = parent.sizes if parent else {}
    return {
        name: size
        for name, size in stored.items()
        if (name in inherited or name.startswith(f"{snapshot_id}/")) and size <= MOST_PACK_BYTES
    }


def of(said: Upload, index: bytes, sizes: Mapping[str, int]) -> Manifest:
    """Raises Unsound unless each chunk lies within a usable pack.

    S3 has checked each pack against its name. Only a restore proves that the index is right.
    """
    listed, total = dict[str, int](), 0
    try:
        for pack, offset, length, times in extents_of(index):
            if offset + length > sizes.get(pack, 0):
                raise Unsound("S3 lacks one of its packs, or has it in another size")
            listed[pack], total = sizes[pack], total + length * times
    except ValueError:
        raise Unsound("its index is not valid") from None
    if not total or total != said.bytes:
        raise Unsound("its index gives another size than its agent does")
    return Manifest(
        paths=said.paths,
        index=Pack(name=str(said.index), size=len(index)),
        packs=tuple(Pack(name=name, size=size) for name, size in listed.items()),
    )
