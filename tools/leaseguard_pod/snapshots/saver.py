"""Takes the snapshots that the guard orders, of a workload that is stopped or that runs on."""

import logging
import time
from dataclasses import replace
from typing import Callable, Optional, Sequence

from leaseguard_pod import protocol
from leaseguard_pod.guard import OLD_STACK, Guard
from leaseguard_pod.live.readiness import Habits
from leaseguard_pod.live.snapshot import LiveSnapshot
from leaseguard_pod.protocol import Orders, SnapshotOrder, SnapshotResult
from leaseguard_pod.snapshots.upload import Base, Upload
from leaseguard_pod.stopping.stopper import Stopper
from leaseguard_pod.stopping.workload import Workload
from leaseguard_pod.support.background import await_result
from leaseguard_pod.support.failure import Failure, describe

Check = Callable[[], None]

log = logging.getLogger(__name__)


def calls_off(orders: Optional[Orders], order: SnapshotOrder) -> bool:
    if orders is None:
        return False
    if order.live:
        return orders.snapshot is None or orders.snapshot.id != order.id
    return not orders.hold or (orders.snapshot is not None and orders.snapshot.id != order.id)


class Saver:
    def __init__(
        self, workload: Workload, stopper: Stopper, guard: Guard, outputs: Sequence[str]
    ) -> None:
        self._workload = workload
        self._stopper = stopper
        self._guard = guard
        self._outputs = outputs
        self._last = Base()
        self._habits = Habits()

    def save(
        self, order: SnapshotOrder, check_caller: Check, on_stopped: Check = lambda: None
    ) -> Optional[SnapshotResult]:
        """Returns None after a failure, which it has reported."""
        upload = Upload(order, self._guard, self._last)
        self._guard.tell(snapshot=upload.progress())

        def check() -> None:
            check_caller()
            if calls_off(self._guard.orders, order):
                raise Failure("the guard called this snapshot off")
            self._guard.note_progress(upload.progress())

        try:
            if self._guard.orders and self._guard.orders.revision < protocol.REVISION:
                raise Failure(OLD_STACK)
            if order.live:
                return self._save_live(order, upload, check)
            return self._save_stopped(order, upload, check, on_stopped)
        except Exception as error:  # noqa: BLE001
            # Whatever the error was, the workload must go on.
            self.fail(upload.progress(), error)
            return None
        finally:
            upload.abandoned.set()
            self._last = upload.base

    def fail(self, progress: SnapshotResult, error: Exception) -> None:
        log.error("snapshot %s failed: %s", progress.id, describe(error))
        self._guard.tell(snapshot=replace(progress, state="failed", error=describe(error)))

    def _save_live(self, order: SnapshotOrder, upload: Upload, check: Check) -> SnapshotResult:
        unclean = self._run_before(order, check)
        live = LiveSnapshot(order, upload, self._habits, self._outputs)
        try:
            return await_result(lambda: live.run(unclean), check)
        finally:
            live.abandon()

    def _save_stopped(
        self, order: SnapshotOrder, upload: Upload, check: Check, on_stopped: Check
    ) -> SnapshotResult:
        began = time.monotonic()
        unclean = self._run_before(order, check)
        left = order.stop_seconds - (time.monotonic() - began)
        log.info("snapshot %s: stopping the workload", order.id)
        with self._guard.monitor.paused():
            self._stopper.stop(replace(order, stop_seconds=left), check)
        on_stopped()
        unclean = self._stopper.unclean or unclean
        result = await_result(lambda: upload.of_stopped_workload(unclean), check)
        self._stopper.expect_no_stranger(order.paths, check)
        return result

    def _run_before(self, order: SnapshotOrder, check: Check) -> Optional[str]:
        """Returns why the command failed, or None. With no workload, it has nothing to do."""
        if not order.before or self._stopper.has_begun or not self._workload.reap():
            return None
        seconds = order.stop_seconds / 2  # A stop needs the other half.
        try:
            code = self._workload.run_aside(order.before, seconds, check)
        except OSError as error:
            return f"its `before` command cannot be run ({describe(error)})"
        if code is None:
            return f"its `before` command took over {seconds:g} s, which is half of `timeout`"
        return f"its `before` command exited with {code}; see the container's log" if code else None
