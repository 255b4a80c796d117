"""The agent's main thread, which boots, runs the workload, freezes it for snapshots, and exits."""

import logging
import time
from collections import deque
from dataclasses import dataclass, replace
from typing import Deque, List, Optional

from leaseguard_pod.boot import Boot
from leaseguard_pod.deadline import Deadline
from leaseguard_pod.exits import Exits, Leftovers, Success
from leaseguard_pod.guard import Guard, JobPaths, UntoldStart
from leaseguard_pod.protocol import SnapshotOrder, SnapshotResult
from leaseguard_pod.snapshots.restore import Restored, Restorer
from leaseguard_pod.snapshots.saver import Saver
from leaseguard_pod.state import State
from leaseguard_pod.stopping.stopper import Stopper, Unclean
from leaseguard_pod.stopping.workload import Workload
from leaseguard_pod.support.background import TICK_SECONDS
from leaseguard_pod.support.failure import Failure

BESIDE = "the agent runs beside the workload; start it as `leaseguard-pod -- COMMAND`"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Freeze:
    """A record that is set while the guard may close the rental on the strength of an upload."""

    STORED_AS = "Hold"  # State files of the first release use this name.

    after_upload: bool


class _Leave(BaseException):
    """Like SystemExit, this exception passes through every `except Exception`."""

    def __init__(self, exit_code: int) -> None:
        self.exit_code = exit_code


