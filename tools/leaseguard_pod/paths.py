"""A job's paths on disk: what is in them, and what in them is not the job's."""

import os
import stat
from contextlib import closing
from dataclasses import dataclass
from typing import FrozenSet, Generator, List, Sequence, Tuple

from leaseguard_pod.failure import Failure

STATE_FOLDER = ".leaseguard-pod"
# It lies in a path while that is being restored, and so shares the fate of the data, which a
# state file on another disk does not.
RESTORE_MARK = ".leaseguard-pod-restoring"
RESERVED_NAMES = frozenset({STATE_FOLDER, RESTORE_MARK})


@dataclass(frozen=True)
class Root:
    """One of the job's paths."""

    path: str  # as the job names it
    real: str  # where that leads
    nested: FrozenSet[str]  # where other paths of the job begin inside it; they are not its own

    @property
    def mark(self) -> str:
        return os.path.join(self.real, RESTORE_MARK)


def resolve(paths: Sequence[str]) -> List[Root]:
    """Outer paths come before those inside them."""
    if not paths:
        raise Failure("no paths were given")
    names = sorted({normalize(path) for path in paths})
    return [_root(name, names) for name in names]


def normalize(path: str) -> str:
    steps = [step for step in path.split("/") if step not in ("", ".")]
    if not path.startswith("/") or not steps or ".." in steps or "\0" in path:
        raise Failure(f"{path!r} is not an absolute path below /")
    return "/" + "/".join(steps)


def is_inside(path: str, folder: str) -> bool:
    return path.startswith(folder + "/")


def walk(root: Root) -> Generator[Tuple[str, os.stat_result], None, None]:
    """All that is below a folder, each folder before its content, with no listing in memory."""
    listings = [os.scandir(root.real)]
    try:
        while listings:
            entry = next(listings[-1], None)
            if entry is None:
                listings.pop().close()
            elif _belongs(entry, root):
                status = entry.stat(follow_symlinks=False)
                yield entry.path, status
                if stat.S_ISDIR(status.st_mode):
                    listings.append(os.scandir(entry.path))
    finally:
        for listing in listings:
            listing.close()


def is_empty(root: Root) -> bool:
    """Bare folders count for nothing: an image makes them again on a disk that was wiped."""
    if not os.path.isdir(root.real):
        return not os.path.isfile(root.real) or os.path.getsize(root.real) == 0
    with closing(walk(root)) as entries:
        return not any(is_file(status) for _, status in entries)


def is_file(status: os.stat_result) -> bool:
    """Sockets and devices mean nothing on another machine."""
    return stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFIFO)


def is_half_restored(root: Root) -> bool:
    return os.path.lexists(root.mark)


def clear(root: Root, folder: str) -> None:
    """Empties a folder in place, since it may be a mount point."""
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(folder, 0o700)
    # Some file systems skip entries when others are removed during a listing.
    while _remove_entries(root, folder):
        pass


def _remove_entries(root: Root, folder: str) -> bool:
    removed = False
    with os.scandir(folder) as listing:
        for entry in listing:
            if _belongs(entry, root):
                removed |= _remove(root, entry)
    return removed


def _remove(root: Root, entry: "os.DirEntry[str]") -> bool:
    if not entry.is_dir(follow_symlinks=False):
        os.unlink(entry.path)
        return True
    clear(root, entry.path)
    if os.path.ismount(entry.path) or os.listdir(entry.path):  # what is left is not ours to remove
        return False
    os.rmdir(entry.path)
    return True


def _belongs(entry: "os.DirEntry[str]", root: Root) -> bool:
    if entry.name == "lost+found" and os.path.ismount(os.path.dirname(entry.path)):
        return False
    return entry.name not in RESERVED_NAMES and entry.path not in root.nested


def _root(path: str, all_paths: Sequence[str]) -> Root:
    real = os.path.realpath(path)
    if real == "/":
        raise Failure(f"{path!r} leads to /")
    nested = (real + other[len(path) :] for other in all_paths if is_inside(other, path))
    return Root(path, real, frozenset(nested))
