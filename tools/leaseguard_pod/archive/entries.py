"""Reads a tar in one pass and constant memory, and trusts nothing in it."""

import gzip
import io
import os
import tarfile
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import IO, Iterator, Tuple, cast

from leaseguard_pod.archive.paths import RESERVED_NAMES
from leaseguard_pod.support.failure import Failure

CHUNK_BYTES = 256 << 10  # This is also the longest header that is accepted.
KINDS = (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE)
# On a bad header, tarfile can raise nearly any exception.
DAMAGE = (
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    ValueError,
    IndexError,
    ArithmeticError,
    RecursionError,
)


class BadArchive(Failure):
    def __init__(self, problem: str) -> None:
        super().__init__(f"the archive is not a valid snapshot: {problem}")


@dataclass(frozen=True)
class Entry:
    path: str  # The path is absolute, and has no "." or "..".
    kind: bytes
    link: str  # The target of a hard link is as clean as `path`.
    mode: int
    owner: Tuple[int, int]
    mtime_ns: int
    content: Iterator[bytes]  # The content is valid only until the next entry is read.


def inflate(parts: Iterator[bytes]) -> Iterator[bytes]:
    """Yields the tar of a .tar.gz. Reading to the end also checks gzip's own checksum."""
    with _damage_named(), gzip.GzipFile(fileobj=cast(IO[bytes], _Joined(parts))) as unzipped:
        yield from iter(partial(unzipped.read, CHUNK_BYTES), b"")


def read_entries(pieces: Iterator[bytes]) -> Iterator[Entry]:
    stream = _Stream(pieces)
    with _damage_named(), tarfile.TarFile(
        fileobj=cast(IO[bytes], stream), encoding="utf-8", errors="surrogateescape"
    ) as archive:
        while header := archive.next():
            # Otherwise tarfile keeps every header in memory.
            archive.members.clear()  # type: ignore[attr-defined]
            yield _entry(header, stream)
        stream.expect_end()


def _entry(header: tarfile.TarInfo, stream: "_Stream") -> Entry:
    if header.type not in KINDS or header.issparse() or header.size < 0:
        raise BadArchive(f"{header.name!r} is of a kind that snapshots do not hold")
    return Entry(
        path=_absolute(header.name),
        kind=header.type,
        link=_absolute(header.linkname) if header.islnk() else _native(header.linkname),
        mode=header.mode & 0o7777,
        owner=(header.uid, header.gid),
        mtime_ns=_nanoseconds(header.pax_headers.get("mtime", str(header.mtime))),
        content=stream.take(header.size),
    )


def _absolute(name: str) -> str:
    steps = set(name.split("/"))
    if steps & {"", ".", "..", *RESERVED_NAMES} or "\0" in name:
        raise BadArchive(f"the name {name!r} is not allowed")
    return "/" + _native(name)


def _native(name: str) -> str:
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


def _nanoseconds(seconds: str) -> int:
    nanoseconds = Decimal(seconds).scaleb(9)
    if not abs(nanoseconds) < 10**28:
        raise BadArchive("a time is out of range")
    return int(nanoseconds)


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise BadArchive(f"it is damaged ({type(error).__name__})") from None


class _Joined:
    """The parts as one file."""

    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts = parts
        self._part = io.BytesIO()

    def read(self, size: int) -> bytes:
        chunk = self._part.read(size)
        while len(chunk) < size:
            self._part = io.BytesIO()  # This frees one part before the next arrives.
            part = next(self._parts, None)
            if part is None:
                break
            self._part = io.BytesIO(part)
            del part
            chunk += self._part.read(size - len(chunk))
        return chunk


class _Stream:
    """The tar, as a file for tarfile. It moves only forwards, and in small steps."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._tar = _Joined(pieces)
        self._position = 0
        self._last_read = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= CHUNK_BYTES:
            raise BadArchive("a header is too long")
        self._last_read = self._tar.read(size)
        if len(self._last_read) < size:
            raise BadArchive("it ends early")
        self._position += size
        return self._last_read

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise BadArchive("its entries overlap")
        for _ in self.take(position - self._position):
            pass

    def take(self, size: int) -> Iterator[bytes]:
        for start in range(0, size, CHUNK_BYTES):
            yield self.read(min(CHUNK_BYTES, size - start))

    def expect_end(self) -> None:
        """tarfile takes a broken header for the end."""
        rest = self._last_read
        while rest:
            if any(rest):
                raise BadArchive("a header is damaged")
            rest = self._tar.read(CHUNK_BYTES)
