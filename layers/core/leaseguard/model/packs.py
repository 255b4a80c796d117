"""Archives that are stored in packs, which is format 2. See docs/internals/agent-protocol.md."""

import struct
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

from pydantic import TypeAdapter

from leaseguard.model.values import Value, shaped

MOST_PACK_BYTES = 64 * 2**20
_RECORD = struct.Struct("<20xHHII")  # The guard has no use for a chunk's id.

# This is the id of the snapshot that sent the pack, and the pack's SHA-256. A name is written by
# one snapshot alone, so a pack that nothing lists can never be needed again.
PackName = Annotated[
    str, shaped(r"[0-9A-Za-z-]{1,40}/[0-9a-f]{64}", "give a snapshot's id, a slash and a SHA-256")
]


class Pack(Value):
    name: PackName
    size: int


class Manifest(Value):
    format: Literal[2] = 2
    paths: tuple[str, ...]
    index: Pack
    packs: tuple[Pack, ...]

    @property
    def sizes(self) -> dict[str, int]:
        """Returns all that the archive needs, the index included."""
        return {pack.name: pack.size for pack in (self.index, *self.packs)}


class Extent(NamedTuple):
    """Some bytes of a pack. In order, an archive's extents are its .tar.gz."""

    pack: str
    offset: int
    length: int
    times: int


def extents_of(index: bytes) -> Iterator[Extent]:
    """Raises ValueError if the index is not valid."""
    line, _, records = index.partition(b"\n")
    names = TypeAdapter(list[PackName | None]).validate_json(line)
    if len(records) % _RECORD.size:
        raise ValueError("a record is cut short")
    for number, times, offset, length in _RECORD.iter_unpack(records):
        if number >= len(names) or not (name := names[number]) or not (times and length):
            raise ValueError("a record names no bytes")
        yield Extent(name, offset, length, times)
