"""A dry run of a restore: whether the archive is whole, and fits once the old content is gone."""

import os
import stat
import tarfile
from collections import Counter
from contextlib import suppress
from typing import Dict, Iterator, Sequence, Tuple

from leaseguard_pod.archive.entries import Entry, read_entries
from leaseguard_pod.archive.layout import select
from leaseguard_pod.archive.paths import Root, is_folder, is_inside, side_files, status_of, walk
from leaseguard_pod.archive.sparse import BLOCK_BYTES, disk_needed
from leaseguard_pod.support.failure import Failure

MOST_LINKED_FILES = 50_000


class SpaceCheck:
    """The check of one archive. It remembers what it measured, so a retry downloads nothing."""

    def __init__(self) -> None:
        self._needed: Dict[Tuple[Root, ...], _Room] = {}

    def run(self, tar: Iterator[bytes], roots: Sequence[Root], targets: Sequence[Root]) -> None:
        """Takes the same arguments as `unpack`, and writes nothing."""
        disks, key = _Disks(), tuple(targets)
        for root in targets:
            disks.survey(root)
        if key not in self._needed:
            self._needed[key] = _measure(select(read_entries(tar), roots, targets), disks)
        needed = self._needed[key]
        for device, inodes in needed.inodes.items():
            disks.expect_room(device, needed.bytes[device], inodes)


class _Room:
    """Bytes and inodes, by device."""

    def __init__(self) -> None:
        self.bytes: Counter[int] = Counter()
        self.inodes: Counter[int] = Counter()


def _measure(entries: Iterator[Tuple[Root, Entry]], disks: "_Disks") -> _Room:
    needed = _Room()
    for root, entry in entries:
        device = disks.device_of(root.locate(entry.path))
        needed.inodes[device] += entry.kind != tarfile.LNKTYPE
        if entry.kind == tarfile.REGTYPE:
            needed.bytes[device] += disk_needed(entry.content)
        elif entry.kind == tarfile.DIRTYPE and entry.path != root.path:
            needed.bytes[device] += BLOCK_BYTES
    return needed


class _Disks:
    """The file systems that the paths lie on."""

    def __init__(self) -> None:
        # The key is the folder where a device begins, and inner folders come first.
        self._devices: Dict[str, int] = {}
        self._reclaimable = _Room()
        self._names_to_come: Dict[Tuple[int, int], int] = {}

    def survey(self, root: Root) -> None:
        folder = root.real
        while not is_folder(folder):
            folder = os.path.dirname(folder)
        self._note_folder(folder, os.stat(folder))
        for real, status in _content(root):
            if stat.S_ISDIR(status.st_mode):
                self._note_folder(real, status)
            if self._is_last_name(status):
                self._reclaimable.bytes[self.device_of(real)] += status.st_blocks * 512
                self._reclaimable.inodes[self.device_of(real)] += 1

    def device_of(self, real: str) -> int:
        for folder, device in self._devices.items():
            if real == folder or is_inside(real, folder.rstrip("/")):
                return device
        return -1

    def expect_room(self, device: int, size: int, inodes: int) -> None:
        folder = min(each for each in self._devices if self._devices[each] == device)
        disk = os.statvfs(folder)
        freed = self._reclaimable
        for unit, total, needed, room in (
            ("bytes", disk.f_blocks, size, disk.f_bavail * disk.f_frsize + freed.bytes[device]),
            ("inodes", disk.f_files, inodes, disk.f_favail + freed.inodes[device]),
        ):
            # Some disks report no size, or have no fixed number of inodes.
            if total and needed > room:
                raise Failure(
                    f"the snapshot needs {needed:,} {unit}, and only {room:,} are free or would be "
                    f"freed on the disk of {folder!r}, so nothing was erased"
                )

    def _note_folder(self, real: str, status: os.stat_result) -> None:
        if self.device_of(real) != status.st_dev:
            self._devices[real] = status.st_dev
            self._devices = dict(sorted(self._devices.items(), reverse=True))

    def _is_last_name(self, status: os.stat_result) -> bool:
        """A file that also has a name outside the paths frees nothing."""
        if status.st_nlink <= 1 or stat.S_ISDIR(status.st_mode):
            return True
        inode = (status.st_dev, status.st_ino)
        to_come = self._names_to_come.pop(inode, status.st_nlink) - 1
        if to_come and len(self._names_to_come) < MOST_LINKED_FILES:
            self._names_to_come[inode] = to_come
        return not to_come


def _content(root: Root) -> Iterator[Tuple[str, os.stat_result]]:
    if is_folder(root.real):
        # A restore unlocks an unreadable folder, but a dry run must not.
        with suppress(PermissionError):
            yield from walk(root)
    elif status := status_of(root.real):
        yield root.real, status
        yield from ((side.real, os.lstat(side.real)) for side in side_files(root))
