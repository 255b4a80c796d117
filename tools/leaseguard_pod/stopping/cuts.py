"""Decides which writes a stop would cut, and how long each is worth waiting for."""

import math
import os
from dataclasses import dataclass
from typing import FrozenSet, Iterable, Optional, Tuple

from leaseguard_pod.stopping.forms import DURABLE, Form
from leaseguard_pod.stopping.writes import Change, OpenFile

RECENT_SECONDS = 5
LULL_SECONDS = 4  # A checkpoint may pause this long between its files.
GLANCE_SECONDS = 1  # It takes this long to tell how fast a file grows.
WRITEBACK_SECONDS = 60  # Writes through a mapping may show in a file's times only this often.
LOCK_BYTES = 512  # A lock file is small, since it only names its owner.
FAST_BYTES_PER_SECOND = 200_000  # Few logs grow this fast.


@dataclass(frozen=True)
class Write:
    file: OpenFile
    watched: float = 0  # The file has been watched for this many seconds.
    growth: int = 0  # The file took this many bytes in that time.
    is_output: bool = False  # A handler may close the file at any length.

    @property
    def is_fast(self) -> bool:
        return self.growth >= FAST_BYTES_PER_SECOND * max(self.watched, GLANCE_SECONDS)


@dataclass(frozen=True)
class Scene:
    now: float
    began: float  # The wait began then.
    # A file that is updated in place is at rest once it is unchanged for this many seconds.
    rest: float
    writes: Tuple[Write, ...]
    own: FrozenSet[int]  # These are the workload's processes.
    changed_at: float  # This is the time of the latest change to a file that is closed again.
    # A shard is a newly seen closed file that may be part of a checkpoint. This is the latest.
    shard: Optional[Change]
    shards: int
    # A hidden process that would die of SIGTERM may have this file open.
    unexplained: Optional[Change]


def is_unfinished(write: Write, now: float, rest: float) -> bool:
    file, idle = write.file, now - write.file.change.at
    if file.form in ("unclosed", "truncated"):
        return True
    if file.form in DURABLE or file.access == "append":
        return False
    if file.form == "lines" and file.access != "map":
        return write.is_fast
    if file.access == "write" and file.may_buffer and not file.is_locked:
        return True  # An empty file may have all its content in its writer's buffer.
    if file.change.size <= (LOCK_BYTES if file.is_locked else 0):
        return idle < min(rest, RECENT_SECONDS)  # The file is a lock, unless more is about to come.
    if file.access == "write":
        return True
    return idle < (max(rest, WRITEBACK_SECONDS) if file.access == "map" else rest)


def unfinished(scene: Scene) -> Tuple[Write, ...]:
    return tuple(each for each in scene.writes if is_unfinished(each, scene.now, scene.rest))


def _open_series(scene: Scene) -> Optional[Change]:
    """Returns the latest file of a checkpoint that seems to have more files to come."""
    if scene.shard and scene.shards > 1 and scene.now - scene.shard.at < LULL_SECONDS:
        return scene.shard
    return None


def should_wait(scene: Scene) -> bool:
    if _hidden_write(scene):
        return True
    for write in unfinished(scene):
        if _has_no_handler(write.file, scene):
            return True
        # A handler may just exit, so a file that is written in one piece gets time to finish.
        if _is_under_way(write, scene):
            return True
    is_early = scene.now - scene.began < 2 * LULL_SECONDS
    if is_early and any(_may_be_an_export(each, scene.now) for each in scene.writes):
        return True
    # The required lull shrinks, so that files that change for ever are left in their longest gap.
    waited = scene.now - _last_awaited(scene)
    return scene.now - scene.changed_at < min(LULL_SECONDS, 2 * LULL_SECONDS - waited)


def cut_at_once(scene: Scene) -> Optional[Change]:
    """Returns a write that the stop cuts, whatever happens after SIGTERM."""
    files = (each.file for each in unfinished(scene))
    unseen = _hidden_write(scene) or _open_series(scene)
    return next((file.change for file in files if _has_no_handler(file, scene)), unseen)


def abandoned(scene: Scene) -> Tuple[Change, ...]:
    """Returns the writes that outlasted the wait.

    A handler that drops one exits just like a handler that finishes it, so neither is believed.
    """
    writes = (each for each in unfinished(scene) if not each.is_output)
    return tuple(each.file.change for each in writes if _is_under_way(each, scene))


def cut_after_sigterm(
    changes: Iterable[Tuple[Change, Form]], before: Scene, has_failed: bool
) -> Optional[Change]:
    """Returns a changed file that a save after SIGTERM has left unfinished."""
    files = (each.file for each in before.writes)
    logs = {file.change.path: file.change.size for file in files if is_log(file)}
    for change, form in changes:
        has_grown = change.size >= logs.get(change.path, math.inf)  # A log only grows.
        if form == "truncated" or (has_failed and form not in DURABLE and not has_grown):
            return change
    return None


def lost_file(folders: Iterable[Change], gone: Iterable[OpenFile]) -> Optional[Change]:
    """Returns a changed folder from which a failed save may have deleted something.

    `gone` were open at SIGTERM and no longer exist. A lock or a journal among them is no loss.
    """
    explained = {os.path.dirname(file.change.path) for file in gone if file.form in DURABLE}
    return next((folder for folder in folders if folder.path not in explained), None)


def spoils_a_snapshot(file: OpenFile, now: float, rest: float, stopped_at: float) -> bool:
    """Judges a file of a process outside the workload.

    Even a database is torn if it changes while its files are read.
    """
    has_changed = file.change.at > stopped_at and not is_log(file)
    return is_unfinished(Write(file), now, rest) or has_changed


def is_log(file: OpenFile) -> bool:
    return file.access == "append" or file.form in ("log", "lines")


def _hidden_write(scene: Scene) -> Optional[Change]:
    change = scene.unexplained
    return change if change and scene.now - change.at < LULL_SECONDS else None


def _has_no_handler(file: OpenFile, scene: Scene) -> bool:
    """A process outside the workload gets no SIGTERM, so no handler will finish its file."""
    return file.dies_of_sigterm or file.pid not in scene.own


def _last_awaited(scene: Scene) -> float:
    """Each shard starts the wait again."""
    return max(scene.began, scene.shard.at) if scene.shard else scene.began


def _is_in_one_piece(write: Write) -> bool:
    """A database updates its file in place, while a checkpoint or an export adds to the end."""
    file = write.file
    is_at_the_end = file.access == "update" and file.position >= file.change.size > 0
    is_filling = file.form == "unclosed" and (write.is_fast or write.watched < GLANCE_SECONDS)
    return file.access == "write" or file.form == "truncated" or is_at_the_end or is_filling


def _is_under_way(write: Write, scene: Scene) -> bool:
    """A slow writer's file changes only when its buffer is full."""
    is_recent = scene.now - write.file.change.at < scene.rest
    return _is_in_one_piece(write) and (write.is_fast or is_recent)


def _may_be_an_export(write: Write, now: float) -> bool:
    file = write.file
    is_busy = file.form == "lines" and now - file.change.at < GLANCE_SECONDS
    return is_busy and file.access != "append" and write.watched < GLANCE_SECONDS
