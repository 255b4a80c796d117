"""Writes a snapshot's entries into the job's paths, and nowhere else.

An entry is written only into a folder that this restore has itself made or checked, and no folder
is ever replaced. So nothing is written through a symlink, whatever the archive holds.
"""

import errno
import itertools
import os
import stat
import tarfile
from contextlib import suppress
from typing import Iterator, List, Sequence, Set, Tuple

from leaseguard_pod.entries import BadArchive, Entry, read_entries
from leaseguard_pod.paths import Root, clear, is_inside

# Not root, an id outside this user namespace, or a file system that has no owners.
OWNER_REFUSED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)


def unpack(parts: Iterator[bytes], roots: Sequence[Root], targets: Sequence[Root]) -> None:
    """`roots` are the snapshot's paths. Those among `targets` are replaced, the rest skipped."""
    entries = read_entries(parts)
    first = list(itertools.islice(entries, 1))  # nothing is removed for an unreadable archive
    if not first:
        raise BadArchive("it is empty")
    for root in targets:
        _vacate(root)
    writer = _Writer(roots)
    for entry in itertools.chain(first, entries):
        root = _root_of(entry.path, roots)
        if root in targets:
            writer.write(root, entry)
    writer.finish(targets)


def _root_of(path: str, roots: Sequence[Root]) -> Root:
    for root in reversed(roots):  # the innermost
        if path == root.path or is_inside(path, root.path):
            return root
    raise BadArchive(f"{path!r} is outside its paths")


def _expect_no_symlink(root: Root, real: str) -> None:
    """Two of a job's paths may lead to one place, where the first could redirect the second."""
    if os.path.realpath(real) != real:
        raise BadArchive(f"it puts a symlink in the way of {root.path!r}")


def _vacate(root: Root) -> None:
    if os.path.isdir(root.real):
        _mark(root)
        clear(root, root.real)


def _mark(root: Root) -> None:
    _make_folder(root.real)
    os.close(os.open(root.mark, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))


class _Writer:
    def __init__(self, roots: Sequence[Root]) -> None:
        self._roots = roots
        self._begun: Set[Root] = set()
        self._root_folders: List[Tuple[Root, Entry]] = []
        # From the present root down. A folder gets its mode and time when the archive leaves it.
        self._open: List[Tuple[str, Entry]] = []

    def write(self, root: Root, entry: Entry) -> None:
        if entry.path == root.path:
            self._begin(root, entry)
            return
        real = _locate(root, entry.path)
        self._return_to(os.path.dirname(entry.path))
        if root not in self._begun or not self._open:
            raise BadArchive(f"{entry.path!r} does not follow its folder")
        if entry.kind == tarfile.DIRTYPE:
            _make_folder(real)
            self._open.append((real, entry))
        elif entry.kind == tarfile.LNKTYPE:
            self._link(root, entry, real)
        else:
            _make_file(real, entry)

    def finish(self, targets: Sequence[Root]) -> None:
        self._return_to("")
        for root in targets:
            if root not in self._begun:
                raise BadArchive(f"it lacks {root.path!r}")
        for root, _ in self._root_folders:
            _expect_no_symlink(root, root.real)
            _unlink(root.mark)
        for root, entry in reversed(self._root_folders):
            _set_folder_metadata(root.real, entry)

    def _begin(self, root: Root, entry: Entry) -> None:
        self._return_to("")
        if root in self._begun or entry.kind not in (tarfile.DIRTYPE, tarfile.REGTYPE):
            raise BadArchive(f"{root.path!r} must come once, as a folder or a file")
        self._begun.add(root)
        _expect_no_symlink(root, os.path.dirname(root.real))
        os.makedirs(os.path.dirname(root.real), exist_ok=True)
        if entry.kind == tarfile.DIRTYPE:
            _mark(root)
            self._root_folders.append((root, entry))
            self._open.append((root.real, entry))
            return
        if _is_folder(root.real):
            _unlink(root.mark)
            os.rmdir(root.real)
        _make_file(root.real, entry)

    def _return_to(self, folder: str) -> None:
        while self._open and self._open[-1][1].path != folder:
            real, entry = self._open.pop()
            if self._open:  # a root waits for `finish`
                _set_folder_metadata(real, entry)

    def _link(self, root: Root, entry: Entry, real: str) -> None:
        if _root_of(entry.link, self._roots) == root:
            source = _locate(root, entry.link)
            if source != real and os.path.realpath(source) == source and os.path.isfile(source):
                _unlink(real)
                os.link(source, real)
                return
        raise BadArchive(f"{entry.path!r} is a hard link to no file of its own path")


def _locate(root: Root, path: str) -> str:
    return root.real + path[len(root.path) :]


def _is_folder(real: str) -> bool:
    return os.path.isdir(real) and not os.path.islink(real)


def _unlink(real: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(real)


def _make_folder(real: str) -> None:
    if not _is_folder(real):
        _unlink(real)
        os.mkdir(real, 0o700)
    elif not os.access(real, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(real, 0o700)


def _make_file(real: str, entry: Entry) -> None:
    _unlink(real)  # two of a job's paths may lead to the same place
    if entry.kind == tarfile.SYMTYPE:
        if not entry.link or "\0" in entry.link:
            raise BadArchive(f"{entry.path!r} is a symlink to nothing")
        os.symlink(entry.link, real)
    elif entry.kind == tarfile.FIFOTYPE:
        os.mkfifo(real, 0o600)
    else:
        with open(os.open(real, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.writelines(entry.content)
    _set_metadata(real, entry)


def _set_folder_metadata(real: str, entry: Entry) -> None:
    with suppress(PermissionError):  # a mount point can be writable and yet somebody else's
        _set_metadata(real, entry)


def _set_metadata(real: str, entry: Entry) -> None:
    mode = entry.mode
    if not _set_owner(real, entry) and entry.kind != tarfile.DIRTYPE:
        mode &= ~(stat.S_ISUID | stat.S_ISGID)  # they would lend our identity, not the owner's
    if entry.kind != tarfile.SYMTYPE:
        os.chmod(real, mode)
    os.utime(real, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)


def _set_owner(real: str, entry: Entry) -> bool:
    if not all(0 <= number < 2**32 - 1 for number in entry.owner):
        return False
    try:
        os.lchown(real, *entry.owner)
    except OSError as error:
        if error.errno not in OWNER_REFUSED:
            raise
        return False
    return True
