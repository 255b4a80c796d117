"""Follows the writes in the job's paths from one look to the next, until SIGTERM is sent."""

import math
import os
import time
from contextlib import suppress
from typing import Dict, List, Optional, Sequence, Set, Tuple

from leaseguard_pod.stopping import cuts
from leaseguard_pod.stopping.cuts import Scene, Write
from leaseguard_pod.stopping.forms import DURABLE, is_output
from leaseguard_pod.stopping.processes import (
    descendants,
    dies_of_sigterm,
    is_hidden,
    may_have_written,
    other_processes,
)
from leaseguard_pod.stopping.writes import (
    Change,
    OpenFile,
    change_of,
    files_changed,
    open_for_writing,
    read_form,
)

WINDOW_SECONDS = 120  # A rolling window is taken to hold no older file.


class Watch:
    def __init__(
        self, paths: Sequence[str], outputs: Sequence[str], rest: float, workload_began: float
    ) -> None:
        self._paths = paths
        self._outputs = outputs
        self._rest = rest
        self._workload_began = workload_began
        self._began = self._walked_at = time.monotonic()
        self._first_seen: Dict[str, Tuple[float, OpenFile]] = {}
        self._shards: Set[str] = set()
        self._shard: Optional[Change] = None
        self._changed_at = -math.inf
        # Of the closed files that are not logs, this one changed last.
        self._latest: Optional[Change] = None
        self._most_kept = 0  # At most this many recent files were there at once.
        # These are the mtimes of the shards that came since `_most_kept` last grew.
        self._arrivals: Set[int] = set()

    def look(self) -> Scene:
        self._follow_open_files()
        self._walk()
        return self.glance()

    def glance(self) -> Scene:
        """Does not walk the paths again, and so is quick however many files they have."""
        files, own, now = self._follow_open_files(), descendants(), time.monotonic()
        exposed = filter(_is_exposed, filter(may_have_written, own))
        return Scene(
            now=now,
            began=self._began,
            rest=self._rest,
            writes=tuple(self._write(file, now) for file in files),
            own=frozenset(own),
            changed_at=self._changed_at,
            shard=None if self._is_rolling() else self._shard,
            shards=len(self._shards),
            unexplained=self._latest if any(map(is_hidden, exposed)) else None,
        )

    def _is_rolling(self) -> bool:
        """A checkpoint's files pile up, while a window of segments drops one for each new one."""
        return len(self._arrivals) > self._most_kept > 0

    def _follow_open_files(self) -> List[OpenFile]:
        files = open_for_writing(self._paths, other_processes())
        now, known = time.monotonic(), self._first_seen
        self._first_seen = {
            file.change.path: known.get(file.change.path, (now, file)) for file in files
        }
        # The last walk passed over these files, since they were still open.
        for path in known.keys() - self._first_seen.keys():
            if (change := change_of(path)) and read_form(change) not in DURABLE:
                self._note_closed(change)
        return files

    def _write(self, file: OpenFile, now: float) -> Write:
        since, first = self._first_seen[file.change.path]
        moved = file.position - first.position if file.access == first.access == "write" else 0
        growth = max(moved, file.change.size - first.change.size)
        return Write(file, now - since, growth, is_output(file.change.path, self._outputs))

    def _walk(self) -> None:
        now, held = time.monotonic(), self._first_seen
        since = max(now - WINDOW_SECONDS, self._workload_began)
        kept = sum(map(os.path.lexists, self._shards))
        for change in files_changed(self._paths, since, give_up_at=now + self._rest):
            kept += change.path not in self._shards
            is_news = change.at > self._walked_at - cuts.LULL_SECONDS and change.path not in held
            if is_news and (form := read_form(change)) not in DURABLE:
                self._note_closed(change)
                if form != "lines" and (self._latest is None or change.at > self._latest.at):
                    self._latest = change
        self._walked_at = now
        if kept > self._most_kept:
            self._most_kept, self._arrivals = kept, set()

    def _note_closed(self, change: Change) -> None:
        self._changed_at = max(self._changed_at, change.at)
        if change.path in self._shards or is_output(change.path, self._outputs):
            return
        self._shards.add(change.path)
        self._arrivals.add(change.mtime_ns)
        if self._shard is None or change.at > self._shard.at:
            self._shard = change


def _is_exposed(pid: int) -> bool:
    with suppress(OSError):  # The process has just gone.
        return dies_of_sigterm(pid)
    return False
