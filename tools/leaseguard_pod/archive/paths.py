"""A job's paths on disk: what is in them, and what in them is not the job's."""

import errno
import hashlib
import os
import stat
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Callable, FrozenSet, Generator, List, Optional, Sequence, Tuple, Type

from leaseguard_pod.support.failure import Failure

STATE_FOLDER = ".leaseguard-pod"
# This mark lies in a folder, or beside a file, during its restore. So the mark shares the fate of
# the data, which a state file on another disk does not.
RESTORE_MARK = ".leaseguard-pod-restoring"
RESERVED_NAMES = frozenset({STATE_FOLDER, RESTORE_MARK})
# SQLite and DuckDB keep commits beside a database, in a file that is named after it.
COMPANIONS = ("-wal", "-journal", ".wal")
SIDE_FILES = (*COMPANIONS, "-shm")  # SQLite builds the "-shm" index again by itself.
VANISHED = (FileNotFoundError, NotADirectoryError)
OUT_OF_REACH = (*VANISHED, PermissionError)
MOST_SORTED = 10_000
_NAME = attrgetter("name")


@dataclass(frozen=True)
class Root:
    """One of the job's paths, or a database's companion."""

    path: str  # This is the path as the job names it.
    real: str  # This is where the path leads on disk.
    # Other paths of the job begin at these places inside this root, and are not part of it.
    nested: FrozenSet[str]

    @property
    def folder_mark(self) -> str:
        return os.path.join(self.real, RESTORE_MARK)

    @property
    def file_mark(self) -> str:
        folder, name = os.path.split(self.real)
        # A hash stands for the name, which may be too long to add.
        digest = hashlib.sha256(os.fsencode(name)).hexdigest()
        return os.path.join(folder, f"{RESTORE_MARK}-{digest[:16]}")

    def locate(self, path: str) -> str:
        return self.real + path[len(self.path) :]

    def beside(self, suffixes: Sequence[str]) -> List["Root"]:
        return [Root(self.path + suffix, self.real + suffix, frozenset()) for suffix in suffixes]


def resolve(paths: Sequence[str]) -> List[Root]:
    """Outer paths come before those inside them, and a file before its companions."""
    names = sorted({normalize(path) for path in paths})
    return [_root(name, names) for name in names]


def normalize(path: str) -> str:
    steps = [step for step in path.split("/") if step not in ("", ".")]
    if not path.startswith("/") or not steps or ".." in steps or "\0" in path:
        raise Failure(f"{path!r} is not an absolute path below /")
    return "/" + "/".join(steps)


def is_inside(path: str, folder: str) -> bool:
    return path.startswith(folder + "/")


def walk(
    root: Root,
    forgiven: Tuple[Type[OSError], ...] = (),
    on_forgiven: Callable[[str], None] = lambda _: None,
) -> Generator[Tuple[str, os.stat_result], None, None]:
    """Yields all that is below a root, each folder before its content, in bounded memory.

    It passes over any entry that raises one of the `forgiven` errors.
    """
    listings = [_listing(root.real, forgiven, on_forgiven)]
    try:
        while listings:
            entry = next(listings[-1], None)
            if entry is None:
                listings.pop()
            elif _belongs(entry, root):
                try:
                    status = entry.stat(follow_symlinks=False)
                except forgiven:
                    on_forgiven(entry.path)
                    continue
                yield entry.path, status
                if stat.S_ISDIR(status.st_mode):
                    listings.append(_listing(entry.path, forgiven, on_forgiven))
    finally:
        for listing in listings:
            listing.close()


def _listing(
    folder: str, forgiven: Tuple[Type[OSError], ...], on_forgiven: Callable[[str], None]
) -> Generator["os.DirEntry[str]", None, None]:
    """Sorts by name, so that a restored folder is packed as it was, unless it is huge."""
    try:
        with os.scandir(folder) as entries:
            while batch := sorted(islice(entries, MOST_SORTED), key=_NAME, reverse=True):
                while batch:
                    yield batch.pop()
    except forgiven:
        on_forgiven(folder)


def status_of(real: str) -> Optional[os.stat_result]:
    """Returns None if the path is missing. Unlike os.path, this raises on a failing disk."""
    try:
        return os.lstat(real)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return None
        raise


def is_folder(real: str) -> bool:
    status = status_of(real)
    return status is not None and stat.S_ISDIR(status.st_mode)


def is_regular(real: str) -> bool:
    status = status_of(real)
    return status is not None and stat.S_ISREG(status.st_mode)


def exists(root: Root) -> bool:
    return is_folder(root.real) or is_regular(root.real)


def side_files(root: Root, suffixes: Sequence[str] = SIDE_FILES) -> List[Root]:
    """Returns only the side files that exist."""
    if is_folder(root.real):
        return []
    return [side for side in root.beside(suffixes) if is_regular(side.real)]


def is_empty(root: Root) -> bool:
    """Empty folders do not count, since an image makes them again on a disk that was wiped."""
    if is_folder(root.real):
        with closing(walk(root)) as entries:
            return not any(is_file(status) for _, status in entries)
    files = [root, *side_files(root, COMPANIONS)] if is_regular(root.real) else []
    return not any(os.path.getsize(file.real) for file in files)


def is_file(status: os.stat_result) -> bool:
    """Sockets and devices do not count, since they mean nothing on another machine."""
    return stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFIFO)


def is_half_restored(root: Root) -> bool:
    return os.path.lexists(root.folder_mark) or os.path.lexists(root.file_mark)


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
    # A mount point, or a folder with content that is not this root's, must stay.
    if os.path.ismount(entry.path) or os.listdir(entry.path):
        return False
    os.rmdir(entry.path)
    return True


def _belongs(entry: "os.DirEntry[str]", root: Root) -> bool:
    if entry.name == "lost+found" and os.path.ismount(os.path.dirname(entry.path)):
        return False
    is_ours = entry.name == STATE_FOLDER or entry.name.startswith(RESTORE_MARK)
    return not is_ours and entry.path not in root.nested


def _root(path: str, all_paths: Sequence[str]) -> Root:
    real = os.path.realpath(path)
    if real == "/":
        raise Failure(f"{path!r} leads to /")
    nested = (real + other[len(path) :] for other in all_paths if is_inside(other, path))
    return Root(path, real, frozenset(nested))
