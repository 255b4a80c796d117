"""Keeps a process's output flowing after SIGTERM, since a broken pipe would end its save."""

import os
import stat
import time
from contextlib import suppress
from functools import partial
from typing import Dict, List, Sequence, Set

from leaseguard_pod.stopping.processes import as_owner_of, dies_of_sigterm
from leaseguard_pod.support.background import TICK_SECONDS, in_background

PIPE_BYTES = 1 << 16


class Outputs:
    """The stdout and stderr of the workload's processes, where these end inside the workload."""

    def __init__(self, pids: Sequence[int]) -> None:
        self._ends = {pid: _ends_of(pid) for pid in pids}
        self._inherited = set(_ends_of(os.getpid()).values())
        self.survivors = [pid for pid in pids if _survives_sigterm(pid)]
        self.filters: Set[int] = set()  # Filters need no signal, since they end at end-of-file.
        for writer in self.survivors:  # The list grows, as one filter may feed another.
            outputs = self._pipes(writer)
            for pid in pids:
                if pid not in self.survivors and self._ends[pid].get("0") in outputs:
                    self.survivors.append(pid)
                    self.filters.add(pid)

    def keep_open(self) -> None:
        """Stands in for any reader that SIGTERM ends, such as a wrapper that relays the output."""
        links = {pipe: link for pid in self.survivors for pipe, link in self._pipes(pid).items()}
        for pipe, link in links.items():
            with suppress(OSError):  # The process has just gone, or its pipe may not be opened.
                if readers := self._readers_of(pipe):
                    descriptor = os.open(link, os.O_RDONLY | os.O_NONBLOCK)
                    in_background(partial(_drain, descriptor, pipe, readers))

    def _pipes(self, pid: int) -> Dict[str, str]:
        ends = ((self._ends[pid].get(number, ""), f"/proc/{pid}/fd/{number}") for number in "12")
        return {
            end: link
            for end, link in ends
            if end.startswith("pipe:") and end not in self._inherited
        }

    def _readers_of(self, pipe: str) -> List[str]:
        links = (
            f"/proc/{pid}/fd/{number}"
            for pid, ends in self._ends.items()
            for number, end in ends.items()
            if end == pipe
        )
        return [link for link in links if _reads(link, pipe)]


def _drain(descriptor: int, pipe: str, readers: Sequence[str]) -> None:
    with open(descriptor, "rb", buffering=0) as source:
        # The output belongs to the real readers for as long as they live.
        while any(_reads(link, pipe) for link in readers):
            time.sleep(TICK_SECONDS)
        os.set_blocking(descriptor, True)
        while source.read(PIPE_BYTES):
            pass


def _reads(link: str, pipe: str) -> bool:
    with suppress(OSError):  # The mode of the link shows how the file was opened.
        return os.readlink(link) == pipe and bool(os.lstat(link).st_mode & stat.S_IRUSR)
    return False


def _ends_of(pid: int) -> Dict[str, str]:
    ends = {}
    with suppress(OSError), as_owner_of(pid):  # The process may have gone, or be hidden.
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                ends[number] = os.readlink(f"/proc/{pid}/fd/{number}")
    return ends


def _survives_sigterm(pid: int) -> bool:
    with suppress(OSError):  # The process has just gone.
        return not dies_of_sigterm(pid)
    return False
