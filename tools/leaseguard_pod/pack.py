"""A job's paths as a stream of gzipped PAX tar. Nothing is kept for each file, as tarfile would."""

import os
import stat
import tarfile
import zlib
from dataclasses import replace
from decimal import Decimal
from typing import Dict, Iterator, Optional, Sequence, Tuple

from leaseguard_pod.failure import Failure
from leaseguard_pod.paths import Root, is_empty, is_file, is_half_restored, resolve, walk

CHUNK_BYTES = 256 << 10
GZIP_FRAMING = 16 + zlib.MAX_WBITS
LINK_TABLE_BYTES = 12 << 20
LINK_ENTRY_BYTES = 350  # besides the name


class Archive:
    def __init__(self, paths: Sequence[str]) -> None:
        self.files = 0  # so far; folders do not count
        self._paths = paths

    def chunks(self) -> Iterator[bytes]:
        """Some are empty, so that the reader gets a turn however well the data compresses."""
        roots = resolve(self._paths)
        for root in roots:
            _check(root)
        compressor = zlib.compressobj(1, zlib.DEFLATED, GZIP_FRAMING)
        for root in roots:
            yield from map(compressor.compress, self._section(root))
        yield compressor.compress(bytes(2 * tarfile.BLOCKSIZE)) + compressor.flush()

    def _section(self, root: Root) -> Iterator[bytes]:
        # Links do not cross paths, so that each path can be restored without the others.
        links = _HardLinks()
        yield from self._entry(root.path, root.real, os.stat(root.real), links)
        if os.path.isdir(root.real):
            for real, status in walk(root):
                yield from self._entry(root.path + real[len(root.real) :], real, status, links)

    def _entry(
        self, path: str, real: str, status: os.stat_result, links: "_HardLinks"
    ) -> Iterator[bytes]:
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
    """Files whose other names are still to come. Once it is full, further ones become copies."""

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


def _check(root: Root) -> None:
    if not os.path.lexists(root.real):
        raise Failure(f"{root.path!r} is missing")
    if is_half_restored(root):
        raise Failure(f"{root.path!r} holds a restore that was cut short")
    if is_empty(replace(root, nested=frozenset())):
        raise Failure(f"{root.path!r} is empty")
    for folder in map(os.path.dirname, root.nested):
        # A restore would have to write through a link that came out of the archive.
        if os.path.realpath(folder) != folder:
            raise Failure(f"a path lies behind a symlink in {root.path!r}: name its target instead")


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


def _content(real: str, listed: os.stat_result) -> Iterator[bytes]:
    left = listed.st_size
    # The flags matter if the file has just been swapped for a symlink or a pipe.
    descriptor = os.open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        while left and (chunk := os.read(descriptor, min(left, CHUNK_BYTES))):
            left -= len(chunk)
            yield chunk
        if left or os.read(descriptor, 1) or _version(os.lstat(real)) != _version(listed):
            raise Failure(f"{real!r} changed while it was read")
    finally:
        os.close(descriptor)
    yield bytes(-listed.st_size % tarfile.BLOCKSIZE)


def _version(status: os.stat_result) -> Tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
