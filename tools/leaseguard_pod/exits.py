"""Keeps a batch's command from running again once it has succeeded.

A provider restarts any container that exits, so the agent has to stay.
"""

import time
from dataclasses import dataclass
from typing import Optional

from leaseguard_pod.limits import Pod
from leaseguard_pod.protocol import Orders
from leaseguard_pod.state import State
from leaseguard_pod.stopping.processes import descendants
from leaseguard_pod.usage import gauges

CALM_SECONDS = 20.0
CALM_CORES_UNDER = 0.05
CALM_BYTES_UNDER = 4096  # A daemon that is at rest may still write a line to its log.


@dataclass(frozen=True)
class Success:
    at: Optional[float]  # None means that the command has been started again since.


class Leftovers:
    """The processes that outlive the command: its work, or only daemons such as sshd."""

    def __init__(self) -> None:
        self._since, self._used = time.monotonic(), gauges.use_of(descendants())

    def are_at_rest(self) -> bool:
        if (span := time.monotonic() - self._since) < CALM_SECONDS:
            return False
        (cpu, written), self._used = self._used, gauges.use_of(descendants())
        self._since = time.monotonic()
        cores, grown = abs(self._used[0] - cpu) / span, abs(self._used[1] - written)
        return cores < CALM_CORES_UNDER and grown < CALM_BYTES_UNDER


class Exits:
    def __init__(self, runs_once: bool, state: State) -> None:
        self._runs_once = runs_once
        self._state = state
        self._has_succeeded = False  # The command has exited with 0 in this boot.

    def note_success(self) -> None:
        self._has_succeeded = True
        self._state.put(Success(time.time()))
        self._state.sync()

    def note_start(self) -> None:
        self._has_succeeded = False
        if self._state.get(Success) not in (None, Success(None)):
            self._state.put(Success(None))

    def stays(self, orders: Optional[Orders]) -> bool:
        return self._runs_once if orders is None or orders.stays is None else orders.stays

    def is_done(self, orders: Optional[Orders]) -> bool:
        """The guard's word stands. Until it has spoken, the state file's does."""
        stays = self.stays(orders)
        if orders and orders.exited is not None:
            return orders.exited or (stays and self._has_succeeded)
        return stays and (self._has_succeeded or self._has_succeeded_in_this_run())

    def _has_succeeded_in_this_run(self) -> bool:
        success, pod = self._state.get(Success), self._state.get(Pod)
        began = pod.started_at if pod and pod.started_at else 0
        return bool(success and success.at and success.at > began)
