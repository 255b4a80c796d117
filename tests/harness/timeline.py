"""A virtual clock, and the things that are due on it."""

import heapq
import itertools
import threading
import time
from contextlib import contextmanager
from datetime import UTC
from unittest import mock

import time_machine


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