class Supervisor:
    def __init__(
        self,
        workload: Workload,
        stopper: Stopper,
        guard: Guard,
        deadline: Deadline,
        state: State,
        restorer: Restorer,
        boot: Boot,
        exits: Exits,
        saver: Saver,
    ) -> None:
        self._saver = saver
        self._exits = exits
        self._is_resting = False  # The command has succeeded, and is not run again.
        self._leftovers: Optional[Leftovers] = None  # The command has exited, and these ran on.
        self._workload = workload
        self._stopper = stopper
        self._guard = guard
        self._deadline = deadline
        self._state = state
        self._restorer = restorer
        self._boot = boot
        self._empty_at_start: Optional[List[str]] = None
        self._snapshots_seen: Deque[str] = deque(maxlen=100)

    def run(self) -> int:
        try:
            self._prepare()
            self._start()
            while True:
                self._stay_frozen(self._work())
                if self._stopper.has_begun:  # A snapshot can end before it disturbs the workload.
                    self._start()
        except _Leave as leave:
            self._stopper.finish()  # This ends any process that the command left behind.
            return self._leave(leave.exit_code)

    def run_beside(self) -> int:
        try:
            while True:
                self._refuse_snapshot(BESIDE)
                self._tick()
        except _Leave as leave:
            return self._leave(leave.exit_code)

    def _prepare(self) -> None:
        """Returns when the workload may start for the first time."""
        # The deadline is not recalled, since it may belong to the previous run.
        self._state.recall(Freeze, Restored, JobPaths, Unclean, Success, UntoldStart)
        self._guard.tell(empty_at_start=self._guard.untold_empty or None)
        self._deadline.await_facts()
        self._boot.await_guard(self._was_frozen(), self._tick)
        while True:
            self._leave_if_asked()
            orders = self._guard.orders
            if (found := self._boot.note_found(self._tick)) is not None:
                self._restorer.note_found(found)
            if self._deadline.is_due():
                pass  # Nothing begins on a pod that is ending.
            elif self._restorer.is_due(orders):
                self._refuse_snapshot("a restore is due, so the paths are not the job's state")
                self._restorer.advance(orders)
            elif snapshot := self._new_snapshot():
                self._snapshot(snapshot)
            elif orders and orders.hold:
                if not self._restorer.may_follow(orders):
                    self._guard.tell(phase="held")
            elif self._is_fit_to_start():
                self._restorer.close()
                return
            self._tick()

    def _is_fit_to_start(self) -> bool:
        if self._restorer.has_finished:
            self._boot.note_changes(self._tick)
        findings = self._boot.inspect(self._tick)
        # What an earlier boot has written to empty paths is not the job's saved state either.
        empty = sorted({*self._guard.untold_empty, *findings.empty}) if findings else None
        if empty and self._guard.orders is None:
            self._state.put(UntoldStart(empty))
        self._empty_at_start = empty
        self._restorer.note_half_restored(findings.half_restored if findings else [])
        self._state.sync()  # The workload may take the container down at once.
        # The checks above took time, in which new orders may have come.
        orders = self._guard.orders
        return not (self._restorer.is_due(orders) or (orders and orders.hold))

    def _was_frozen(self) -> bool:
        return self._state.get(Freeze) == Freeze(after_upload=True)

    def _start(self) -> None:
        # Two copies of the workload must never run.
        while self._stopper.has_begun and not self._stopper.finish():
            self._leave_if_asked()
        # The phase "held" promises that nothing writes, so it is taken back before the start.
        self._guard.tell(phase="running", empty_at_start=self._empty_at_start)
        if self._was_frozen():
            self._remember(Freeze(after_upload=False))
        self._leave_if_asked()
        self._stopper.reset()
        self._guard.monitor.restart()
        self._is_resting = self._exits.is_done(self._guard.orders)
        if self._is_resting:
            log.info("the command has succeeded already, and is not run again")
            return
        self._exits.note_start()
        self._leftovers = None
        self._guard.tell(exit_code=None)
        self._workload.start()

    def _work(self) -> SnapshotOrder:
        """Lets the workload run until a snapshot is ordered that stops it."""
        while True:
            self._workload.reap()
            if self._is_resting:
                self._leave_if_asked()
                if not self._exits.is_done(self._guard.orders):
                    self._stopper.finish()
                    self._start()
            elif self._awaits_leftovers():
                self._leave_if_asked()
            elif self._workload.exit_code is not None:
                self._note_exit(self._workload.exit_code)
            if snapshot := self._new_snapshot():
                return snapshot
            if snapshot := self._new_snapshot(live=True):
                self._snapshot_live(snapshot)
            time.sleep(TICK_SECONDS)

    def _awaits_leftovers(self) -> bool:
        """A start script may exit with 0 while the work that it began goes on."""
        if self._workload.exit_code != 0 or not self._exits.stays(self._guard.orders):
            return False
        self._leftovers = self._leftovers or Leftovers()
        return self._workload.reap() and not self._leftovers.are_at_rest()

    def _note_exit(self, exit_code: int) -> None:
        """Returns only if the agent is to stay. What the command left behind then runs on."""
        if not self._workload.ending_signal and exit_code == 0:
            self._note_success()
        elif not self._workload.ending_signal:
            self._guard.tell(exit_code=exit_code)
        if not self._is_resting:
            raise _Leave(exit_code)
        log.info("the command has succeeded, and is not run again")

    def _note_success(self) -> None:
        self._guard.tell(exit_code=0)
        self._exits.note_success()
        self._is_resting = self._exits.is_done(self._guard.orders)

    def _stay_frozen(self, first: SnapshotOrder) -> None:
        """Returns when the workload is to run again."""
        is_uploaded = self._snapshot(first)
        while True:
            if snapshot := self._new_snapshot():
                is_uploaded = self._snapshot(snapshot)
                continue
            is_frozen = is_uploaded and (self._guard.orders is None or self._guard.orders.hold)
            if not is_frozen and not self._deadline.is_due():
                return
            self._tick()

    def _new_snapshot(self, live: bool = False) -> Optional[SnapshotOrder]:
        orders = self._guard.orders
        snapshot = orders.snapshot if orders and (live or orders.hold) else None
        if snapshot is None or snapshot.live != live or snapshot.id in self._snapshots_seen:
            return None
        self._snapshots_seen.append(snapshot.id)
        # Work that is done has nothing left in memory.
        return replace(snapshot, before=[]) if self._is_resting else snapshot

    def _snapshot(self, order: SnapshotOrder) -> bool:
        def on_stopped() -> None:
            if self._workload.has_succeeded and not (self._is_resting or self._leftovers):
                self._note_success()  # It succeeded during the wait.
            self._guard.tell(phase="held")

        if (result := self._saver.save(order, self._leave_if_asked, on_stopped)) is None:
            return False
        self._remember(Freeze(after_upload=True))
        log.info("snapshot %s: uploaded %d files in %d bytes", order.id, result.files, result.bytes)
        self._boot.note_changes(self._leave_if_asked)
        self._guard.tell(snapshot=result)
        return True

    def _snapshot_live(self, order: SnapshotOrder) -> None:
        exit_code = self._workload.exit_code

        def check() -> None:
            self._workload.reap()
            if self._workload.ending_signal or self._workload.exit_code != exit_code:
                raise Failure("the workload ended meanwhile")

        if result := self._saver.save(order, check):
            self._boot.note_changes(check)
            self._guard.tell(snapshot=result)

    def _refuse_snapshot(self, reason: str) -> None:
        if snapshot := self._new_snapshot() or self._new_snapshot(live=True):
            self._saver.fail(SnapshotResult(snapshot.id, "failed"), Failure(reason))

    def _remember(self, freeze: Freeze) -> None:
        self._state.put(freeze)
        self._state.sync()

    def _tick(self) -> None:
        self._workload.reap()
        self._leave_if_asked()
        time.sleep(TICK_SECONDS)

    def _leave_if_asked(self) -> None:
        if self._workload.ending_signal:
            raise _Leave(128 + self._workload.ending_signal)

    def _leave(self, exit_code: int) -> int:
        self._guard.tell(leaving=bool(self._workload.ending_signal))
        self._guard.await_last_report()
        self._deadline.await_first_read()
        self._deadline.await_facts()
        # Exiting would only restart the container, unless RunPod is the one that is stopping it.
        while self._deadline.is_due() and not (
            self._deadline.accepted and self._workload.ending_signal
        ):
            self._workload.reap()
            time.sleep(TICK_SECONDS)
        self._state.sync()
        return exit_code
