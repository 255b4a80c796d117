"""What /proc says of a process, and how to signal one that may have gone."""

import ctypes
import os
import signal
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from typing import DefaultDict, Dict, Iterator, List

SHELLS = frozenset(b"ash bash busybox dash sh zsh".split())
UNBUFFERED = SHELLS | {b"cat", b"sleep", b"tee"}  # These programs write at once, or never.
# These programs catch SIGTERM only to remove a half-written file and die.
COMPRESSORS = (b"gzip", b"bzip2", b"xz")
_FORKED_WITHOUT_EXEC = 0x40


def other_processes() -> List[int]:
    return [
        int(name) for name in os.listdir("/proc") if name.isdigit() and name != str(os.getpid())
    ]


def children_by_parent() -> DefaultDict[int, List[int]]:
    children: DefaultDict[int, List[int]] = defaultdict(list)
    for pid in other_processes():
        with suppress(OSError, IndexError):  # The process has just gone.
            children[int(_stat_of(pid)[1])].append(pid)
    return children


def descendants() -> List[int]:
    """Lists parents first. Follows parentage, since a daemon leaves its group and session."""
    children = children_by_parent()
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def is_suspended(pid: int) -> bool:
    """Returns whether no thread of the process can write. A stop waits for a write to return."""
    with suppress(OSError):  # The process has just gone.
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError, IndexError):
                if _stat_of(int(thread))[0] not in b"TtZX":
                    return False
    return True


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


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


def dies_of_sigterm(pid: int) -> bool:
    """Returns False if the process ignores SIGTERM, or has a handler that could finish a file."""
    status = fields_of(f"/proc/{pid}/status")
    handled = int(status.get(b"SigCgt", b"0"), 16) | int(status.get(b"SigIgn", b"0"), 16)
    return not handled & 1 << signal.SIGTERM - 1 or is_compressor(pid)


def is_compressor(pid: int) -> bool:
    return _name_of(pid) in COMPRESSORS


def is_shell(pid: int) -> bool:
    """Goes by the program's file, since a script's process has the name of the script."""
    with suppress(OSError), as_owner_of(pid):
        return os.path.basename(os.readlink(b"/proc/%d/exe" % pid)) in SHELLS
    return False


def is_worker(pid: int) -> bool:
    """Returns whether the process is a thread or a fork, and has run no program of its own."""
    with suppress(OSError, IndexError):
        return bool(int(_stat_of(pid)[6]) & _FORKED_WITHOUT_EXEC)
    return False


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
