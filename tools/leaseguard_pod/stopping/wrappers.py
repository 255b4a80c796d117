"""Shows how a handler ended, where a wrapper would reap it and exit with a code of its own.

The wrapper stays suspended while its handlers run, so an ended one remains a zombie, whose status
can be read. The wrapper still does its own work, in short turns during which they are suspended.
"""

import signal
import time
from typing import Collection, Dict, List, Set

from leaseguard_pod.stopping.processes import (
    children_by_parent,
    is_wrapper,
    send,
    state_of,
    wait_status_of,
)

TURN_EVERY_SECONDS = 1
LONGEST_TURN_SECONDS = 0.2


class Wrappers:
    def __init__(self, handlers: Collection[int], ends: Dict[int, int]) -> None:
        """`handlers` outlive SIGTERM. Their wait statuses are added to `ends`."""
        children = children_by_parent()
        below = {pid: set(children[pid]).intersection(handlers) for pid in handlers}
        self._held = {pid: own for pid, own in below.items() if own and is_wrapper(pid)}
        self._ends = ends
        self._turn_at = 0.0

    @property
    def held(self) -> Collection[int]:
        return self._held.keys()

    def begin(self) -> None:
        """Call this while all are suspended, so that a forwarded SIGTERM merges with ours."""
        for wrapper in self._held:
            self._take_turn(wrapper)

    def tend(self) -> None:
        """Gives a wrapper a turn when it may have work, and lets it go after its last handler."""
        if not self._held:
            return
        children, is_due = children_by_parent(), time.monotonic() >= self._turn_at
        for wrapper, handlers in list(self._held.items()):
            handlers.intersection_update(children[wrapper])
            has_ended = self._note_ends(children[wrapper], handlers)
            if handlers and (has_ended or is_due):
                self._interrupt(wrapper, handlers)
            if not handlers:
                del self._held[wrapper]
                send(wrapper, signal.SIGCONT)

    def _note_ends(self, children: List[int], handlers: Set[int]) -> bool:
        statuses = ((pid, wait_status_of(pid)) for pid in children)
        ended = {pid: status for pid, status in statuses if status is not None}
        self._ends.update(ended)
        handlers.difference_update(ended)
        return bool(ended)

    def _interrupt(self, wrapper: int, handlers: Set[int]) -> None:
        running = handlers.difference(self._held)
        for pid in running:
            send(pid, signal.SIGSTOP)
        self._take_turn(wrapper)
        for pid in running:
            send(pid, signal.SIGCONT)

    def _take_turn(self, wrapper: int) -> None:
        handlers = self._held[wrapper]
        self._note_ends(list(handlers), handlers)
        limit = time.monotonic() + LONGEST_TURN_SECONDS
        send(wrapper, signal.SIGCONT)
        while state_of(wrapper) in (b"R", b"D") and time.monotonic() < limit:
            time.sleep(0.001)
        send(wrapper, signal.SIGSTOP)
        self._turn_at = time.monotonic() + TURN_EVERY_SECONDS
        # Only SIGKILL ends a suspended process.
        self._ends.update({pid: signal.SIGKILL for pid in handlers if state_of(pid) is None})
