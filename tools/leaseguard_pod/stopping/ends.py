"""How the processes of the workload ended after SIGTERM."""

import os
import signal
from contextlib import suppress
from typing import Collection, Dict, Iterable, Optional, Set

from leaseguard_pod.stopping.processes import is_shell, is_worker, may_have_written


class Ends:
    def __init__(self, told: Collection[int] = (), handlers: Iterable[int] = ()) -> None:
        """Of the `told` processes, the `handlers` outlive SIGTERM."""
        self._told = set(told)
        self._statuses: Dict[int, int] = {}
        self._handlers = {pid for pid in handlers if not is_shell(pid)}  # A shell saves nothing.
        # A worker's exit code is for its parent to judge.
        self._workers = set(filter(is_worker, self._handlers))
        self._is_killing = False

    def look_at(self, pid: int) -> None:
        """Call this for a zombie. A command that a trap has run counts if it wrote anything."""
        with suppress(OSError):
            if pid not in self._told and may_have_written(pid) and not is_worker(pid):
                self._handlers.add(pid)

    def note(self, pid: int, status: int) -> None:
        self._statuses.setdefault(pid, status)
        if self._is_killing:  # The caller judges a process that it kills by what it was writing.
            self._handlers.discard(pid)

    def begin_killing(self) -> None:
        self._is_killing = True

    def may_have_died_of_sigterm(self, pid: int) -> bool:
        """Returns True also for a process whose end only a wrapper saw."""
        status = self._statuses.get(pid)
        return status is None or (os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGTERM)

    @property
    def codes(self) -> Set[Optional[int]]:
        """Returns the handlers' exit codes. None stands for one that could not be seen."""
        found: Set[Optional[int]] = set()
        for pid in self._handlers:
            status = self._statuses.get(pid)
            if pid not in self._workers or (status is not None and os.WIFSIGNALED(status)):
                found.add(None if status is None else exit_code(status))
        return found


def exit_code(status: int) -> int:
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
