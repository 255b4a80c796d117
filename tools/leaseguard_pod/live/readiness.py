"""Decides whether a snapshot of this instant would hold half of a checkpoint.

A checkpoint is written and then left alone. What goes on slowly for long is a log or a stream of
output, of which any beginning is of use.
"""

import os
from dataclasses import dataclass, field
from typing import Dict, List, Optional, Sequence, Set, Tuple

from leaseguard_pod.stopping import cuts
from leaseguard_pod.stopping.writes import Change, OpenFile

STEADY_SECONDS = 20
REST_SECONDS = 30  # A file that is updated in place is at rest after this long.
# No stream of output adds this much to one folder within a lull, while a large checkpoint does.
CHECKPOINT_BYTES = 32 << 20
MOST_FOLDERS = 1000


@dataclass
class Habits:
    """What the agent has learned of the workload, so that only one snapshot waits to learn it."""

    # These are the time and the size at which each file that is still open was first seen.
    opened: Dict[Tuple[int, str], Tuple[float, int]] = field(default_factory=dict)
    streams: Set[str] = field(default_factory=set)  # Files come steadily to these folders.

    def half_written(self, files: Sequence[OpenFile], now: float) -> Optional[Change]:
        known, self.opened = self.opened, {}
        found = None
        for file in files:
            key, size = (file.pid, file.change.path), file.change.size
            first = known.get(key, (now, size))
            since, first_size = self.opened[key] = first if first[1] <= size else (now, size)
            write = cuts.Write(file, now - since, size - first_size)
            is_steady = write.watched >= STEADY_SECONDS and write.growth > 0 and not write.is_fast
            if cuts.is_unfinished(write, now, REST_SECONDS) and not (
                is_steady and file.form == "text"
            ):
                found = file.change
        return found


class Series:
    """Follows the closed files that change during one snapshot, since more may belong to them."""

    def __init__(self, habits: Habits, now: float) -> None:
        self._habits = habits
        self._began = now
        self._sizes: Dict[str, int] = {}
        self._first_at: Dict[str, float] = {}  # This is keyed by folder.

    def unfinished(self, changes: Sequence[Change], now: float) -> Optional[Change]:
        """Returns the latest file of a checkpoint that may have more files to come."""
        by_folder: Dict[str, List[Change]] = {}
        for change in changes:
            if now - change.at < cuts.LULL_SECONDS:
                by_folder.setdefault(os.path.dirname(change.path), []).append(change)
        self._first_at = {folder: self._first_at.get(folder, now) for folder in by_folder}
        recent = [
            change
            for folder, own in by_folder.items()
            if not self._is_stream(folder, own, now)
            for change in own
        ]
        is_news = any(change.path not in self._sizes for change in recent)
        self._sizes.update((change.path, change.size) for change in recent)

        waited = now - self._began
        is_slow = sum(self._sizes.values()) < cuts.FAST_BYTES_PER_SECOND * waited
        if (len(self._sizes) == 1 and not is_news) or (is_slow and waited >= STEADY_SECONDS):
            return None
        return max(recent, key=lambda change: change.at, default=None)

    def _is_stream(self, folder: str, changes: Sequence[Change], now: float) -> bool:
        if sum(change.size for change in changes) >= CHECKPOINT_BYTES:
            return False
        streams = self._habits.streams
        is_steady = now - self._first_at[folder] >= STEADY_SECONDS
        if is_steady and len(streams) < MOST_FOLDERS:
            streams.add(folder)
        return is_steady or folder in streams
