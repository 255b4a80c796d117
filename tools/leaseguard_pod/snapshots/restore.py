"""Whether a restore is due, which paths it writes, and how far it got."""

import logging
import time
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from typing import Dict, List, Optional, Set, Tuple

from leaseguard_pod.archive.listings import listing
from leaseguard_pod.archive.paths import (
    SIDE_FILES,
    Root,
    exists,
    is_empty,
    is_folder,
    is_half_restored,
    is_regular,
    resolve,
    side_files,
)
from leaseguard_pod.archive.space import SpaceCheck
from leaseguard_pod.archive.unpack import unpack
from leaseguard_pod.guard import Guard
from leaseguard_pod.protocol import Orders, RestoreOrder, RestoreResult
from leaseguard_pod.snapshots.download import Download
from leaseguard_pod.state import State
from leaseguard_pod.support.background import backoff, in_background
from leaseguard_pod.support.failure import Complaints, Failure, describe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Restored:
    """The latest restore that was begun on this rental."""

    id: str
    paths: List[str]  # These paths must have content from now on.
    unfinished: List[str]
    # Some boot has written or marked these paths, which until then had these listings, or "".
    written: Optional[Dict[str, str]] = None


class Restorer:
    def __init__(
        self, due_at_launch: bool, guard: Guard, state: State, complaints: Complaints
    ) -> None:
        self._due_at_launch = due_at_launch
        self._guard = guard
        self._state = state
        self._complaints = complaints
        self._under_way: Optional[Tuple[str, Future[List[str]]]] = None
        self._done: Optional[str] = None  # This is the id of the restore that this boot finished.
        self._half_restored: List[str] = []
        self._found: Dict[str, str] = {}
        self._space: Dict[str, SpaceCheck] = {}
        self._retry_at = 0.0
        self._pauses = backoff(1, 300)

    @property
    def has_finished(self) -> bool:
        return self._done is not None

    def note_found(self, listings: Dict[str, str]) -> None:
        """Tells of an earlier boot's restore. A guard that missed it would doubt its files."""
        self._found = listings
        if (record := self._state.get(Restored)) and record.written:
            # A path that is as it was before that restore has been wiped since.
            intact = [path for path, was in record.written.items() if listings.get(path) != was]
            self._guard.tell(restored_before=RestoreResult(record.id, "restored", None, intact))

    def is_due(self, orders: Optional[Orders]) -> bool:
        if self._under_way or self._pending(orders) or (self._half_restored and not self._done):
            return True
        if record := self._state.get(Restored):
            return bool(record.unfinished)
        return self._due_at_launch and not (orders and orders.restore_due is False)

    def may_follow(self, orders: Orders) -> bool:
        """Returns whether the guard may be keeping this boot waiting until it picks a restore."""
        return orders.paths is not None and orders.restore_due is not False and not self._done

    def note_half_restored(self, paths: List[str]) -> None:
        """The marks in these paths show an unfinished restore, even if the state file is gone."""
        self._half_restored = paths

    def close(self) -> None:
        """Records that the workload is starting, so a later boot need not wait for a restore."""
        self._complaints.withdraw("restore")
        if self._due_at_launch and self._state.get(Restored) is None:
            self._remember(Restored("", [], unfinished=[]))

    def data_has_vanished(self) -> bool:
        """The record may lie on a volume that has outlived the disk with the data."""
        record = self._state.get(Restored)
        return record is not None and any(is_empty(resolve([p])[0]) for p in record.paths)

    def advance(self, orders: Optional[Orders]) -> None:
        """Takes the next step of a restore that is due, without blocking."""
        order = self._pending(orders)
        if self._under_way:
            if self._under_way[1].done():
                self._conclude(*self._under_way)
        elif order is None and orders and orders.hold:
            self._complaints.withdraw("restore")  # The guard knows that the workload waits.
        elif order is None:
            self._complaints.add("restore", "a restore is due, so the workload waits for the guard")
        elif time.monotonic() >= self._retry_at:
            log.info("restore %s: starting", order.id)
            self._complaints.withdraw("restore")
            self._guard.tell(phase="restoring")
            self._under_way = order.id, in_background(lambda: self._restore(order))

    def _pending(self, orders: Optional[Orders]) -> Optional[RestoreOrder]:
        order = orders.restore if orders else None
        return order if order and order.id != self._done else None

    def _conclude(self, restore_id: str, outcome: "Future[List[str]]") -> None:
        self._under_way = None
        if error := outcome.exception():
            log.error("restore %s failed: %s", restore_id, describe(error))
            self._retry_at = time.monotonic() + next(self._pauses)
            self._guard.tell(restore=RestoreResult(restore_id, "failed", describe(error)))
        else:
            log.info("restore %s: done", restore_id)
            self._done = restore_id
            self._guard.tell(restore=RestoreResult(restore_id, "restored", None, outcome.result()))

    def _restore(self, order: RestoreOrder) -> List[str]:
        record, roots = self._state.get(Restored), resolve(order.paths)
        # If the guard missed our "restored", it repeats the order after the workload has written.
        replaces = order.mode == "replace" and not (record and record.id == order.id)
        companions = _companions(roots)
        wanted = [
            root.path
            for root in roots
            if root.path not in companions and (replaces or _is_lacking(root, order))
        ]
        written = self._replace(order, wanted) if wanted else []
        passing = _companions(roots).union(order.empty or [])
        lasting = [root.path for root in roots if root.path not in passing]
        self._remember(Restored(order.id, lasting, [], self._all_written(order, written)))
        return written

    def _replace(self, order: RestoreOrder, wanted: List[str]) -> List[str]:
        with closing(Download(order, self._guard)) as download:
            manifest = download.manifest()
            roots = resolve(manifest.paths)
            if lacking := set(wanted) - {root.path for root in roots}:
                raise Failure(f"the snapshot does not hold {min(lacking)!r}")
            targets = [root for root in roots if root.path in wanted]
            if any(map(_has_something_to_lose, targets)):
                space = self._space.setdefault(order.manifest_sha256, SpaceCheck())
                space.run(download.tar(manifest), roots, targets)
            begun = Restored(order.id, [], wanted, self._all_written(order, wanted))
            return unpack(download.tar(manifest), roots, targets, lambda: self._remember(begun))

    def _all_written(self, order: RestoreOrder, paths: List[str]) -> Dict[str, str]:
        record = self._state.get(Restored)
        earlier = record.written if record and record.id == order.id else None
        return {**{path: self._found.get(path, "") for path in paths}, **(earlier or {})}

    def _remember(self, record: Restored) -> None:
        self._state.put(record)
        self._state.sync()


def _companions(roots: List[Root]) -> Set[str]:
    """Returns the paths that are written if and only if the file they are named after is."""
    files = (root for root in roots if is_regular(root.real))
    sides = (side for root in files for side in root.beside(SIDE_FILES))
    return {side.path for side in sides if not is_folder(side.real)}


def _is_lacking(root: Root, order: RestoreOrder) -> bool:
    # Only the marks count, since a full disk can leave "unfinished" in the state file for good.
    if is_half_restored(root):
        return True
    if (shipped := (order.as_shipped or {}).get(root.path)) and listing(root) == shipped:
        return True
    return not exists(root) if root.path in (order.empty or []) else is_empty(root)


def _has_something_to_lose(root: Root) -> bool:
    try:
        return not is_empty(root) or bool(side_files(root))
    except PermissionError:
        return True
