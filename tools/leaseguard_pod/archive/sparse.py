"""Holes in files: found without reading them, and left again where a file has only zeros."""

import errno
import os
from typing import Iterable, Iterator, Tuple

BLOCK_BYTES = 4096
BIG_HOLE_BYTES = 1 << 20
_ZERO_BLOCK = bytes(BLOCK_BYTES)


def stretches(descriptor: int, status: os.stat_result) -> Iterator[Tuple[int, int, bool]]:
    """Yields the file as (start, end, is a hole). Holes come in multiples of BIG_HOLE_BYTES."""
    size, done, position = status.st_size, 0, 0
    may_have_holes = size - status.st_blocks * 512 >= BIG_HOLE_BYTES
    while may_have_holes and position < size:
        start = _seek(descriptor, position, os.SEEK_HOLE, size)
        position = max(_seek(descriptor, start, os.SEEK_DATA, size), start + 1)
        start += -start % BIG_HOLE_BYTES  # The chunks after a hole then keep their places.
        if (length := (position - start) // BIG_HOLE_BYTES * BIG_HOLE_BYTES) > 0:
            yield done, start, False
            done = start + length
            yield start, done, True
    yield done, size, False


def _seek(descriptor: int, position: int, whence: int, size: int) -> int:
    try:
        return min(os.lseek(descriptor, position, whence), size)
    except OSError as error:
        if error.errno == errno.ENXIO or whence == os.SEEK_HOLE:
            return size  # There is no more data, or this file system does not show holes.
        return position


def write_sparsely(descriptor: int, chunks: Iterable[bytes]) -> None:
    size = written = 0
    for chunk in chunks:
        for start, end in _filled_runs(chunk):
            rest, written = memoryview(chunk)[start:end], size + end
            while rest:
                rest = rest[os.pwrite(descriptor, rest, written - len(rest)) :]
        size += len(chunk)
    if written < size:
        os.ftruncate(descriptor, size)


def disk_needed(chunks: Iterable[bytes]) -> int:
    """Returns the bytes of disk that `write_sparsely` would use."""
    lengths = (end - start for chunk in chunks for start, end in _filled_runs(chunk))
    return sum(length + -length % BLOCK_BYTES for length in lengths)


def _filled_runs(chunk: bytes) -> Iterator[Tuple[int, int]]:
    start = 0
    # Most data has no block that even begins with a zero.
    for block in range(0, len(chunk), BLOCK_BYTES) if 0 in chunk[::BLOCK_BYTES] else ():
        if chunk.startswith(_ZERO_BLOCK, block):
            if start < block:
                yield start, block
            start = block + BLOCK_BYTES
    if start < len(chunk):
        yield start, len(chunk)
