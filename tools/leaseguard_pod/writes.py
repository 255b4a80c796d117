"""What the workload is writing in the job's paths. Any of this may hang on a dead mount."""

import os
import stat
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Iterator, List, Optional, Sequence, Tuple

from leaseguard_pod.paths import COMPANIONS, Root, is_inside, resolve, status_of, walk
from leaseguard_pod.workload import descendants


@dataclass(frozen=True)
class Change:
    path: str
    at: float  # on the monotonic clock


@dataclass(frozen=True)
class OpenFile:
    change: Change
    inode: Tuple[int, int]
    is_one_piece: bool  # It is open like a checkpoint, unlike a log or a database.
    position: int
    size: int


def open_for_writing(paths: Sequence[str]) -> List[OpenFile]:
    roots, found = _watched(paths), []
    for link in _descriptors():
        with suppress(OSError):  # It has just been closed.
            real = os.readlink(link)
            if any(real == root.real or is_inside(real, root.real) for root in roots):
                position, flags = _details(link)
                status, access = os.stat(link), flags & os.O_ACCMODE
                if access != os.O_RDONLY and stat.S_ISREG(status.st_mode) and status.st_nlink:
                    is_one_piece = access == os.O_WRONLY and not flags & os.O_APPEND
                    change, inode = _change(real, status), (status.st_dev, status.st_ino)
                    found.append(OpenFile(change, inode, is_one_piece, position, status.st_size))
    return found


def latest_change(paths: Sequence[str], abandoned: threading.Event) -> Optional[Change]:
    """Walks the paths, until it meets something that has changed since it set out."""
    began, latest = time.monotonic(), None
    try:
        for real, status in _everything(_watched(paths)):
            change = _change(real, status)
            if latest is None or change.at >= latest.at:
                latest = change
            if latest.at >= began or abandoned.is_set():
                break
    except (FileNotFoundError, NotADirectoryError) as error:  # It was there a moment ago.
        return Change(error.filename, time.monotonic())
    return latest


def _watched(paths: Sequence[str]) -> List[Root]:
    return [each for root in resolve(paths) for each in (root, *root.beside(COMPANIONS))]


def _everything(roots: Sequence[Root]) -> Iterator[Tuple[str, os.stat_result]]:
    for root in roots:
        if status := status_of(root.real):
            yield root.real, status
            if stat.S_ISDIR(status.st_mode):
                yield from walk(root)


def _change(real: str, status: os.stat_result) -> Change:
    # A copy may set mtime back, but nothing sets ctime back.
    return Change(real, time.monotonic() - max(time.time() - status.st_ctime, 0))


def _descriptors() -> Iterator[str]:
    for pid in descendants():
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as listing:
            yield from (link.path for link in listing)


def _details(link: str) -> Tuple[int, int]:
    with open(link.replace("/fd/", "/fdinfo/"), "rb") as source:
        fields = dict(line.partition(b":")[::2] for line in source)
    return int(fields.get(b"pos", b"0")), int(fields.get(b"flags", b"0"), 8)
