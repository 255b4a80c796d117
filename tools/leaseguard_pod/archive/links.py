"""Symlinks that lead out of the job's paths, to data that a close would erase."""

import math
import os
import re
import stat
import time
from contextlib import closing, suppress
from typing import Dict, Iterable, Iterator, List, Optional, Sequence, Tuple

from leaseguard_pod.archive.mounts import holder_of, read_mounts
from leaseguard_pod.archive.paths import OUT_OF_REACH, Root, is_inside, walk
from leaseguard_pod.protocol import MAX_LEFT_OUT, LeftOut
from leaseguard_pod.stopping.processes import started_at
from leaseguard_pod.support.failure import clip

KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
DOCKER_MARK = "/.dockerenv"
MOST_HOPS = 40  # The kernel follows no more links than this.
MOST_DETOURS = 4
MOST_REMEMBERED = 10_000

# These folders have too much that is not the job's for a restore to replace them.
_BROAD = re.compile(
    r"""
      /(bin|dev|etc|home|lib\w*|media|mnt|opt|run|sbin|srv|tmp|usr|var)?
    | /(usr|usr/local|var)/(bin|cache|include|lib\w*|local|log|run|sbin|share|src|tmp)
    | (/usr)?/lib/[^/]+-linux-gnu
    | (/root|/home/[^/]+)(/\.(cache|config|local|local/share))?
    """,
    re.VERBOSE,
)


def container_start() -> float:
    """Any file that is older than this time came with the image."""
    times = [time.time()]
    for pid in (1, os.getpid()):  # Process 1 may be hidden from the agent.
        with suppress(OSError):
            times.append(started_at(pid))
    with suppress(OSError):  # Docker keeps a container's disk, and this file, across a restart.
        times.append(os.stat(DOCKER_MARK).st_ctime)
    return min(times)


class Links:
    def __init__(self, roots: Sequence[Root]) -> None:
        self.left_out: List[LeftOut] = []
        self._roots = roots
        self._mounts = read_mounts()
        self._started = container_start()
        self._skipped = frozenset((*KERNEL_FOLDERS, *(root.real for root in roots)))
        self._searched: Dict[str, bool] = {}

    def note(self, path: str, real: str) -> None:
        """Checks a link that is being packed, or that would be once the advised paths are added."""
        if len(self.left_out) >= MAX_LEFT_OUT:
            return
        for target in self._needed_by(real):
            others = [each for each in self.left_out if not is_inside(each.target, target)]
            is_named = _is_within(clip(target), (each.target for each in others))
            if not is_named and len(others) < MAX_LEFT_OUT:
                self.left_out = [*others, LeftOut(clip(path), clip(target))]
                self._note_links_in(os.path.realpath(target))

    def _note_links_in(self, folder: str) -> None:
        with closing(walk(Root(folder, folder, self._skipped), OUT_OF_REACH)) as entries:
            for real, status in entries:
                if stat.S_ISLNK(status.st_mode):
                    self.note(real, real)

    def _needed_by(self, link: str) -> Iterator[str]:
        """Yields what must join the paths for the link to lead to the same data after a restore."""
        hops, end = _route_of(link)
        if end is None:
            return
        is_saved, is_lost = _is_within(end, self._skipped), self._holds_data(end, MOST_DETOURS)
        for hop in hops:
            # A restore makes a folder where a job's path has a link in its name.
            if any(r.path == hop or (is_saved and is_inside(r.path, hop)) for r in self._roots):
                return
            if self._is_lost_link(hop):
                folder = self._lasting_name(hop)
                if folder != hop:
                    yield folder
                elif is_lost or is_saved:
                    yield hop  # As a path of its own, the link is saved with the data behind it.
                    return
        if is_lost:
            yield self._lasting_name(end)

    def _lasting_name(self, real: str) -> str:
        """Prefers the parent folder, since the next start may use a new file or numbered folder."""
        name, point = real, holder_of(real, self._mounts)
        below, is_passing = real, os.path.islink(real) or not os.path.isdir(real)
        while below != point and not _BROAD.fullmatch(folder := os.path.dirname(below)):
            if not is_passing and any(is_inside(root.real, folder) for root in self._roots):
                break
            if is_passing or self._is_numbered_and_new(below):
                name = folder
            below, is_passing = folder, False
        return name

    def _is_numbered_and_new(self, folder: str) -> bool:
        return bool(re.search(r"\d", os.path.basename(folder))) and self._is_new(folder)

    def _is_lost_link(self, hop: str) -> bool:
        return not _is_within(hop, self._skipped) and self._is_new(hop)

    def _is_new(self, real: str) -> bool:
        with suppress(OSError):
            return os.lstat(real).st_ctime > self._lost_since(real)
        return False

    def _lost_since(self, real: str) -> float:
        """Returns the time after which any change on this path's mount is erased by a close."""
        point = holder_of(real, self._mounts)
        if point == "/":
            return self._started
        mount = self._mounts[point]
        # The host lends single files and read-only folders, such as a GPU's driver.
        if mount.is_network or mount.is_read_only or not os.path.isdir(point):
            return math.inf
        return 0  # No image brings a volume's content back.

    def _holds_data(self, target: str, detours: int) -> bool:
        if _is_within(target, self._skipped):
            return False
        if target not in self._searched:
            if len(self._searched) >= MOST_REMEMBERED:
                self._searched.clear()
            self._searched[target] = False  # This ends a loop of links.
            mounted = (point for point in self._mounts if is_inside(point, target.rstrip("/")))
            tops = (top for top in (target, *mounted) if not _is_within(top, self._skipped))
            self._searched[target] = any(self._search(top, detours) for top in tops)
        return self._searched[target]

    def _search(self, top: str, detours: int) -> bool:
        """Stays on one mount, and ends at the first file that would be lost."""
        since = self._lost_since(top)
        if since == math.inf:
            return False
        try:
            status = os.lstat(top)
        except OSError:
            return False
        if not stat.S_ISDIR(status.st_mode):
            return self._is_data(top, status, since, detours)
        root = Root(top, top, self._skipped.union(self._mounts))
        with closing(walk(root, OUT_OF_REACH)) as entries:
            return any(self._is_data(real, status, since, detours) for real, status in entries)

    def _is_data(self, real: str, status: os.stat_result, since: float, detours: int) -> bool:
        if status.st_ctime <= since or "/__pycache__/" in real:
            return False
        if stat.S_ISLNK(status.st_mode) and detours:
            _, target = _route_of(real)
            return target is not None and self._holds_data(target, detours - 1)
        return stat.S_ISREG(status.st_mode) and status.st_size > 0


def _route_of(link: str) -> Tuple[List[str], Optional[str]]:
    """Returns the further links on the way, including links to folders, and where the way ends.

    The end is None if the link dangles, loops or enters the kernel's folders, where /dev/stdout may
    be any file.
    """
    at, name = os.path.split(link)
    steps = [name]
    hops: List[str] = []
    with suppress(OSError):
        while steps and len(hops) <= MOST_HOPS:
            at = os.path.normpath(os.path.join(at, steps.pop()))
            if _is_within(at, KERNEL_FOLDERS):
                break
            if stat.S_ISLNK(os.lstat(at).st_mode):
                hops.append(at)
                written = os.readlink(at)
                steps.extend(reversed(written.split("/")))
                at = "/" if os.path.isabs(written) else os.path.dirname(at)
            elif not steps:
                return hops[1:], at
    return [], None


def _is_within(real: str, folders: Iterable[str]) -> bool:
    return any(real == folder or is_inside(real, folder) for folder in folders)
