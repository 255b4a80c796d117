"""A timeline on which invocations overlap, in an order that the seed alone decides.

A sleeping invocation keeps its thread and passes the timeline to another, so only one thread runs
at a time.
"""

import heapq
import threading
import time
from contextlib import nullcontext

from tests.harness.timeline import Timeline
from tests.harness.world import Crash


class _Bell:
    """One thread waits, and another rings. A plain lock is the cheapest way to do that."""

    def __init__(self):
        lock = threading.Lock()
        lock.acquire()
        self.wait, self.ring = lock.acquire, lock.release


class Overlapping(Timeline):
    def __init__(self, traveller):
        super().__init__(traveller)
        self.while_asleep = nullcontext
        self._end, self._error, self._closed = 0, None, False
        self._idle, self._spare = _Bell(), []

    def sleep(self, seconds):
        if self._closed:
            raise Crash
        if seconds <= 0:
            return
        until = time.time() + seconds
        if until <= self._end and not (self._error or (self._due and self._due[0][0] <= until)):
            self.skip(until - time.time())  # Nothing else would run meanwhile.
            return
        alarm = _Bell()
        self.at(until, alarm)
        with self.while_asleep():
            self._hand_over()
            alarm.wait()
        if self._closed:
            raise Crash

    def run(self, seconds):
        self._end = time.time() + seconds
        self._hand_over()
        self._idle.wait()
        if self._error:
            raise self._error
        self.skip(max(self._end - time.time(), 0))

    def close(self):
        """Ends the threads that are still sleeping, one by one, and then the spare ones."""
        self._closed = True
        for _, _, action in sorted(self._due):
            if isinstance(action, _Bell):
                action.ring()
                self._idle.wait()
        for spare in self._spare:
            spare.ring()

    def _hand_over(self):
        if self._spare:
            self._spare.pop().ring()
        else:
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        own = _Bell()
        while not self._closed:
            successor = self._drive()
            self._spare.append(own)
            successor.ring()
            own.wait()

    def _drive(self):
        """Returns the bell of the thread that goes on from here."""
        while not (self._closed or self._error) and self._due and self._due[0][0] <= self._end:
            when, _, action = heapq.heappop(self._due)
            self.skip(max(when - time.time(), 0))
            if isinstance(action, _Bell):
                return action
            try:
                action()
            except BaseException as error:  # noqa: BLE001
                self._error = self._error or error
        return self._idle
