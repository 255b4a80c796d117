"""The owner's command and all its descendants. Only the main thread may use this module."""

import ctypes
import logging
import math
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from typing import Callable, Collection, Dict, Iterator, Optional, Sequence

from leaseguard_pod.settings import POD_TOKEN
from leaseguard_pod.stopping.ends import Ends, exit_code
from leaseguard_pod.stopping.outputs import Outputs
from leaseguard_pod.stopping.processes import descendants, send
from leaseguard_pod.stopping.tracing import Tracer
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
        self.ends = Ends()
        self._tracer: Optional[Tracer] = None  # There is one from our SIGTERM to the next start.
        self._is_reaping = False
        self._command = command
        self._process: Optional[subprocess.Popen[bytes]] = None
        self._aside: Optional[subprocess.Popen[bytes]] = None

    def take_charge(self) -> None:
        """From here on, signals are forwarded and orphaned descendants become our children."""
        for number in ENDING_SIGNALS + OTHER_SIGNALS:
            signal.signal(number, self._forward)
        # If SIGCHLD were inherited as ignored, no exit would be seen.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with suppress(AttributeError, OSError):  # Only Linux has prctl.
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def start(self) -> None:
        self.exit_code, self.has_succeeded, self.began = None, False, time.monotonic()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.ends, self._tracer = Ends(), None
        try:
            self._process = subprocess.Popen(self._command, env=_environment(), close_fds=False)
        except OSError as error:
            log.error("cannot run %s: %s", self._command[0], error.strerror)
            self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
        if self.ending_signal:  # The signal came while there was no process to forward it to.
            self._forward(self.ending_signal)

    def run_aside(
        self, command: Sequence[str], seconds: float, check: Callable[[], None]
    ) -> Optional[int]:
        """Runs another command, and returns its exit code, or None if it is late.

        A late one may be in mid-write, so it lives on as part of the workload until the next.
        """
        if self._aside:
            send(-self._aside.pid, signal.SIGKILL)
        limit = time.monotonic() + seconds
        self._aside = process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=_environment(), start_new_session=True
        )
        while self.reap() and process.returncode is None and time.monotonic() < limit:
            check()
            time.sleep(TICK_SECONDS)
        return process.returncode

    def reap(self) -> bool:
        """Returns whether any process lives on. The agent adopts orphans, so its children tell."""
        if self._is_reaping:  # SIGCHLD has interrupted this very method.
            return True
        self._is_reaping = True
        try:
            while child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                self._hear_from(child.si_pid, has_ended=child.si_code != os.CLD_TRAPPED)
        except ChildProcessError:
            return False
        finally:
            self._is_reaping = False
        return True

    def _hear_from(self, pid: int, has_ended: bool) -> None:
        if self._tracer and has_ended:
            self.ends.look_at(pid)
        status = 0
        with suppress(ChildProcessError):  # Another thread has reaped a command of its own.
            heard, status = os.waitpid(pid, os.WNOHANG)
            if not heard:
                return
        if self._tracer and os.WIFSTOPPED(status):
            self._tracer.resume(pid, status)
            return
        if self._aside and pid == self._aside.pid:
            self._aside.returncode, self._aside = exit_code(status), None
        elif self._tracer:
            self.ends.note(pid, status)
        if self._process and pid == self._process.pid:
            self.exit_code = self._process.returncode = exit_code(status)
            self.has_succeeded = self.exit_code == 0 and not self._tracer
            self._process = None

    @contextmanager
    def suspended(self) -> Iterator[None]:
        self._signal_all(signal.SIGSTOP)
        try:
            yield
        finally:
            # Children come first: a parent such as sudo suspends itself if its child is suspended.
            for pid in reversed(descendants()):
                send(pid, signal.SIGCONT)

    def terminate(self) -> None:
        """Sends each process one SIGTERM."""
        with self.suspended():
            pids = descendants()
            outputs = Outputs(pids)
            outputs.keep_open()
            handlers = [pid for pid in outputs.survivors if pid not in outputs.filters]
            self.ends, self._tracer = Ends(pids, handlers), Tracer()
            # A traced process waits for us at each signal that it gets.
            signal.signal(signal.SIGCHLD, lambda *_: self.reap())
            for pid in handlers:
                self._tracer.follow(pid)
                self._tracer.terminate(pid)
            self._signal_all(signal.SIGTERM, spared=outputs.survivors)

    def kill(self) -> bool:
        """Returns False if a process outlives even SIGKILL."""
        limit = time.monotonic() + KILL_SECONDS
        self.ends.begin_killing()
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

    def _signal_all(self, number: int, spared: Collection[int] = ()) -> None:
        # Parents come first: a script whose child dies may exit before its signal, and not save.
        command = [self._process.pid] if self._process else []
        for pid in dict.fromkeys(command + descendants()):
            if pid not in spared:
                send(pid, number)


def _environment() -> Dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != POD_TOKEN}
