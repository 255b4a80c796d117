"""Follows the handlers of SIGTERM with ptrace, from that signal until they end.

A wrapper may hide how its command ended, and may pass SIGTERM on, so that a second one breaks the
save. A tracer hears of each end before the parent does, and can drop a signal.
"""

import ctypes
import os
import signal
from contextlib import contextmanager, suppress
from typing import Iterator, List, Set

from leaseguard_pod.stopping.processes import fields_of, is_shell, send

_CONT, _GETSIGINFO, _SEIZE, _LISTEN = 7, 0x4202, 0x4206, 0x4208
_FOLLOW_CHILDREN = 0x2 | 0x4  # These are PTRACE_O_TRACEFORK and PTRACE_O_TRACEVFORK.
_EVENT_STOP = 128
_TGKILL = {"x86_64": 234, "aarch64": 131}


class _SignalInfo(ctypes.Structure):
    _fields_ = (("head", ctypes.c_int * 3), ("sender", ctypes.c_long), ("rest", ctypes.c_long * 16))


class Tracer:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._threads: Set[int] = set()

    def follow(self, pid: int) -> None:
        """Does nothing where the kernel refuses. A shell's later commands are followed too."""
        with suppress(OSError), _as_real_user_of(pid):
            options = _FOLLOW_CHILDREN if is_shell(pid) else 0
            seized = (tid for tid in _threads_of(pid) if self._ptrace(_SEIZE, tid, options) == 0)
            self._threads.update(seized)

    def terminate(self, pid: int) -> None:
        """Signals the main thread, since Python does not wake for a signal that another takes."""
        call = _TGKILL.get(os.uname().machine)
        with suppress(OSError):
            blocked = int(fields_of(f"/proc/{pid}/status").get(b"SigBlk", b"0"), 16)
            is_open = not blocked & 1 << signal.SIGTERM - 1
            if call and is_open and self._libc.syscall(call, pid, pid, int(signal.SIGTERM)) == 0:
                return
        send(pid, signal.SIGTERM)

    def resume(self, tid: int, status: int) -> None:
        """Lets a thread go on that has stopped for its tracer."""
        number, event = os.WSTOPSIG(status), status >> 16
        if event == _EVENT_STOP and number != signal.SIGTRAP:
            self._ptrace(_LISTEN, tid)  # The process is suspended, and stays so until SIGCONT.
        elif event or (number == signal.SIGTERM and self._is_passed_on(tid)):
            self._ptrace(_CONT, tid)
        else:
            self._ptrace(_CONT, tid, number)

    def _is_passed_on(self, tid: int) -> bool:
        """A process may signal itself, in order to die of the signal."""
        info = _SignalInfo()
        if tid not in self._threads or self._ptrace(_GETSIGINFO, tid, ctypes.addressof(info)):
            return False
        sender = ctypes.c_int.from_buffer(info, _SignalInfo.sender.offset).value
        return sender != os.getpid() and not os.path.exists(f"/proc/{sender}/task/{tid}")

    def _ptrace(self, request: int, tid: int, data: int = 0) -> int:
        return int(self._libc.ptrace(request, tid, None, ctypes.c_void_p(data)))


def _threads_of(pid: int) -> List[int]:
    return [int(name) for name in os.listdir(f"/proc/{pid}/task")]


@contextmanager
def _as_real_user_of(pid: int) -> Iterator[None]:
    """A container's root lacks CAP_SYS_PTRACE, so its real ids must be those of the process."""
    status, own = fields_of(f"/proc/{pid}/status"), (os.getuid(), os.getgid())
    uid, gid = (int(status[name].split()[0]) for name in (b"Uid", b"Gid"))
    try:
        os.setresgid(gid, -1, -1)
        os.setresuid(uid, -1, -1)
        yield
    finally:
        os.setresuid(own[0], -1, -1)
        os.setresgid(own[1], -1, -1)
