"""Suspends the workload for a few seconds, and lets it go whatever becomes of the agent."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from typing import IO, Callable, Iterator, List, Set, cast

from leaseguard_pod.stopping.processes import children_by_parent, is_suspended, send
from leaseguard_pod.support.failure import Failure

WATCHDOG_LAG_SECONDS = 0.25
POLL_SECONDS = 0.001

# The watchdog hears of each process before that is suspended. It lets them all go when the agent
# closes the pipe or dies, and again and again once the time is up, in case the agent hangs.
WATCHDOG = """
import os, select, sys, time
limit, heard, is_open = time.monotonic() + float(sys.argv[1]), b"", True
os.write(1, b"!")
while is_open and time.monotonic() < limit + 60:
    if select.select([0], [], [], max(limit - time.monotonic(), 0.05))[0]:
        more = os.read(0, 65536)
        heard, is_open = heard + more, bool(more)
    if not is_open or time.monotonic() >= limit:
        for pid in reversed(heard.split()):
            try:
                os.kill(int(pid), int(sys.argv[2]))
            except OSError:
                pass
"""


class TooLong(Failure):
    pass


@contextmanager
def frozen(seconds: float) -> Iterator[Callable[[], None]]:
    """Provides a check that raises TooLong once the workload may be running again."""
    arguments = str(seconds + WATCHDOG_LAG_SECONDS), str(int(signal.SIGCONT))
    command = [sys.executable, "-I", "-S", "-c", WATCHDOG, *arguments]
    limit = time.monotonic() + seconds
    suspended: List[int] = []

    def check() -> None:
        if time.monotonic() >= limit:
            raise TooLong("the time for a freeze is over")

    # In a session of its own, it outlives a signal to the agent's whole group.
    with subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as watchdog:
        try:
            if not cast(IO[bytes], watchdog.stdout).read(1):
                raise Failure("the watchdog of the freeze did not start")
            _suspend_all(watchdog, suspended, check)
            yield check
        finally:
            # Children come first: a parent such as sudo suspends itself if its child is suspended.
            for pid in reversed(suspended):
                send(pid, signal.SIGCONT)


def _suspend_all(
    watchdog: "subprocess.Popen[bytes]", suspended: List[int], check: Callable[[], None]
) -> None:
    """Goes down one generation at a time, so that no parent sees its child stop.

    A process that was suspended already is left so afterwards.
    """
    seen: Set[int] = {os.getpid()}
    while True:
        children = children_by_parent()
        generation = [pid for parent in seen for pid in children[parent] if pid not in seen]
        generation = [pid for pid in generation if pid != watchdog.pid]
        if not generation:
            return
        seen.update(generation)
        running = [pid for pid in generation if not is_suspended(pid)]
        cast(IO[bytes], watchdog.stdin).write(b"".join(b"%d " % pid for pid in running))
        suspended += running
        for pid in [pid for pid in running if _suspend(pid)]:
            while not is_suspended(pid):
                check()
                time.sleep(POLL_SECONDS)


def _suspend(pid: int) -> bool:
    """A process of another user runs on, and a scan sees what it changes meanwhile."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGSTOP)
        return True
    return False
