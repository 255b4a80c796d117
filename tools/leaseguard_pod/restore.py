"""Whether a restore is due, which paths it writes, and how far it got."""

import logging
import time
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from typing import List, Optional, Tuple

from leaseguard_pod.background import backoff, in_background
from leaseguard_pod.download import Download
from leaseguard_pod.failure import Complaints, Failure, describe
from leaseguard_pod.guard import Guard
from leaseguard_pod.paths import Root, is_empty, is_half_restored, resolve
from leaseguard_pod.protocol import Orders, RestoreOrder, RestoreResult
from leaseguard_pod.state import State
from leaseguard_pod.unpack import unpack

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Restored:
    """The latest restore that was begun on this rental."""

    id: str
    paths: List[str]
    unfinished: List[str]


class Restorer:
    def __init__(
        self, due_at_launch: bool, guard: Guard, state: State, complaints: Complaints
    ) -> None:
        self._due_at_launch = due_at_launch
        self._guard = guard
        self._state = state
        self._complaints = complaints
        self._attempt: Optional[Tuple[str, Future[None]]] = None
        self._done: Optional[str] = None  # in this boot
        self._retry_at = 0.0
        self._pauses = backoff(1, 300)

    def is_due(self, orders: Optional[Orders]) -> bool:
        if self._attempt or self._pending(orders):
            return True
        record = self._state.get(Restored)
        return bool(record.unfinished) if record else self._due_at_launch

    def data_has_vanished(self) -> bool:
        """The record may lie on a volume that has outlived the disk with the data."""
        record = self._state.get(Restored)
        try:
            return record is not None and any(is_empty(resolve([p])[0]) for p in record.paths)
        except (OSError, Failure):
            return True

    def advance(self, orders: Optional[Orders]) -> None:
        """Takes the next step of a restore that is due, without blocking."""
        order = self._pending(orders)
        if self._attempt:
            if self._attempt[1].done():
                self._conclude(self._attempt[0], self._attempt[1].exception())
        elif order is None:
            self._complaints.add("restore", "a restore is due, so the workload waits for the guard")
        elif time.monotonic() >= self._retry_at:
            log.info("restore %s: starting", order.id)
            self._complaints.withdraw("restore")
            self._guard.tell(phase="restoring")
            self._attempt = order.id, in_background(lambda: self._restore(order))

    def _pending(self, orders: Optional[Orders]) -> Optional[RestoreOrder]:
        order = orders.restore if orders else None
        return order if order and order.id != self._done else None

    def _conclude(self, restore_id: str, error: Optional[BaseException]) -> None:
        self._attempt = None
        if error:
            log.error("restore %s failed: %s", restore_id, describe(error))
            self._retry_at = time.monotonic() + next(self._pauses)
            self._guard.tell(restore=RestoreResult(restore_id, "failed", describe(error)))
        else:
            log.info("restore %s: done", restore_id)
            self._done = restore_id
            self._guard.tell(restore=RestoreResult(restore_id, "restored"))

    def _restore(self, order: RestoreOrder) -> None:
        record, roots = self._state.get(Restored), resolve(order.paths)
        wanted = [root.path for root in roots if _is_wanted(root, order, record)]
        if wanted:
            self._replace(order, wanted)
        self._remember(Restored(order.id, order.paths, unfinished=[]))

    def _replace(self, order: RestoreOrder, wanted: List[str]) -> None:
        with closing(Download(order, self._guard)) as download:
            manifest = download.manifest()
            roots = resolve(manifest.paths)
            if lacking := set(wanted) - {root.path for root in roots}:
                raise Failure(f"the snapshot does not hold {min(lacking)!r}")
            self._remember(Restored(order.id, order.paths, unfinished=wanted))
            targets = [root for root in roots if root.path in wanted]
            unpack(download.parts(manifest.parts), roots, targets)

    def _remember(self, record: Restored) -> None:
        self._state.put(record)
        self._state.sync()


def _is_wanted(root: Root, order: RestoreOrder, record: Optional[Restored]) -> bool:
    # A guard that missed our "restored" orders the same again, after the workload has written.
    is_repeat = record is not None and record.id == order.id
    if order.mode == "replace" and not is_repeat:
        return True
    was_cut_short = record is not None and root.path in record.unfinished
    return was_cut_short or is_half_restored(root) or is_empty(root)
