"""Stops the workload without cutting a write in half, or else says that it did."""

import logging
import math
import signal
import threading
import time
from dataclasses import dataclass
from functools import partial
from typing import Callable, Optional, Sequence

from leaseguard_pod.background import TICK_SECONDS, await_result
from leaseguard_pod.failure import Failure, clip
from leaseguard_pod.pace import RECENT_SECONDS, Pace
from leaseguard_pod.protocol import SnapshotOrder
from leaseguard_pod.state import State
from leaseguard_pod.workload import Workload
from leaseguard_pod.writes import Change, latest_change, open_for_writing

Check = Callable[[], None]

CTIME_LAG_SECONDS = 0.01  # The kernel stamps files from a clock that moves in steps.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unclean:
    """It stands until the workload starts again, since a second attempt saves the same files."""

    reason: Optional[str]


class Stopper:
    def __init__(self, workload: Workload, grace: float, state: State) -> None:
        self._workload = workload
        self._grace = grace
        self._state = state
        self._told_at = math.inf  # when SIGTERM was sent
        self._writing: Optional[Change] = None  # as last seen since then
        self._was_running = False  # The command was there to be told, and we have not killed it.

    @property
    def has_begun(self) -> bool:
        return self._told_at < math.inf

    @property
    def unclean(self) -> Optional[str]:
        record = self._state.get(Unclean)
        return record.reason if record else None

    def stop(self, order: SnapshotOrder, check: Check) -> None:
        """`check` ends any wait by raising. A later call goes on from where this one was."""
        limit = time.monotonic() + (order.stop_seconds or 0)
        if not self.has_begun:
            # The grace after SIGTERM must fit in as well.
            cut = self._await_closing(order.paths, limit - self._grace, check)
            self._terminate()
            if cut:
                self._note(f"the workload was stopped while it was writing {cut!r}")
        self._await_exit(order.paths, max(limit, self._told_at + self._grace), check)
        if not self._kill():
            raise Failure("a process of the workload outlives SIGKILL")

    def finish(self) -> bool:
        """Gives what is left of the grace and no more. False if something outlives SIGKILL."""
        self._terminate()
        self._wait_until(self._told_at + self._grace, lambda: None)
        return self._kill()

    def reset(self) -> None:
        """The workload is about to start."""
        self._told_at, self._writing = math.inf, None
        if self.unclean:
            self._remember(Unclean(None))

    def _await_closing(self, paths: Sequence[str], limit: float, check: Check) -> Optional[str]:
        """A checkpoint with no handler for SIGTERM would be cut. Returns one that must be."""
        grace_ends, pace = time.monotonic() + self._grace, Pace(self._grace)
        while self._workload.reap():
            if not pace.follow(await_result(partial(open_for_writing, paths), check)):
                break
            if time.monotonic() >= (max(grace_ends, limit) if pace.fast_file() else grace_ends):
                return pace.fast_file()
            self._wait_until(time.monotonic() + TICK_SECONDS, check)
        return None

    def _await_exit(self, paths: Sequence[str], limit: float, check: Check) -> None:
        """Returns when the workload has gone, or is to be killed."""
        quiet_at = self._told_at + self._grace
        while self._wait_until(min(quiet_at, limit), check):
            now = time.monotonic()
            change = self._change_since_told(paths, check, even_if_gone=False)
            quiet_at = change.at + self._grace if change else now
            is_recent = change and change.at > now - min(self._grace, RECENT_SECONDS)
            self._writing = change if is_recent else None
            for file in await_result(partial(open_for_writing, paths), check):
                if self._is_since_told(file.change):
                    self._writing = file.change
                    quiet_at = max(quiet_at, file.change.at + self._grace)
            if now >= min(quiet_at, limit) and self._workload.reap():
                return
        if self._workload.exit_code == 128 + signal.SIGKILL and self._was_running:
            # Saving takes memory, so the kernel may be the one that killed it.
            self._note_killed(self._change_since_told(paths, check, even_if_gone=True))

    def _change_since_told(
        self, paths: Sequence[str], check: Check, even_if_gone: bool
    ) -> Optional[Change]:
        abandoned = threading.Event()

        def keep_watch() -> None:
            check()
            if not (self._workload.reap() or even_if_gone):
                abandoned.set()

        try:
            change = await_result(partial(latest_change, paths, abandoned), keep_watch)
        finally:
            abandoned.set()
        return change if change and self._is_since_told(change) else None

    def _is_since_told(self, change: Change) -> bool:
        return change.at >= self._told_at - CTIME_LAG_SECONDS

    def _wait_until(self, moment: float, check: Check) -> bool:
        """Returns whether the workload lives on."""
        while self._workload.reap():
            check()
            if time.monotonic() >= moment:
                return True
            time.sleep(TICK_SECONDS)
        return False

    def _terminate(self) -> None:
        if not self.has_begun:
            self._was_running = self._workload.reap() and self._workload.exit_code is None
            self._told_at = time.monotonic()
            self._workload.terminate()

    def _kill(self) -> bool:
        if not self._workload.reap():
            return True
        log.warning("the workload has not stopped on SIGTERM: killing it")
        self._was_running = False
        is_gone = self._workload.kill()
        self._note_killed(self._writing)
        return is_gone

    def _note_killed(self, writing: Optional[Change]) -> None:
        if writing:
            self._note(f"the workload was killed while it was writing {writing.path!r}")

    def _note(self, reason: str) -> None:
        log.warning("%s", clip(reason))
        self._remember(Unclean(clip(reason)))

    def _remember(self, record: Unclean) -> None:
        self._state.put(record)
        self._state.sync()
