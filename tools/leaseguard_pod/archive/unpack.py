"""Writes a snapshot's entries into the job's paths, and nowhere else.

An entry is written only into a folder that this restore has itself made or checked, and no folder
is ever replaced. So nothing is written through a symlink, whatever the archive holds.
"""

import ctypes
import errno
import itertools
import os
import stat
import tarfile
from contextlib import suppress
from typing import Callable, Dict, Iterator, List, Sequence, Tuple

from leaseguard_pod.archive.entries import BadArchive, Entry, read_entries
from leaseguard_pod.archive.layout import select
from leaseguard_pod.archive.paths import Root, clear, is_folder, is_regular, side_files
from leaseguard_pod.archive.sparse import write_sparsely

# chown gives these errors without root, for an id outside this user namespace, or on a file system
# that has no owners.
OWNER_REFUSED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)
WRITE_FAILED = (errno.EIO, errno.ENOSPC, errno.EDQUOT)


def unpack(
    tar: Iterator[bytes],
    roots: Sequence[Root],
    targets: Sequence[Root],
    before_erasing: Callable[[], None] = lambda: None,
) -> List[str]:
    """Replaces `targets`, which are among the snapshot's `roots`. Returns the paths written."""
    entries = select(read_entries(tar), roots, targets)
    # The first entry is read now, so that an unreadable archive erases nothing.
    first = list(itertools.islice(entries, 1))
    for root in targets:
        if is_folder(root.real):
            _mark_folder(root)
        elif is_regular(root.real):
            _touch(root.file_mark)
    before_erasing()
    for root in targets:
        _vacate(root)
    writer = _Writer(targets)
    for root, entry in itertools.chain(first, entries):
        writer.write(root, entry)
    return writer.finish()


def _expect_no_symlink(root: Root, real: str) -> None:
    """Two of a job's paths may lead to one place, where the first could redirect the second."""
    if os.path.realpath(real) != real:
        raise BadArchive(f"it puts a symlink in the way of {root.path!r}")


def _vacate(root: Root) -> None:
    if is_folder(root.real):
        clear(root, root.real)
    elif is_regular(root.real):
        for file in [root, *side_files(root)]:
            _unlink(file.real)


def _mark_folder(root: Root) -> None:
    _make_folder(root.real)
    _touch(root.folder_mark)


def _touch(real: str) -> None:
    os.close(os.open(real, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))


class _Writer:
    def __init__(self, targets: Sequence[Root]) -> None:
        self._targets = targets
        # Side files may lie beside a missing path, and only the archive says if that is a file.
        self._stale = {root: side_files(root) for root in targets}
        self._begun: Dict[Root, Entry] = {}
        # These are the folders from the present root down. Each gets its mode and time when the
        # archive leaves it.
        self._open: List[Tuple[str, Entry]] = []

    def write(self, root: Root, entry: Entry) -> None:
        if entry.path == root.path:
            self._begin(root, entry)
            return
        real = root.locate(entry.path)
        self._return_to(os.path.dirname(entry.path))
        if entry.kind == tarfile.DIRTYPE:
            _make_folder(real)
            self._open.append((real, entry))
        elif entry.kind == tarfile.LNKTYPE:
            _make_link(root, entry, real)
        else:
            _make_file(real, entry)

    def finish(self) -> List[str]:
        self._return_to("")
        for root in self._begun:
            _expect_no_symlink(root, root.real)
        _flush(list(self._begun))
        # A file's mark goes after its companions' marks, since they are restored only with it.
        for root in sorted(
            {*self._targets, *self._begun}, key=lambda each: each.path, reverse=True
        ):
            for mark in filter(os.path.lexists, (root.folder_mark, root.file_mark)):
                os.unlink(mark)
        for root, entry in reversed(self._begun.items()):
            if entry.kind == tarfile.DIRTYPE:
                _set_folder_metadata(root.real, entry)
        return [root.path for root in self._begun]

    def _begin(self, root: Root, entry: Entry) -> None:
        self._return_to("")
        self._begun[root] = entry
        _expect_no_symlink(root, os.path.dirname(root.real))
        os.makedirs(os.path.dirname(root.real), exist_ok=True)
        if entry.kind == tarfile.DIRTYPE:
            _mark_folder(root)
            self._open.append((root.real, entry))
            return
        _touch(root.file_mark)
        if is_folder(root.real):
            _unlink(root.folder_mark)
            os.rmdir(root.real)
        for side in self._stale.get(root, []):
            _unlink(side.real)  # A database is corrupted by the log of another version of it.
        _make_file(root.real, entry)

    def _return_to(self, folder: str) -> None:
        while self._open and self._open[-1][1].path != folder:
            real, entry = self._open.pop()
            if self._open:  # A root gets its metadata in `finish`.
                _set_folder_metadata(real, entry)


def _flush(roots: Sequence[Root]) -> None:
    """Without a flush, a host that crashes could lose the data but keep the marks' removal."""
    done = {os.stat("/").st_dev}  # The container's own disk does not outlive such a crash.
    for root in roots:
        mark = root.folder_mark if is_folder(root.real) else root.file_mark
        with suppress(FileNotFoundError), open(mark, "rb") as file:
            device = os.fstat(file.fileno()).st_dev
            if device not in done and ctypes.CDLL(None, use_errno=True).syncfs(file.fileno()):
                number = ctypes.get_errno()
                if number in WRITE_FAILED:
                    raise OSError(number, os.strerror(number), root.real)
            done.add(device)


def _make_link(root: Root, entry: Entry, real: str) -> None:
    source = root.locate(entry.link)
    if source == real or os.path.realpath(source) != source or not os.path.isfile(source):
        raise BadArchive(f"{entry.path!r} is a hard link to no file of its own path")
    _unlink(real)
    os.link(source, real)


def _unlink(real: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(real)


def _make_folder(real: str) -> None:
    if not is_folder(real):
        _unlink(real)
        os.mkdir(real, 0o700)
    elif not os.access(real, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(real, 0o700)


def _make_file(real: str, entry: Entry) -> None:
    try:
        _create(real, entry)
    except FileExistsError:  # Two of a job's paths may lead to the same place.
        os.unlink(real)
        _create(real, entry)
    _set_metadata(real, entry)


def _create(real: str, entry: Entry) -> None:
    if entry.kind == tarfile.SYMTYPE:
        if not entry.link or "\0" in entry.link:
            raise BadArchive(f"{entry.path!r} is a symlink to nothing")
        os.symlink(entry.link, real)
    elif entry.kind == tarfile.FIFOTYPE:
        os.mkfifo(real, 0o600)
    else:
        descriptor = os.open(real, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            write_sparsely(descriptor, entry.content)
        finally:
            os.close(descriptor)


def _set_folder_metadata(real: str, entry: Entry) -> None:
    with suppress(PermissionError):  # A mount point can be writable and yet have another owner.
        _set_metadata(real, entry)


def _set_metadata(real: str, entry: Entry) -> None:
    mode = entry.mode
    if not _set_owner(real, entry) and entry.kind != tarfile.DIRTYPE:
        # These bits would lend the agent's identity, not the owner's.
        mode &= ~(stat.S_ISUID | stat.S_ISGID)
    if entry.kind != tarfile.SYMTYPE:
        os.chmod(real, mode)
    os.utime(real, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)


def _set_owner(real: str, entry: Entry) -> bool:
    if not 0 <= min(entry.owner) <= max(entry.owner) < 2**32 - 1:
        return False
    try:
        os.lchown(real, *entry.owner)
    except OSError as error:
        if error.errno not in OWNER_REFUSED:
            raise
        return False
    return True
