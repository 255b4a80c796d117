"""Where changed chunks wait while the workload is frozen, since compressing them takes too long."""

import shutil
import tempfile
from contextlib import contextmanager, suppress
from typing import IO, Iterator, List, Tuple

from leaseguard_pod.packs.index import UNSENT, Record
from leaseguard_pod.support.failure import Failure

MEMORY_BYTES = 8 << 20


class SpoolFull(Failure):
    pass


class Spool:
    def __init__(self, file: IO[bytes], room: int) -> None:
        self._file = file
        self._room = room
        self._chunks: List[Tuple[bytes, int]] = []

    def add(self, chunk_id: bytes, chunk: bytes) -> Record:
        """The record's offset is the chunk's place in the spool."""
        self._room -= len(chunk)
        if self._room < 0:
            raise SpoolFull("the temporary folder has no room for the changes; set TMPDIR")
        self._file.write(chunk)
        self._chunks.append((chunk_id, len(chunk)))
        return Record(chunk_id, UNSENT, 1, len(self._chunks) - 1, 0)

    def __iter__(self) -> Iterator[Tuple[bytes, bytes]]:
        self._file.seek(0)
        return ((chunk_id, self._file.read(size)) for chunk_id, size in self._chunks)


@contextmanager
def new_spool() -> Iterator[Spool]:
    room = MEMORY_BYTES
    with suppress(OSError):  # A read-only container has no temporary folder.
        room = max(room, shutil.disk_usage(tempfile.gettempdir()).free // 2)
    with tempfile.SpooledTemporaryFile(MEMORY_BYTES) as file:
        yield Spool(file, room)
