"""How long a container has been quiet. docs/reference/workloads.md gives its reasons."""

from collections import deque
from dataclasses import dataclass
from typing import Deque, Optional

READ_SECONDS = 10.0
QUIET_GPU_UNDER = 5
QUIET_CORES_UNDER = 0.2
QUIET_BYTES_A_SECOND_UNDER = 100_000
AVERAGE_SECONDS = 60.0
LONGEST_GAP_SECONDS = 300.0
LEAST_SHARE = 0.9


@dataclass(frozen=True)
class Usage:
    at: float
    gpu_percent: Optional[int]
    cpu_seconds: Optional[float]  # This and `moved_bytes` are running totals.
    moved_bytes: Optional[int]
    is_attended: bool = False  # Somebody has typed, or has asked that it be kept awake.


class QuietCount:
    def __init__(self) -> None:
        self._recent: Deque[Usage] = deque()
        self._since: Optional[float] = None
        self._known_at: Optional[float] = None
        self._missed = 0.0  # This many seconds of the present quiet had no good reading.

    def restart(self) -> None:
        self._since, self._missed = None, 0

    def add(self, usage: Usage) -> None:
        if usage.gpu_percent is None or usage.cpu_seconds is None or usage.moved_bytes is None:
            return
        gap = usage.at - (usage.at if self._known_at is None else self._known_at)
        self._known_at = usage.at
        self._recent.append(usage)
        while self._recent[0].at < usage.at - AVERAGE_SECONDS and len(self._recent) > 2:
            self._recent.popleft()

        self._missed += gap if gap > 2 * READ_SECONDS else 0
        if not _is_quiet(self._recent[0], usage):
            self.restart()
        elif self._since is None or gap > LONGEST_GAP_SECONDS or self._is_sparse(usage.at):
            self._since, self._missed = usage.at, 0

    def seconds(self, now: float) -> Optional[int]:
        """Returns 0 while it is in use, and None if nothing has been readable lately."""
        if self._known_at is None or now - self._known_at > LONGEST_GAP_SECONDS:
            return None
        return 0 if self._since is None else int(self._known_at - self._since)

    def _is_sparse(self, now: float) -> bool:
        span = now - (self._since or now)
        return self._missed > max((1 - LEAST_SHARE) * span, AVERAGE_SECONDS)


def _is_quiet(first: Usage, last: Usage) -> bool:
    span = last.at - first.at
    cores = (last.cpu_seconds or 0) - (first.cpu_seconds or 0)
    moved = (last.moved_bytes or 0) - (first.moved_bytes or 0)
    return (
        (last.gpu_percent or 0) < QUIET_GPU_UNDER
        and not last.is_attended
        and 0 <= cores < QUIET_CORES_UNDER * span
        and 0 <= moved < QUIET_BYTES_A_SECOND_UNDER * span
    )
