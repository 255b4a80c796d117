"""Tells a large checkpoint from a log, by how fast it is written."""

import math
import time
from dataclasses import dataclass
from typing import Dict, List, Optional, Tuple

from leaseguard_pod.writes import OpenFile

RECENT_SECONDS = 5
FAST_BYTES = 1 << 20  # in RECENT_SECONDS, which few logs reach
BETWEEN_SHARDS_SECONDS = 0.5


@dataclass
class _Progress:
    file: OpenFile  # as it was at `since`
    since: float
    fast_at: float


class Pace:
    """The files that are being written in one piece, and whether any of them grows fast."""

    def __init__(self, grace: float) -> None:
        self._longest_stall = max(grace, RECENT_SECONDS)
        self._files: Dict[Tuple[int, int], _Progress] = {}
        self._closed_at = math.inf

    def follow(self, files: List[OpenFile]) -> bool:
        """Returns whether any is still open, or the next shard may be about to open."""
        now, known, self._files = time.monotonic(), self._files, {}
        for file in {each.inode: each for each in files if each.is_one_piece}.values():
            progress = known.get(file.inode)
            if progress is None:
                if file.change.at < now - RECENT_SECONDS:
                    continue
                # The next shard of a large checkpoint has had no time to show its pace.
                fast_at = max((each.fast_at for each in known.values()), default=-math.inf)
                progress = _Progress(file, now, fast_at)
            before = progress.file
            if max(file.position - before.position, file.size - before.size) >= FAST_BYTES:
                progress = _Progress(file, now, fast_at=now)
            elif now - progress.since > RECENT_SECONDS:
                progress = _Progress(file, now, progress.fast_at)
            self._files[file.inode] = progress
        self._closed_at = math.inf if self._files else min(self._closed_at, now)
        was_fast = any(each.fast_at > -math.inf for each in known.values())
        if was_fast and 0 <= now - self._closed_at < BETWEEN_SHARDS_SECONDS:
            self._files = known
        return bool(self._files)

    def fast_file(self) -> Optional[str]:
        since = time.monotonic() - self._longest_stall
        fast = (each.file for each in self._files.values() if each.fast_at > since)
        return next((file.change.path for file in fast), None)
