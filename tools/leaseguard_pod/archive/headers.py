"""PAX tar headers. tarfile takes ten times as long to make one, and small files need many."""

import os
import stat
import tarfile
from functools import lru_cache
from typing import Tuple

BLOCK_BYTES = tarfile.BLOCKSIZE
NAME_BYTES = 100
MOST_ID, MOST_NUMBER = 8**7 - 1, 8**11 - 1  # Larger values need a PAX record.
_MAGIC = b"ustar\x0000"
_FIXED_SUM = sum(b" " * 8 + _MAGIC)  # The checksum counts its own field as spaces.
_TAIL = _MAGIC.ljust(BLOCK_BYTES - 257, b"\0")


def header(name: str, status: os.stat_result, kind: bytes, link: str = "", size: int = 0) -> bytes:
    path, target = os.fsencode(name), os.fsencode(link)
    uid, gid, mtime_ns = status.st_uid, status.st_gid, status.st_mtime_ns
    records = _record(b"mtime=%s%d.%09d" % (b"-" * (mtime_ns < 0), *divmod(abs(mtime_ns), 10**9)))
    if len(path) > NAME_BYTES:
        records += _record(b"path=" + path)
    if len(target) > NAME_BYTES:
        records += _record(b"linkpath=" + target)
    if uid > MOST_ID or gid > MOST_ID:
        records += _record(b"uid=%d" % uid) + _record(b"gid=%d" % gid)
        uid = gid = 0
    if size > MOST_NUMBER:
        records, size = records + _record(b"size=%d" % size), 0

    seconds = min(max(mtime_ns // 10**9, 0), MOST_NUMBER)
    own = _block(path, (stat.S_IMODE(status.st_mode), uid, gid, size, seconds), kind, target)
    return b"".join((_extension(len(records)), records, padding(len(records)), own))


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK_BYTES)


def _record(pair: bytes) -> bytes:
    """A record begins with its length, which counts its own digits."""
    length = len(pair) + 2
    return b"%d %s\n" % (length + len(str(length + len(str(length)))), pair)


@lru_cache(maxsize=256)
def _extension(size: int) -> bytes:
    return _block(b"././@PaxHeader", (0, 0, 0, size, 0), tarfile.XHDTYPE, b"")


def _block(name: bytes, numbers: Tuple[int, ...], kind: bytes, link: bytes) -> bytes:
    name, link = name[:NAME_BYTES], link[:NAME_BYTES]
    octal = b"%07o\0%07o\0%07o\0%011o\0%011o\0" % numbers
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(name + octal + kind + link))
    fields = name.ljust(NAME_BYTES, b"\0"), octal, checksum, kind, link.ljust(NAME_BYTES, b"\0")
    return b"".join((*fields, _TAIL))
