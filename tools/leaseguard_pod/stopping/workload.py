"""The owner's command and all its descendants. Only the main thread may use this module."""

import ctypes
import logging
import math
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from typing import Collection, Dict, Iterator, List, Optional, Sequence, Set

from leaseguard_pod.settings import POD_TOKEN
from leaseguard_pod.stopping.outputs import Outputs
from leaseguard_pod.stopping.processes import descendants, send, wait_status_of
from leaseguard_pod.stopping.wrappers import Wrappers
from leaseguard_pod.support.background import TICK_SECONDS

PR_SET_CHILD_SUBREAPER = 36
KILL_SECONDS = 10
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
OTHER_SIGNALS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH, signal.SIGALRM)

log = logging.getLogger(__name__)


class Workload:
    def __init__(self, command: Sequence[str]) -> None:
        # This is the exit code of the latest start, as a shell would give it.
        self.exit_code: Optional[int] = None
        self.has_succeeded = False  # The latest start exited with 0 before it was told to stop.
        # This is set once the agent itself is asked to end.
        self.ending_signal: Optional[int] = None
        self.began = math.inf  # This is the latest start, on the monotonic clock.
        # These are the wait statuses that were seen since our SIGTERM, by process id.
        self._ends: Dict[int, int] = {}
        self._is_told = False
        self._handlers: List[int] = []  # These processes outlived our SIGTERM.
        self._wrappers: Optional[Wrappers] = None
        self._command = command
        self._process: Optional[subprocess.Popen[bytes]] = None

    def take_charge(self) -> None:
        """From here on, signals are forwarded and orphaned descendants become our children."""
        for number in ENDING_SIGNALS + OTHER_SIGNALS:
            signal.signal(number, self._forward)
        # If SIGCHLD were inherited as ignored, no exit would be seen.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with suppress(AttributeError, OSError):  # Only Linux has prctl.
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def start(self) -> None:
        env = {name: value for name, value in os.environ.items() if name != POD_TOKEN}
        self.exit_code, self.has_succeeded, self.began = None, False, time.monotonic()
        self._is_told, self._ends, self._handlers, self._wrappers = False, {}, [], None
        try:
            self._process = subprocess.Popen(self._command, env=env, close_fds=False)
        except OSError as error:
            log.error("cannot run %s: %s", self._command[0], error.strerror)
            self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
        if self.ending_signal:  # The signal came while there was no process to forward it to.
            self._forward(self.ending_signal)

    def reap(self) -> bool:
        """Returns whether any process lives on. The agent adopts orphans, so its children tell."""
        if self._wrappers:
            self._wrappers.tend()
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if self._is_told:
                self._ends[pid] = status
            if self._process and pid == self._process.pid:
                self.exit_code = self._process.returncode = _exit_code(status)
                self.has_succeeded = self.exit_code == 0 and not self._is_told
                self._process = None

    @contextmanager
    def suspended(self) -> Iterator[None]:
        self._signal_all(signal.SIGSTOP)
        try:
            yield
        finally:
            self._continue()

    def terminate(self, watched: Collection[int] = (), seconds: float = 0) -> None:
        """The `watched` processes run first, so their ends show before a wrapper reaps them."""
        self._signal_all(signal.SIGSTOP)
        pids = descendants()
        outputs = Outputs(pids)
        outputs.keep_open()
        self._is_told, self._handlers = True, outputs.survivors
        self._wrappers = Wrappers(set(outputs.survivors) - outputs.filters, self._ends)
        self._signal_all(signal.SIGTERM, spared=outputs.filters)
        self._wrappers.begin()
        first = set(watched).difference(outputs.filters, self._wrappers.held)
        self._watch_ends([pid for pid in reversed(pids) if pid in first], seconds)
        self._continue()  # A suspended process cannot act on SIGTERM.

    def may_have_died_of_sigterm(self, pid: int) -> bool:
        """Returns True also for a process whose end only a wrapper saw."""
        if pid not in self._ends:
            return True
        return os.WIFSIGNALED(self._ends[pid]) and os.WTERMSIG(self._ends[pid]) == signal.SIGTERM

    @property
    def handler_codes(self) -> Set[int]:
        """Returns the exit codes of the processes that handled SIGTERM, where these were seen."""
        return {_exit_code(self._ends[pid]) for pid in self._handlers if pid in self._ends}

    def kill(self) -> bool:
        """Returns False if a process outlives even SIGKILL."""
        limit = time.monotonic() + KILL_SECONDS
        # The caller judges a killed process by what it was writing, not by its exit code.
        self._handlers = [pid for pid in self._handlers if pid in self._ends]
        self._wrappers = None
        while self.reap():
            if time.monotonic() >= limit:
                return False
            self._signal_all(signal.SIGKILL)  # The signal is repeated, since a process may fork.
            time.sleep(TICK_SECONDS)
        return True

    def _forward(self, number: int, _frame: object = None) -> None:
        process = self._process
        # A running workload may take SIGINT or SIGQUIT for something other than an end.
        if number == signal.SIGTERM or (number in ENDING_SIGNALS and process is None):
            self.ending_signal = number
        if process:
            send(process.pid, number)

    def _watch_ends(self, pids: Sequence[int], seconds: float) -> None:
        limit = time.monotonic() + seconds
        for pid in pids:  # Children come first, so that a watched parent cannot reap them unseen.
            send(pid, signal.SIGCONT)
            while (status := wait_status_of(pid)) is None and time.monotonic() < limit:
                time.sleep(TICK_SECONDS)
            if status is not None:
                self._ends[pid] = status

    def _continue(self) -> None:
        held = self._wrappers.held if self._wrappers else ()
        # Children come first: a parent such as sudo suspends itself if its child is suspended.
        for pid in reversed(descendants()):
            if pid not in held:
                send(pid, signal.SIGCONT)

    def _signal_all(self, number: int, spared: Collection[int] = ()) -> None:
        # Parents come first: a script whose child dies may exit before its signal, and not save.
        command = [self._process.pid] if self._process else []
        for pid in dict.fromkeys(command + descendants()):
            if pid not in spared:
                send(pid, number)


def _exit_code(status: int) -> int:
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
