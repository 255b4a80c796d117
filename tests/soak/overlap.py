"""A timeline on which invocations overlap, in an order that the seed alone decides.

A sleeping invocation keeps its thread and passes the timeline to a new one, so only one thread runs
at a time.
"""

import heapq
import threading
import time
from contextlib import nullcontext

from tests.harness.timeline import Timeline
from tests.harness.world import Crash


class Overlapping(Timeline):
    def __init__(self, traveller):
        super().__init__(traveller)
        self.while_asleep = nullcontext
        self._end, self._error, self._closed = 0, None, False
        self._idle = threading.Semaphore(0)

    def sleep(self, seconds):
        if self._closed:
            raise Crash
        if seconds <= 0:
            return
        alarm = threading.Semaphore(0)
        self.after(seconds, alarm)
        with self.while_asleep():
            self._hand_over()
            alarm.acquire()
        if self._closed:
            raise Crash

    def run(self, seconds):
        self._end = time.time() + seconds
        self._hand_over()
        self._idle.acquire()
        if self._error:
            raise self._error
        self.skip(max(self._end - time.time(), 0))

    def close(self):
        """Ends the threads that are still sleeping, one by one."""
        self._closed = True
        for _, _, action in sorted(self._due):
            if isinstance(action, threading.Semaphore):
                action.release()
                self._idle.acquire()

    def _hand_over(self):
        threading.Thread(target=self._drive, daemon=True).start()

    def _drive(self):
        while not (self._closed or self._error) and self._due and self._due[0][0] <= self._end:
            when, _, action = heapq.heappop(self._due)
            self.skip(max(when - time.time(), 0))
            if isinstance(action, threading.Semaphore):
                action.release()  # The woken thread drives the timeline from here on.
                return
            try:
                action()
            except BaseException as error:  # noqa: BLE001
                self._error = self._error or error
        self._idle.release()
