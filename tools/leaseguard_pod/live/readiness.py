"""Decides whether a snapshot of this instant would hold half of a checkpoint.

A checkpoint is written and then left alone. What goes on slowly for long is a log or a stream of
output, of which any beginning is of use.
"""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Dict, List, Optional, Sequence, Set, Tuple

from leaseguard_pod.stopping import cuts
from leaseguard_pod.stopping.forms import final_name, is_named_as_rows
from leaseguard_pod.stopping.writes import Change, OpenFile

STEADY_SECONDS = 20
REST_SECONDS = 30  # A file that is updated in place is at rest after this long.
# No stream of output adds this much within a lull, while a large checkpoint does.
CHECKPOINT_BYTES = 32 << 20
MOST_STREAMS = 1000

Kind = Tuple[str, str]  # This is a folder, and the ending that some of its files share.


@dataclass
class Habits:
    """What the agent has learned of the workload, so that only one snapshot waits to learn it."""

    # These are the time and the size at which each file that is still open was first seen.
    opened: Dict[Tuple[int, str], Tuple[float, int]] = field(default_factory=dict)
    streams: Set[Kind] = field(default_factory=set)  # Files of these kinds come steadily.

    def half_written(self, files: Sequence[OpenFile], now: float) -> Optional[Change]:
        known, self.opened = self.opened, {}
        found = None
        for file in files:
            key, size = (file.pid, file.change.path), file.change.size
            first = known.get(key, (now, size))
            since, first_size = self.opened[key] = first if first[1] <= size else (now, size)
            write = cuts.Write(file, now - since, size - first_size)
            # A row may take long to come, and may wait in a buffer for longer still.
            has_rows = file.form == "text" or (not size and is_named_as_rows(file.change.path))
            is_log = has_rows and write.watched >= STEADY_SECONDS and not write.is_fast
            if cuts.is_unfinished(write, now, REST_SECONDS) and not is_log:
                found = file.change
        return found


class Series:
    """Follows the changes during one snapshot, since more of a checkpoint may follow them."""

    def __init__(self, habits: Habits, now: float) -> None:
        self._habits = habits
        self._began = now
        self._seen: Dict[str, Change] = {}  # This is keyed by path.
        self._first_at: Dict[Kind, float] = {}  # These kinds have kept coming since then.

    def unfinished(
        self, changes: Sequence[Change], drafts: Sequence[Change], now: float
    ) -> Optional[Change]:
        """Returns the latest part of a checkpoint that may have more parts to come.

        `changes` are of closed files and of folders. `drafts` are open under a temporary name.
        """
        closed = [change for change in changes if now - change.at < cuts.LULL_SECONDS]
        writing = [replace(draft, at=now) for draft in drafts]
        recent = self._without_streams(closed, writing, now)
        is_news = any(change.path not in self._seen for change in recent)
        endings = {_kind_of(change)[1] for change in self._seen.values()}
        self._seen.update((change.path, change) for change in recent)

        is_one_file = len(self._seen) == 1 and not (is_news or writing)
        lately = sum(each.size for each in self._seen.values() if now - each.at < STEADY_SECONDS)
        is_trickle = (
            now - self._began >= STEADY_SECONDS
            and lately < cuts.FAST_BYTES_PER_SECOND * STEADY_SECONDS
            and all(_kind_of(change)[1] in endings for change in recent)
        )
        if is_one_file or is_trickle:
            return None
        return max(recent, key=lambda change: change.at, default=None)

    def _without_streams(
        self, closed: Sequence[Change], writing: Sequence[Change], now: float
    ) -> List[Change]:
        by_kind: Dict[Kind, List[Change]] = {}
        for change in (*closed, *writing):
            by_kind.setdefault(_kind_of(change), []).append(change)
        self._first_at = {kind: self._first_at.get(kind, now) for kind in by_kind}
        small = {
            kind
            for kind, own in by_kind.items()
            if sum(change.size for change in own) < CHECKPOINT_BYTES
        }
        steady = {kind for kind in small if now - self._first_at[kind] >= STEADY_SECONDS}
        # One slow draft is no habit, since the next may follow the deletion of a checkpoint.
        if len(self._habits.streams) < MOST_STREAMS:
            self._habits.streams |= steady & set(map(_kind_of, closed))
        streams = steady | (small & self._habits.streams)
        return [change for kind, own in by_kind.items() if kind not in streams for change in own]


def _kind_of(change: Change) -> Kind:
    folder, name = os.path.split(final_name(change.path))
    ending = os.path.splitext(name)[1] or name
    return folder, re.sub(r"[A-Za-z]*\d[A-Za-z\d]*", "0", ending)
