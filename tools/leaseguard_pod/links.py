"""Symlinks that lead out of the job's paths, to data that a close would erase."""

import os
import stat
import time
from contextlib import closing, suppress
from typing import Dict, Iterable, List, Optional, Sequence

from leaseguard_pod.failure import clip
from leaseguard_pod.mounts import holder_of, read_mounts
from leaseguard_pod.paths import Root, is_inside, walk
from leaseguard_pod.processes import started_at
from leaseguard_pod.protocol import MAX_LEFT_OUT, LeftOut

KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
DOCKER_MARK = "/.dockerenv"
MOST_HOPS = 40  # The kernel follows no more.
MOST_DETOURS = 4
MOST_REMEMBERED = 10_000


def say_left_out(found: LeftOut) -> str:
    """The guard has the same words."""
    return (
        f"{found.link} is a link to {found.target}, whose data is not saved; "
        f"add {found.target} to the snapshot's paths"
    )


def container_start() -> float:
    """Whatever is older came with the image."""
    times = [time.time()]
    for pid in (1, os.getpid()):  # The first may be hidden from us.
        with suppress(OSError):
            times.append(started_at(pid))
    with suppress(OSError):  # Docker keeps a container's disk, and this file, across a restart.
        times.append(os.stat(DOCKER_MARK).st_ctime)
    return min(times)


class Links:
    def __init__(self, roots: Sequence[Root]) -> None:
        self.left_out: List[LeftOut] = []
        self._mounts = read_mounts()
        self._started = container_start()
        self._skipped = frozenset((*KERNEL_FOLDERS, *(root.real for root in roots)))
        self._searched: Dict[str, bool] = {}

    def note(self, path: str, real: str) -> None:
        """Takes a link that is being packed."""
        target = _target_of(real) if len(self.left_out) < MAX_LEFT_OUT else None
        if target is None or any(each.target == clip(target) for each in self.left_out):
            return
        if self._holds_data(target, MOST_DETOURS):
            self.left_out.append(LeftOut(clip(path), clip(target)))

    def _holds_data(self, target: str, detours: int) -> bool:
        if _is_within(target, self._skipped):
            return False
        if target not in self._searched:
            if len(self._searched) >= MOST_REMEMBERED:
                self._searched.clear()
            self._searched[target] = False  # A loop ends here.
            mounted = (point for point in self._mounts if is_inside(point, target.rstrip("/")))
            tops = (top for top in (target, *mounted) if not _is_within(top, self._skipped))
            self._searched[target] = any(self._search(top, detours) for top in tops)
        return self._searched[target]

    def _search(self, top: str, detours: int) -> bool:
        """Stays on one mount, and ends at the first file that would be lost."""
        point = holder_of(top, self._mounts)
        since = self._started
        if point != "/":
            mount = self._mounts[point]
            # The host lends single files and read-only folders, such as a GPU's driver.
            if mount.is_network or mount.is_read_only or not os.path.isdir(point):
                return False
            since = 0  # No image brings a volume's content back.
        try:
            status = os.lstat(top)
        except OSError:
            return False
        if not stat.S_ISDIR(status.st_mode):
            return self._is_data(top, status, since, detours)
        root = Root(top, top, self._skipped.union(self._mounts))
        with closing(walk(root, forgiving=True)) as entries:
            return any(self._is_data(real, status, since, detours) for real, status in entries)

    def _is_data(self, real: str, status: os.stat_result, since: float, detours: int) -> bool:
        if status.st_ctime <= since or "/__pycache__/" in real:
            return False
        if stat.S_ISLNK(status.st_mode) and detours:
            target = _target_of(real)
            return target is not None and self._holds_data(target, detours - 1)
        return stat.S_ISREG(status.st_mode) and status.st_size > 0


def _target_of(link: str) -> Optional[str]:
    """None for a loop, or a way through the kernel's folders: /dev/stdout may end at any file."""
    with suppress(OSError):
        for _ in range(MOST_HOPS):
            written = os.path.join(os.path.dirname(link), os.readlink(link)).rstrip("/") or "/"
            folder, name = os.path.split(written)
            link = os.path.normpath(os.path.join(os.path.realpath(folder), name))
            if any(_is_within(each, KERNEL_FOLDERS) for each in (os.path.normpath(written), link)):
                return None
            if not os.path.islink(link):
                return link
    return None


def _is_within(real: str, folders: Iterable[str]) -> bool:
    return any(real == folder or is_inside(real, folder) for folder in folders)
