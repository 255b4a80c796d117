"""What is being written in the job's paths. Any of this may hang on a dead mount."""

import os
import re
import stat
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Callable, Dict, Iterable, Iterator, List, Literal, Optional, Sequence, Set, Tuple

from leaseguard_pod.archive.paths import (
    COMPANIONS,
    OUT_OF_REACH,
    Root,
    is_inside,
    resolve,
    status_of,
    walk,
)
from leaseguard_pod.stopping.forms import HEAD_BYTES, TAIL_BYTES, Form, form_of
from leaseguard_pod.stopping.processes import (
    as_owner_of,
    dies_of_sigterm,
    fields_of,
    is_compressor,
    may_buffer,
    started_at,
)

CTIME_LAG_SECONDS = 0.01  # The kernel stamps files from a clock that moves in steps.

# "update" means that the file is open for reading too.
Access = Literal["write", "append", "update", "map"]

_SHARED_MAPPING = re.compile(rb"\S+ .w.s \S+ \S+ \S+ +(/.*)")


@dataclass(frozen=True)
class Change:
    path: str
    at: float  # The time is on the monotonic clock.
    size: int = 0
    mtime_ns: int = 0  # The mtime stays the same when the file is renamed.


@dataclass(frozen=True)
class OpenFile:
    """A file that a process has open for writing, and that was written since the process began."""

    change: Change
    form: Form
    access: Access
    pid: int
    dies_of_sigterm: bool
    position: int = 0
    is_locked: bool = False
    may_buffer: bool = True  # The process may have written more than the file shows.


def open_for_writing(paths: Sequence[str], pids: Iterable[int]) -> List[OpenFile]:
    roots = _watched(paths)
    found: List[OpenFile] = []
    for pid in pids:
        with suppress(OSError):  # The process has just gone, or may not be inspected.
            found.extend(_held_by(pid, roots))
    return found


def mapped_for_writing(paths: Sequence[str], pids: Iterable[int]) -> Set[str]:
    """Returns the files that may change while their times stay the same."""
    roots = _watched(paths)
    found: Set[str] = set()
    for pid in pids:
        with suppress(OSError), as_owner_of(pid):
            found.update(real for real in _mapped_by(pid) if _is_in(real, roots))
    return found


def latest_change(paths: Sequence[str], abandoned: threading.Event) -> Optional[Change]:
    """Passes over logs, and stops early at anything that has changed since the walk began."""
    began, latest = time.monotonic(), None
    try:
        for real, status in _everything(_watched(paths), forgiving=False):
            change = change_from(real, status)
            is_later = latest is None or change.at >= latest.at
            if is_later and not (stat.S_ISREG(status.st_mode) and read_form(change) == "log"):
                latest = change
            if (latest and latest.at >= began) or abandoned.is_set():
                break
    except (FileNotFoundError, NotADirectoryError) as error:
        # The path was there a moment ago, so it has just changed.
        return Change(error.filename, time.monotonic())
    return latest


def files_changed(
    paths: Sequence[str],
    since: float,
    give_up_at: float,
    is_kind: Callable[[int], bool] = stat.S_ISREG,
) -> Iterator[Change]:
    for real, status in _everything(_watched(paths), forgiving=True):
        if time.monotonic() > give_up_at:
            return
        if is_kind(status.st_mode) and (change := change_from(real, status)).at > since:
            yield change


def change_of(real: str) -> Optional[Change]:
    status = status_of(real)
    return change_from(real, status) if status else None


def read_form(file: Change, is_console: bool = False) -> Form:
    with suppress(OSError):
        descriptor = os.open(file.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            tail = os.pread(descriptor, TAIL_BYTES, max(file.size - TAIL_BYTES, 0))
            return form_of(file.path, os.pread(descriptor, HEAD_BYTES, 0), tail, is_console)
        finally:
            os.close(descriptor)
    return form_of(file.path, b"", b"")


def _held_by(pid: int, roots: Sequence[Root]) -> Iterator[OpenFile]:
    for real, status, access, number, details in _holds(pid, roots):
        # A restore sets mtime back, so a file that was only restored does not count.
        if stat.S_ISREG(status.st_mode) and status.st_mtime >= started_at(pid) - CTIME_LAG_SECONDS:
            change = change_from(real, status)
            # A compressor's output may stay empty for long, while its buffer fills.
            is_packing = number == "1" and is_compressor(pid)
            form = "unclosed" if is_packing else read_form(change, number in ("1", "2"))
            position, is_locked = int(details.get(b"pos", b"0")), b"lock" in details
            dies, buffers = dies_of_sigterm(pid), may_buffer(pid)
            yield OpenFile(change, form, access, pid, dies, position, is_locked, buffers)


def _holds(
    pid: int, roots: Sequence[Root]
) -> Iterator[Tuple[str, os.stat_result, Access, str, Dict[bytes, bytes]]]:
    opened = []
    with as_owner_of(pid):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):  # The file has just been closed.
                link = f"/proc/{pid}/fd/{number}"
                if _is_in(real := os.readlink(link), roots):
                    details = fields_of(f"/proc/{pid}/fdinfo/{number}")
                    opened.append((real, os.stat(link), number, details))
        mapped = _mapped_by(pid)

    for real, status, number, details in opened:
        with suppress(OSError):  # The file has just been renamed.
            if (access := _access(details)) and os.path.samestat(status, os.stat(real)):
                yield real, status, access, number, details
    for real in mapped:
        if _is_in(real, roots) and (found := status_of(real)):
            yield real, found, "map", "", {}


def _mapped_by(pid: int) -> Set[str]:
    with open(f"/proc/{pid}/maps", "rb") as maps:
        return {os.fsdecode(match[1]) for match in map(_SHARED_MAPPING.match, maps) if match}


def _access(details: Dict[bytes, bytes]) -> Optional[Access]:
    flags = int(details.get(b"flags", b"0"), 8)
    if flags & os.O_ACCMODE == os.O_RDONLY:
        return None
    if flags & os.O_APPEND:
        return "append"
    return "write" if flags & os.O_ACCMODE == os.O_WRONLY else "update"


def _is_in(real: str, roots: Sequence[Root]) -> bool:
    return any(real == root.real or is_inside(real, root.real) for root in roots)


def _watched(paths: Sequence[str]) -> List[Root]:
    return [each for root in resolve(paths) for each in (root, *root.beside(COMPANIONS))]


def _everything(roots: Sequence[Root], forgiving: bool) -> Iterator[Tuple[str, os.stat_result]]:
    for root in roots:
        if status := status_of(root.real):
            yield root.real, status
            if stat.S_ISDIR(status.st_mode):
                yield from walk(root, OUT_OF_REACH if forgiving else ())


def change_from(real: str, status: os.stat_result) -> Change:
    # A copy may set mtime back, but nothing sets ctime back.
    at = time.monotonic() - max(time.time() - status.st_ctime, 0)
    return Change(real, at, status.st_size, status.st_mtime_ns)
