"""Each chunk as a gzip stream of its own. Joined in order, the streams are a .tar.gz."""

import zlib
from typing import Optional

from leaseguard_pod.packs.index import id_of

GZIP = 16
MOST_CHUNK_BYTES = 2 << 20
CHEAP_BYTES = 64 << 10  # Sampling each chunk of this size would cost more than a wrong guess.
SAMPLES, SAMPLE_BYTES = 4, 1024
# Model weights shrink by a fifth at best, and at the lowest speed that zlib has.
WORTHWHILE = 0.7


class Compressor:
    def __init__(self) -> None:
        self._was_worthwhile = False  # The chunks of one file are mostly alike.

    def compress(self, chunk: bytes) -> bytes:
        if len(chunk) <= 2 * SAMPLES * SAMPLE_BYTES:
            return _gzip(chunk, 1)
        if not ((self._was_worthwhile and len(chunk) <= CHEAP_BYTES) or _shrinks(chunk)):
            return _gzip(chunk, 0)
        packed = _gzip(chunk, 1)
        self._was_worthwhile = len(packed) < WORTHWHILE * len(chunk)
        return packed


def decompress(packed: bytes, chunk_id: bytes) -> Optional[bytes]:
    """Returns None unless `packed` is exactly one stream, of the chunk with this id."""
    stream = zlib.decompressobj(GZIP + zlib.MAX_WBITS)
    try:
        chunk = stream.decompress(packed, MOST_CHUNK_BYTES)
    except zlib.error:
        return None
    return chunk if stream.eof and not stream.unused_data and id_of(chunk) == chunk_id else None


def _shrinks(chunk: bytes) -> bool:
    step = len(chunk) // SAMPLES
    starts = range(step // 2, len(chunk), step)
    sample = b"".join(chunk[start : start + SAMPLE_BYTES] for start in starts)
    return len(_gzip(sample, 1)) < WORTHWHILE * len(sample)


def _gzip(chunk: bytes, level: int) -> bytes:
    # zlib clears its tables for each stream, so a small chunk gets small ones.
    bits = min(max(len(chunk).bit_length(), 10), zlib.MAX_WBITS)
    stream = zlib.compressobj(level, zlib.DEFLATED, GZIP + bits, bits - 7)
    return stream.compress(chunk) + stream.flush()
