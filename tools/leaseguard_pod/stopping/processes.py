"""What /proc says of a process."""

import ctypes
import os
import signal
import time
from contextlib import contextmanager, suppress
from typing import Dict, Iterator, List, Optional

# These programs catch SIGTERM only to remove a half-written file and die.
UNBUFFERED = frozenset(b"ash bash cat dash sh sleep tee".split())  # They write at once, or never.
COMPRESSORS = (b"gzip", b"bzip2", b"xz")


def other_processes() -> List[int]:
    return [
        int(name) for name in os.listdir("/proc") if name.isdigit() and name != str(os.getpid())
    ]


@contextmanager
def as_owner_of(pid: int) -> Iterator[None]:
    """A container's root lacks CAP_SYS_PTRACE, so it must act as a process's user to inspect it."""
    status = fields_of(f"/proc/{pid}/status")
    uid, gid = (int(status[name].split()[0]) for name in (b"Uid", b"Gid"))
    if os.geteuid() != 0 or (uid, gid) == (0, os.getegid()):
        yield
        return

    libc = ctypes.CDLL(None)  # setfsgid and setfsuid change only the present thread.
    own_gid, own_uid = libc.setfsgid(gid), libc.setfsuid(uid)
    try:
        yield
    finally:
        libc.setfsuid(own_uid)
        libc.setfsgid(own_gid)


def is_hidden(pid: int) -> bool:
    """Returns whether the kernel hides the process's files, as it does after a change of user."""
    try:
        with as_owner_of(pid):
            os.readlink(f"/proc/{pid}/exe")
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def started_at(pid: int) -> float:
    """Returns the start on the wall clock, so that it compares with the times of files."""
    ticks = int(_stat_of(pid)[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def wait_status_of(pid: int) -> Optional[int]:
    """The status shows only after a process has ended, and before its parent reaps it."""
    with suppress(OSError, IndexError), as_owner_of(pid):
        fields = _stat_of(pid)
        return int(fields[49]) if fields[0] == b"Z" else None
    return None


def dies_of_sigterm(pid: int) -> bool:
    """Returns False if the process ignores SIGTERM, or has a handler that could finish a file."""
    status = fields_of(f"/proc/{pid}/status")
    handled = int(status.get(b"SigCgt", b"0"), 16) | int(status.get(b"SigIgn", b"0"), 16)
    return not handled & 1 << signal.SIGTERM - 1 or is_compressor(pid)


def is_compressor(pid: int) -> bool:
    return _name_of(pid) in COMPRESSORS


def may_buffer(pid: int) -> bool:
    return _name_of(pid) not in UNBUFFERED


def _name_of(pid: int) -> bytes:
    with open(f"/proc/{pid}/comm", "rb") as source:
        return source.read().strip()


def may_have_written(pid: int) -> bool:
    """A shell that only waits for its command has written nothing."""
    with suppress(OSError, KeyError), as_owner_of(pid):
        return int(fields_of(f"/proc/{pid}/io")[b"wchar"]) > 0
    return True


def fields_of(file: str) -> Dict[bytes, bytes]:
    with open(file, "rb") as source:
        return dict(line.partition(b":")[::2] for line in source)


def _stat_of(pid: int) -> List[bytes]:
    """Returns the fields after the process's name, since the name may contain anything."""
    with open(f"/proc/{pid}/stat", "rb") as source:
        return source.read().rpartition(b")")[2].split()
