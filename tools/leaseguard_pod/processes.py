"""What /proc says of a process."""

import os
import signal
import time
from contextlib import suppress
from typing import Dict, List


def other_processes() -> List[int]:
    return [
        int(name) for name in os.listdir("/proc") if name.isdigit() and name != str(os.getpid())
    ]


def started_at(pid: int) -> float:
    """On the wall clock, as the times of files are."""
    with open(f"/proc/{pid}/stat", "rb") as source:
        ticks = int(source.read().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def dies_of_sigterm(pid: int) -> bool:
    """It neither catches nor ignores the signal."""
    status = fields_of(f"/proc/{pid}/status")
    handled = int(status.get(b"SigCgt", b"0"), 16) | int(status.get(b"SigIgn", b"0"), 16)
    return not handled & 1 << signal.SIGTERM - 1


def may_have_written(pid: int) -> bool:
    """A shell that only waits for its command has not."""
    with suppress(OSError, KeyError):
        return int(fields_of(f"/proc/{pid}/io")[b"wchar"]) > 0
    return True


def fields_of(file: str) -> Dict[bytes, bytes]:
    with open(file, "rb") as source:
        return dict(line.partition(b":")[::2] for line in source)
