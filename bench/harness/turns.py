"""Concurrent tasks on the harness's single virtual clock.

Each task runs on its own thread, and only one thread runs at a time. A thread that sleeps yields
its turn until it wakes. So a thousand calls of two seconds take two seconds together, each sees the
true time, and the order is the same on every run.
"""

import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from unittest import mock

from tests.harness.timeline import Timeline


class Turns:
    def __init__(self):
        self.while_away = nullcontext  # A thread stays in this context while others run.
        self._at = None
        self._handed_back = threading.Semaphore(0)
        self._own = threading.local()
        self._error = None

    def on_next_timeline(self):
        """Patches the next timeline, since a world sets its schedules as soon as it is created."""
        plain_at = Timeline.at

        def at(timeline, when, action):
            self._at = partial(plain_at, timeline)
            self._at(when, lambda: self._start(action))

        return mock.patch.object(Timeline, "at", at)

    def spawn(self, action):
        self._at(time.time(), lambda: self._start(action))

    def sleep(self, seconds):
        """Returns at once on other threads, such as those of the simulators and the setup."""
        if seconds > 0 and hasattr(self._own, "turn"):
            self.wait(lambda wake: wake(time.time() + seconds))

    def wait(self, arrange):
        """Yields the turn. `arrange` gets a function that takes the time at which to continue."""
        turn = self._own.turn
        arrange(lambda when: self._at(when, lambda: self._hand_over(turn.release)))
        with self.while_away():
            self._handed_back.release()
            turn.acquire()

    def _start(self, action):
        def run():
            self._own.turn = threading.Semaphore(0)
            try:
                action()
            except BaseException as error:  # noqa: BLE001
                self._error = error
            self._handed_back.release()

        self._hand_over(threading.Thread(target=run, daemon=True).start)

    def _hand_over(self, release):
        release()
        self._handed_back.acquire()
        if self._error:
            raise self._error


class Pool:
    """A ThreadPoolExecutor whose workers take turns. Results are there after the `with` block."""

    def __init__(self, turns, size, around=nullcontext):
        self._turns, self._size, self._around = turns, size, around
        self._queue = deque()
        self._workers = 0
        self._wake = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._join()

    def submit(self, work, *arguments, **options):
        self._queue.append((future := Future(), partial(work, **options), arguments))
        if self._workers < self._size:
            self._workers += 1
            self._turns.spawn(self._work)
        return future

    def map(self, work, subjects):
        futures = [self.submit(work, subject) for subject in subjects]
        self._join()
        return (future.result() for future in futures)

    def _join(self):
        if self._workers:
            self._turns.wait(lambda wake: setattr(self, "_wake", wake))

    def _work(self):
        with self._around():
            while self._queue:
                future, work, arguments = self._queue.popleft()
                try:
                    future.set_result(work(*arguments))
                except Exception as error:  # noqa: BLE001
                    future.set_exception(error)
        self._workers -= 1
        if not self._workers and self._wake:
            wake, self._wake = self._wake, None
            wake(time.time())
