"""Reads a PAX tar in one pass and constant memory, and trusts nothing in it.

tarfile would take half of a restore's time, and accepts much that no snapshot holds.
"""

import gzip
import io
import os
import re
import struct
import tarfile
import zlib
from functools import lru_cache, partial
from typing import IO, Dict, Iterator, NamedTuple, Tuple, cast

from leaseguard_pod.archive.headers import BLOCK_BYTES
from leaseguard_pod.archive.paths import RESERVED_NAMES
from leaseguard_pod.support.failure import Failure

CHUNK_BYTES = 256 << 10  # This is also the longest header that is accepted.
KINDS = (tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE)

_HEADER = struct.Struct("100s8s8s8s12s12s8sc100s255x")
_KIND_AT = 156
_NO_HEADER = bytes(BLOCK_BYTES)
_BAD_STEPS = frozenset(("", ".", "..", *RESERVED_NAMES))
_TIME = re.compile(rb"(-?)(\d{1,19})(?:\.(\d{0,9})\d*)?")


class BadArchive(Failure):
    def __init__(self, problem: str) -> None:
        super().__init__(f"the archive is not a valid snapshot: {problem}")


class Entry(NamedTuple):
    path: str  # The path is absolute, and has no "." or "..".
    kind: bytes
    link: str  # The target of a hard link is as clean as `path`.
    mode: int
    owner: Tuple[int, int]
    mtime_ns: int
    content: Iterator[bytes]  # The content is valid only until the next entry is read.


def inflate(parts: Iterator[bytes]) -> Iterator[bytes]:
    """Yields the tar of a .tar.gz. Reading to the end also checks gzip's own checksum."""
    try:
        with gzip.GzipFile(fileobj=cast(IO[bytes], _Joined(parts))) as unzipped:
            yield from iter(partial(unzipped.read, CHUNK_BYTES), b"")
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise BadArchive(f"it is damaged ({type(error).__name__})") from None


def read_entries(pieces: Iterator[bytes]) -> Iterator[Entry]:
    tar = _Joined(pieces)
    records: Dict[bytes, bytes] = {}
    while (block := tar.read_exactly(BLOCK_BYTES)) != _NO_HEADER:
        try:
            if block[_KIND_AT] == tarfile.XHDTYPE[0] and not records:
                records = _records(tar, _size_of_records(block))
                continue
            name, mode, uid, gid, size, mtime, _, kind, link = _fields(block)
            length = int(records[b"size"]) if b"size" in records else _octal(size)
            content = tar.take(length)
            entry = Entry(
                _absolute(records.get(b"path") or _text(name), kind),
                kind,
                _target(records.get(b"linkpath") or _text(link), kind),
                _octal(mode) & 0o7777,
                (int(records.get(b"uid") or _octal(uid)), int(records.get(b"gid") or _octal(gid))),
                _nanoseconds(records.get(b"mtime") or b"%d" % _octal(mtime)),
                content,
            )
        except ValueError:
            raise BadArchive("a header is damaged") from None
        is_sparse = any(key.startswith(b"GNU.") for key in records)
        if kind not in KINDS or is_sparse or length < 0 or (length and kind != tarfile.REGTYPE):
            raise BadArchive(f"{entry.path!r} is of a kind that snapshots do not hold")
        yield entry
        for _ in content:
            pass
        tar.read_exactly(-length % BLOCK_BYTES)
        records = {}
    if records or any(any(rest) for rest in iter(partial(tar.read, CHUNK_BYTES), b"")):
        raise BadArchive("a header is damaged")


def _fields(block: bytes) -> Tuple[bytes, ...]:
    fields = _HEADER.unpack(block)
    if _octal(fields[6]) != sum(block.rstrip(b"\0")) - sum(fields[6]) + 8 * ord(" "):
        raise ValueError
    return fields


@lru_cache(maxsize=64)  # Most entries have the same header before their records.
def _size_of_records(block: bytes) -> int:
    return _octal(_fields(block)[4])


def _records(tar: "_Joined", size: int) -> Dict[bytes, bytes]:
    """Each record is its length, a space, KEY=VALUE and a newline."""
    if not 0 < size <= CHUNK_BYTES:
        raise BadArchive("a header is too long")
    text, records, start = tar.read_exactly(size + -size % BLOCK_BYTES), {}, 0
    while start < size:
        space = text.index(b" ", start)
        end = start + int(text[start:space])
        if not space < end <= size or text[end - 1 : end] != b"\n":
            raise ValueError
        key, value = text[space + 1 : end - 1].split(b"=", 1)
        records[key], start = value, end
    return records


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _octal(field: bytes) -> int:
    return int(field.strip(b"\0 ") or b"0", 8)


def _absolute(name: bytes, kind: bytes) -> str:
    path = os.fsdecode(name.rstrip(b"/") if kind == tarfile.DIRTYPE else name)
    if not _BAD_STEPS.isdisjoint(path.split("/")) or "\0" in path:
        raise BadArchive(f"the name {path!r} is not allowed")
    return "/" + path


def _target(link: bytes, kind: bytes) -> str:
    return _absolute(link, kind) if kind == tarfile.LNKTYPE else os.fsdecode(link)


def _nanoseconds(seconds: bytes) -> int:
    if not (match := _TIME.fullmatch(seconds)):
        raise BadArchive("a time is out of range")
    return int(match[1] + match[2] + (match[3] or b"").ljust(9, b"0"))


class _Joined:
    """Pieces as one file, which moves only forwards."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._piece = io.BytesIO()

    def read(self, size: int) -> bytes:
        chunk = self._piece.read(size)
        while len(chunk) < size:
            self._piece = io.BytesIO()  # This frees one piece before the next arrives.
            piece = next(self._pieces, None)
            if piece is None:
                break
            self._piece = io.BytesIO(piece)
            del piece
            chunk += self._piece.read(size - len(chunk))
        return chunk

    def read_exactly(self, size: int) -> bytes:
        if len(chunk := self.read(size)) < size:
            raise BadArchive("it ends early")
        return chunk

    def take(self, size: int) -> Iterator[bytes]:
        for start in range(0, size, CHUNK_BYTES):
            yield self.read_exactly(min(CHUNK_BYTES, size - start))
