"""A virtual clock, and the things that are due on it."""

import functools
import heapq
import itertools
import threading
import time
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from datetime import UTC
from pathlib import Path
from unittest import mock

import time_machine

import leaseguard


class Timeline:
    def __init__(self, traveller):
        self._traveller = traveller
        self._due = []
        self._order = itertools.count()
        self._lock = threading.Lock()

    def at(self, when, action):
        with self._lock:
            heapq.heappush(self._due, (when, next(self._order), action))

    def after(self, seconds, action):
        self.at(time.time() + seconds, action)

    def skip(self, seconds):
        """Time passes and nothing runs."""
        with self._lock:
            self._traveller.shift(seconds)

    def sleep(self, seconds):
        self.skip(seconds)

    def run(self, seconds):
        end = time.time() + seconds
        while self._due and self._due[0][0] <= end:
            when, _, action = heapq.heappop(self._due)
            self.skip(max(when - time.time(), 0))
            action()
        self.skip(max(end - time.time(), 0))


def _real_now(remove_tzinfo=True):
    now = time_machine.escape_hatch.datetime.datetime.now(UTC)
    return now.replace(tzinfo=None) if remove_tzinfo else now


@contextmanager
def virtual_time(start, kind=Timeline):
    with time_machine.travel(start, tick=False) as traveller:
        timeline = kind(traveller)
        with (
            mock.patch("time.sleep", timeline.sleep),
            mock.patch("botocore.auth.get_current_datetime", _real_now),  # MiniStack checks it
            mock.patch("botocore.crt.auth.get_current_datetime", _real_now),
        ):
            yield timeline


class _AtOnce(Executor):
    def __init__(self, _workers):
        """Takes the arguments of the pool that it replaces."""

    def submit(self, work, *arguments, **options):
        future = Future()
        try:
            future.set_result(work(*arguments, **options))
        except Exception as error:  # noqa: BLE001
            future.set_exception(error)
        return future


@contextmanager
def thread_pools(kind=_AtOnce):
    """Replaces the guard's pools. By default they work at once, as nothing waits on this clock."""
    with ExitStack() as patches:
        for name in _modules_with_a_pool():
            patches.enter_context(mock.patch(f"{name}.ThreadPoolExecutor", kind))
        yield


@functools.cache
def _modules_with_a_pool():
    """Goes by the source, since the guard imports a provider only when it needs it."""
    package = Path(leaseguard.__file__).parent
    files = (file for file in package.rglob("*.py") if "ThreadPoolExecutor" in file.read_text())
    return [".".join(file.relative_to(package.parent).with_suffix("").parts) for file in files]
