"""A job's paths as a PAX tar, in chunks that stay the same for as long as their files do.

Unlike tarfile, this keeps no record of each file.
"""

import os
import stat
import tarfile
from typing import Callable, Dict, Iterator, NamedTuple, Optional, Sequence, Tuple, Union

from leaseguard_pod.archive.headers import BLOCK_BYTES, header
from leaseguard_pod.archive.paths import VANISHED, Root, is_file, walk
from leaseguard_pod.archive.sparse import BIG_HOLE_BYTES, stretches
from leaseguard_pod.stopping.forms import HEAD_BYTES, is_store

END = bytes(2 * BLOCK_BYTES)
CHUNK_BYTES = BIG_HOLE_BYTES
SMALL_BYTES = 64 << 10  # A file of up to this size shares a chunk with its neighbours.
MOST_SMALL_CHUNKS = 4096  # A database changes page by page, so it is cut into up to this many.
LINK_TABLE_BYTES = 12 << 20
LINK_ENTRY_BYTES = 350  # An entry takes this much memory besides its name.
# The flags matter if a file has just been swapped for a symlink or a pipe.
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK

Chunk = Union[bytes, int]  # A chunk is bytes of the tar, or the length of a hole.
# The arguments are the link's path as the job names it, and its path on disk.
OnSymlink = Callable[[str, str], None]


class Item(NamedTuple):
    """One entry of the tar, as it was listed."""

    path: str  # The job knows the entry by this path.
    real: str
    status: os.stat_result
    content_bytes: int = 0
    first_name: Optional[str] = None  # The entry is a hard link to this one.


OnTorn = Callable[[Item], None]


def items_of(
    root: Root, on_symlink: OnSymlink, on_vanished: Callable[[str], None]
) -> Iterator[Item]:
    # Hard links do not cross paths, so that each path can be restored without the others.
    links, status, cut = _HardLinks(), os.stat(root.real), len(root.real)
    if not stat.S_ISDIR(status.st_mode):
        yield Item(root.path, root.real, status, status.st_size)
        return
    yield Item(root.path, root.real, status)
    for real, status in walk(root, VANISHED, on_vanished):
        path = root.path + real[cut:]
        if stat.S_ISREG(status.st_mode):
            first_name = links.first_name(path, status) if status.st_nlink > 1 else None
            yield Item(path, real, status, 0 if first_name else status.st_size, first_name)
        elif is_file(status) or stat.S_ISDIR(status.st_mode):
            if stat.S_ISLNK(status.st_mode):
                on_symlink(path, real)
            yield Item(path, real, status)


def chunks_of(group: Sequence[Item], on_torn: OnTorn, *, is_fine: bool = True) -> Iterator[Chunk]:
    """Yields one chunk for a group of small entries, or the chunks of one large file.

    A file that changes meanwhile is cut or padded to its listed size, so the tar stays valid.
    """
    if group[0].content_bytes <= SMALL_BYTES:
        yield b"".join([_small_entry(item, on_torn) for item in group])
        return
    try:
        descriptor = os.open(group[0].real, _READ)
    except VANISHED:
        yield _vanished(group[0], on_torn)
        return
    try:
        yield from _large_file(group[0], descriptor, on_torn, is_fine)
    finally:
        os.close(descriptor)


def _small_entry(item: Item, on_torn: OnTorn) -> bytes:
    name, status, size = item.path[1:], item.status, item.content_bytes
    if item.first_name:
        return header(name, status, tarfile.LNKTYPE, item.first_name[1:])
    try:
        if stat.S_ISLNK(status.st_mode):
            return header(name, status, tarfile.SYMTYPE, os.readlink(item.real))
        if not stat.S_ISREG(status.st_mode):
            is_folder = stat.S_ISDIR(status.st_mode)
            return header(name, status, tarfile.DIRTYPE if is_folder else tarfile.FIFOTYPE)
        descriptor = os.open(item.real, _READ)
    except VANISHED:
        return _vanished(item, on_torn)
    try:
        content = _read(descriptor, size, 0)
        if len(content) < size or not _is_as_listed(item, descriptor):
            on_torn(item)
    finally:
        os.close(descriptor)
    return header(name, status, tarfile.REGTYPE, size=size) + content.ljust(_padded(size), b"\0")


def _large_file(item: Item, descriptor: int, on_torn: OnTorn, is_fine: bool) -> Iterator[Chunk]:
    size, is_short = item.content_bytes, False
    step = _chunk_bytes(item, descriptor) if is_fine else CHUNK_BYTES
    yield header(item.path[1:], item.status, tarfile.REGTYPE, size=size)
    for start, end, is_hole in stretches(descriptor, item.status):
        if is_hole:
            yield end - start
            continue
        while start < end:
            wanted = min(end - start, step - start % step)
            chunk, start = _read(descriptor, wanted, start), start + wanted
            is_short = is_short or len(chunk) < wanted
            yield chunk.ljust(_padded(wanted), b"\0")
    if is_short or not _is_as_listed(item, descriptor):
        on_torn(item)


def _vanished(item: Item, on_torn: OnTorn) -> bytes:
    """Leaves the entry out, unless its other names are links to it."""
    on_torn(item)
    return header(item.path[1:], item.status, tarfile.REGTYPE) * (item.status.st_nlink > 1)


def _padded(size: int) -> int:
    return size + -size % BLOCK_BYTES


class _HardLinks:
    """Files whose other names are still to come. With the table full, new links become copies."""

    def __init__(self) -> None:
        self._waiting: Dict[Tuple[int, int], Tuple[str, int]] = {}
        self._room = LINK_TABLE_BYTES

    def first_name(self, name: str, status: os.stat_result) -> Optional[str]:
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


def _is_as_listed(item: Item, descriptor: int) -> bool:
    now, then = os.fstat(descriptor), item.status
    is_same = (now.st_ino, now.st_size, now.st_mtime_ns) == (
        then.st_ino,
        then.st_size,
        then.st_mtime_ns,
    )
    return is_same and now.st_nlink > 0
