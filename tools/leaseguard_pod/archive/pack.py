"""A job's paths as a PAX tar, in chunks that stay the same for as long as their files do.

Unlike tarfile, this keeps no record of each file.
"""

import os
import stat
import tarfile
from typing import Callable, Dict, Iterator, NamedTuple, Optional, Sequence, Tuple, Union

from leaseguard_pod.archive.headers import BLOCK_BYTES, header, padding
from leaseguard_pod.archive.paths import VANISHED, Root, is_file, walk
from leaseguard_pod.archive.sparse import BIG_HOLE_BYTES, stretches
from leaseguard_pod.stopping.forms import HEAD_BYTES, is_store

END = bytes(2 * BLOCK_BYTES)
CHUNK_BYTES = BIG_HOLE_BYTES
SMALL_BYTES = 64 << 10  # A file of up to this size shares one chunk with its header.
MOST_SMALL_CHUNKS = 4096  # A database changes page by page, so it is cut into up to this many.
LINK_TABLE_BYTES = 12 << 20
LINK_ENTRY_BYTES = 350  # An entry takes this much memory besides its name.

Chunk = Union[bytes, int]  # A chunk is bytes of the tar, or the length of a hole.
# The arguments are the link's path as the job names it, and its path on disk.
OnSymlink = Callable[[str, str], None]


class Item(NamedTuple):
    """One entry of the tar, as it was listed."""

    path: str  # The job knows the entry by this path.
    real: str
    status: os.stat_result
    first_name: Optional[str] = None  # The entry is a hard link to this one.

    @property
    def content_bytes(self) -> int:
        is_read = stat.S_ISREG(self.status.st_mode) and not self.first_name
        return self.status.st_size if is_read else 0


OnTorn = Callable[[Item], None]


def items_of(
    root: Root, on_symlink: OnSymlink, on_vanished: Callable[[str], None]
) -> Iterator[Item]:
    # Hard links do not cross paths, so that each path can be restored without the others.
    links, status, cut = _HardLinks(), os.stat(root.real), len(root.real)
    yield Item(root.path, root.real, status)
    if not stat.S_ISDIR(status.st_mode):
        return
    for real, status in walk(root, VANISHED, on_vanished):
        path = root.path + real[cut:]
        if stat.S_ISREG(status.st_mode):
            yield Item(path, real, status, links.first_name(path, status))
        elif is_file(status) or stat.S_ISDIR(status.st_mode):
            if stat.S_ISLNK(status.st_mode):
                on_symlink(path, real)
            yield Item(path, real, status)


def chunks_of(group: Sequence[Item], on_torn: OnTorn, *, is_fine: bool = True) -> Iterator[Chunk]:
    """Yields one chunk for a group of small entries, or the chunks of one large file.

    A file that changes meanwhile is cut or padded to its listed size, so the tar stays valid.
    """
    if group[0].content_bytes > SMALL_BYTES:
        yield from _entry(group[0], on_torn, is_fine)
    else:
        small = (piece for item in group for piece in _entry(item, on_torn, is_fine))
        yield b"".join(small)  # type: ignore[arg-type]  # No small file has a big hole.


def _entry(item: Item, on_torn: OnTorn, is_fine: bool) -> Iterator[Chunk]:
    name, status = item.path[1:], item.status
    try:
        if item.first_name:
            yield header(name, status, tarfile.LNKTYPE, item.first_name[1:])
        elif stat.S_ISREG(status.st_mode):
            yield from _file(item, on_torn, is_fine)
        elif stat.S_ISLNK(status.st_mode):
            yield header(name, status, tarfile.SYMTYPE, os.readlink(item.real))
        else:
            is_folder = stat.S_ISDIR(status.st_mode)
            yield header(name, status, tarfile.DIRTYPE if is_folder else tarfile.FIFOTYPE)
    except VANISHED:
        on_torn(item)
        if status.st_nlink > 1:  # Its other names are links to this entry.
            yield header(name, status, tarfile.REGTYPE)


class _HardLinks:
    """Files whose other names are still to come. With the table full, new links become copies."""

    def __init__(self) -> None:
        self._waiting: Dict[Tuple[int, int], Tuple[str, int]] = {}
        self._room = LINK_TABLE_BYTES

    def first_name(self, name: str, status: os.stat_result) -> Optional[str]:
        if status.st_nlink <= 1:
            return None
        inode = (status.st_dev, status.st_ino)
        if inode in self._waiting:
            first, names_to_come = self._waiting.pop(inode)
            if names_to_come > 1:
                self._waiting[inode] = (first, names_to_come - 1)
            else:
                self._room += LINK_ENTRY_BYTES + len(first)
            return first
        if self._room > 0:
            self._waiting[inode] = (name, status.st_nlink - 1)
            self._room -= LINK_ENTRY_BYTES + len(name)
        return None


def _file(item: Item, on_torn: OnTorn, is_fine: bool) -> Iterator[Chunk]:
    size, is_short = item.status.st_size, False
    # The flags matter if the file has just been swapped for a symlink or a pipe.
    descriptor = os.open(item.real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield header(item.path[1:], item.status, tarfile.REGTYPE, size=size)
        step = _chunk_bytes(item, descriptor) if is_fine and size > SMALL_BYTES else CHUNK_BYTES
        for start, end, is_hole in stretches(descriptor, item.status):
            if is_hole:
                yield end - start
                continue
            while start < end:
                wanted = min(end - start, step - start % step)
                chunk, start = _read(descriptor, wanted, start), start + wanted
                is_short = is_short or len(chunk) < wanted
                yield chunk.ljust(wanted + len(padding(size)) * (start == size), b"\0")
        if is_short or os.pread(descriptor, 1, size) or not _is_as_listed(item):
            on_torn(item)
    finally:
        os.close(descriptor)


def _read(descriptor: int, size: int, start: int) -> bytes:
    chunk = os.pread(descriptor, size, start)
    while len(chunk) < size and (
        more := os.pread(descriptor, size - len(chunk), start + len(chunk))
    ):
        chunk += more
    return chunk


def _chunk_bytes(item: Item, descriptor: int) -> int:
    if not is_store(item.real, os.pread(descriptor, HEAD_BYTES, 0)):
        return CHUNK_BYTES
    doublings = (item.status.st_size // (SMALL_BYTES * MOST_SMALL_CHUNKS)).bit_length()
    return min(SMALL_BYTES << doublings, CHUNK_BYTES)


def _is_as_listed(item: Item) -> bool:
    try:
        now, then = os.lstat(item.real), item.status
    except VANISHED:
        return False
    return (now.st_ino, now.st_size, now.st_mtime_ns) == (
        then.st_ino,
        then.st_size,
        then.st_mtime_ns,
    )
