"""A job's paths as a stream of gzipped PAX tar. Unlike tarfile, it keeps no record of each file."""

import gzip
import os
import stat
import tarfile
import zlib
from decimal import Decimal
from functools import lru_cache
from typing import Callable, Dict, Iterator, Optional, Sequence, Tuple, Union

from leaseguard_pod.archive.paths import Root, is_file, walk
from leaseguard_pod.archive.sparse import BIG_HOLE_BYTES, stretches
from leaseguard_pod.support.failure import Failure

CHUNK_BYTES = 256 << 10
GZIP_FRAMING = 16 + zlib.MAX_WBITS
LINK_TABLE_BYTES = 12 << 20
LINK_ENTRY_BYTES = 350  # An entry takes this much memory besides its name.

Piece = Union[bytes, int]  # A piece is bytes of the tar, or the length of a hole.
# The arguments are the link's path as the job names it, and its path on disk.
OnSymlink = Callable[[str, str], None]


class Archive:
    def __init__(self) -> None:
        self.files = 0  # This counts the files packed so far, but no folders.

    def chunks(
        self, roots: Sequence[Root], on_symlink: OnSymlink = lambda _path, _real: None
    ) -> Iterator[bytes]:
        """Some chunks are empty, so the reader gets a turn however well the data compresses."""
        compressor = zlib.compressobj(1, zlib.DEFLATED, GZIP_FRAMING)
        for root in roots:
            for piece in self._section(root, on_symlink):
                if isinstance(piece, bytes):
                    yield compressor.compress(piece)
                else:
                    # Gzip streams may be joined, so one compressed block of zeros is used again.
                    yield compressor.flush()
                    yield from (_gzipped_hole() for _ in range(piece // BIG_HOLE_BYTES))
                    compressor = zlib.compressobj(1, zlib.DEFLATED, GZIP_FRAMING)
        yield compressor.compress(bytes(2 * tarfile.BLOCKSIZE)) + compressor.flush()

    def _section(self, root: Root, on_symlink: OnSymlink) -> Iterator[Piece]:
        # Hard links do not cross paths, so that each path can be restored without the others.
        links = _HardLinks()
        status = os.stat(root.real)
        yield from self._entry(root.path, root.real, status, links)
        if stat.S_ISDIR(status.st_mode):
            for real, status in walk(root):
                path = root.path + real[len(root.real) :]
                if stat.S_ISLNK(status.st_mode):
                    on_symlink(path, real)
                yield from self._entry(path, real, status, links)

    def _entry(
        self, path: str, real: str, status: os.stat_result, links: "_HardLinks"
    ) -> Iterator[Piece]:
        name = path[1:]
        if stat.S_ISDIR(status.st_mode):
            yield _header(name, status, tarfile.DIRTYPE)
        elif stat.S_ISLNK(status.st_mode):
            yield _header(name, status, tarfile.SYMTYPE, os.readlink(real))
        elif stat.S_ISFIFO(status.st_mode):
            yield _header(name, status, tarfile.FIFOTYPE)
        elif stat.S_ISREG(status.st_mode):
            first_name = links.first_name(name, status)
            if first_name:
                yield _header(name, status, tarfile.LNKTYPE, first_name)
            else:
                yield _header(name, status, tarfile.REGTYPE)
                yield from _content(real, status)
        self.files += is_file(status)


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
        if status.st_nlink > 1 and self._room > 0:
            self._waiting[inode] = (name, status.st_nlink - 1)
            self._room -= LINK_ENTRY_BYTES + len(name)
        return None


@lru_cache(maxsize=None)
def _gzipped_hole() -> bytes:
    return gzip.compress(bytes(BIG_HOLE_BYTES), mtime=0)


def _header(name: str, status: os.stat_result, kind: bytes, link: str = "") -> bytes:
    entry = tarfile.TarInfo(_portable(name))
    entry.type, entry.linkname = kind, _portable(link)
    entry.size = status.st_size if kind == tarfile.REGTYPE else 0
    entry.mode, entry.uid, entry.gid = stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid
    entry.mtime = int(status.st_mtime)
    entry.pax_headers = {"mtime": f"{Decimal(status.st_mtime_ns).scaleb(-9):f}"}
    return entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _portable(name: str) -> str:
    """The same bytes reach the archive whatever this process's locale is."""
    return os.fsencode(name).decode("utf-8", "surrogateescape")


def _content(real: str, listed: os.stat_result) -> Iterator[Piece]:
    left = listed.st_size
    # The flags matter if the file has just been swapped for a symlink or a pipe.
    descriptor = os.open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        for at, end, is_hole in stretches(descriptor, listed):
            if is_hole:
                left -= end - at
                yield end - at
                continue
            while at < end and (chunk := os.pread(descriptor, min(end - at, CHUNK_BYTES), at)):
                at, left = at + len(chunk), left - len(chunk)
                yield chunk
        has_grown = os.pread(descriptor, 1, listed.st_size)
        if left or has_grown or _version(os.lstat(real)) != _version(listed):
            raise Failure(f"{real!r} changed while it was read")
    finally:
        os.close(descriptor)
    yield bytes(-listed.st_size % tarfile.BLOCKSIZE)


def _version(status: os.stat_result) -> Tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
