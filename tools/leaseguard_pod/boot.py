"""What the agent must know before the workload's first start, and how long it waits to know it."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Callable, Dict, List, Optional, Tuple, TypeVar

from leaseguard_pod.archive.listings import listings
from leaseguard_pod.archive.paths import Root, is_empty, is_half_restored, resolve
from leaseguard_pod.guard import BRIEF_SECONDS, Guard
from leaseguard_pod.snapshots.restore import Restorer
from leaseguard_pod.support.background import await_result
from leaseguard_pod.support.failure import Failure

T = TypeVar("T")

LOOK_SECONDS = 10  # After this a mount counts as hung, and its state as unknown.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Findings:
    empty: List[str]  # A missing path counts as empty.
    half_restored: List[str]


class Boot:
    """The waits at boot. Each calls `tick` again and again, and `tick` may end it by raising."""

    def __init__(self, guard: Guard, restorer: Restorer, wait_seconds: float) -> None:
        self._guard = guard
        self._restorer = restorer
        self._wait_seconds = wait_seconds
        self._began = time.monotonic()
        self._found: Optional[Dict[str, str]] = None
        self._changed: Tuple[str, ...] = ()

    def await_guard(self, was_frozen: bool, tick: Callable[[], None]) -> None:
        if self._guard.is_configured and self._await_answer(BRIEF_SECONDS, tick):
            return
        must_ask = was_frozen or self._guard.must_be_asked
        if must_ask or _look(self._restorer.data_has_vanished, tick) is not False:
            log.warning("only the guard knows whether the workload may start: waiting for it")
            self._await_answer(math.inf, tick)
        elif self._guard.is_configured and self._guard.job_paths():
            findings = self.inspect(tick)
            if findings is None or findings.empty:
                log.warning(
                    "a path is missing or empty: waiting up to %g s for the guard",
                    self._wait_seconds,
                )
                self._await_answer(self._wait_seconds, tick)

    def inspect(self, tick: Callable[[], None]) -> Optional[Findings]:
        """Returns None if the paths, or what is in them, cannot be known."""
        paths = self._guard.job_paths()
        return None if paths is None else _look(lambda: _findings(resolve(paths)), tick)

    def note_found(self, tick: Callable[[], None]) -> Optional[Dict[str, str]]:
        """Lists the paths, before this boot has written to them. Only one call returns that."""
        if self._found is not None or not (paths := self._guard.job_paths()):
            return None
        self._found = _look(lambda: listings(paths), tick) or {}
        self._guard.tell(found=self._found)
        return self._found

    def note_changes(self, tick: Callable[[], None]) -> None:
        found = {p: digest for p, digest in (self._found or {}).items() if p not in self._changed}
        paths = self._guard.job_paths() or []
        if found and (now := _look(lambda: listings(paths), tick)) is not None:
            self._changed += tuple(path for path in found if now.get(path) != found[path])
            self._guard.tell(changed=self._changed)

    def _await_answer(self, seconds: float, tick: Callable[[], None]) -> bool:
        while self._guard.orders is None and time.monotonic() < self._began + seconds:
            tick()
        return self._guard.orders is not None


def _look(work: Callable[[], T], tick: Callable[[], None]) -> Optional[T]:
    limit = time.monotonic() + LOOK_SECONDS

    def check() -> None:
        tick()
        if time.monotonic() > limit:
            raise Failure("a path does not answer")

    try:
        return await_result(work, check)
    except (OSError, Failure):
        return None


def _findings(roots: List[Root]) -> Findings:
    findings = Findings([], [root.path for root in roots if is_half_restored(root)])
    for root in roots:
        with suppress(PermissionError):  # A locked folder has been used, so it is not empty.
            if is_empty(root):
                findings.empty.append(root.path)
    return findings
