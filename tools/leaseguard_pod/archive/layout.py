"""Which entries of an archive a restore writes, and the order that they must come in."""

import os
import tarfile
from typing import Dict, Iterable, Iterator, List, Sequence, Tuple

from leaseguard_pod.archive.entries import BadArchive, Entry
from leaseguard_pod.archive.paths import SIDE_FILES, Root, is_folder, is_inside


def select(
    entries: Iterable[Entry], roots: Sequence[Root], targets: Sequence[Root]
) -> Iterator[Tuple[Root, Entry]]:
    """Yields the entries of `targets`, and the companions of those that turn out to be files."""
    chosen = {root.path: root for root in targets}
    companions: Dict[str, Root] = {}
    begun: List[str] = []
    folders: List[str] = []  # These are the folders from the present root down.
    for entry in entries:
        path = _root_of(entry.path, roots)
        if entry.path == path:
            if path in begun or entry.kind not in (tarfile.DIRTYPE, tarfile.REGTYPE):
                raise BadArchive(f"{path!r} must come once, as a folder or a file")
            begun.append(path)
            folders.clear()
            if path in companions and not is_folder(companions[path].real):
                chosen[path] = companions[path]
            elif entry.kind == tarfile.REGTYPE and path in chosen:
                companions.update((side.path, side) for side in chosen[path].beside(SIDE_FILES))
        else:
            _expect_in_folder(entry, folders, path in begun[-1:])
        if entry.kind == tarfile.DIRTYPE:
            folders.append(entry.path)
        elif entry.kind == tarfile.LNKTYPE and _root_of(entry.link, roots) != path:
            raise BadArchive(f"{entry.path!r} is a hard link to no file of its own path")
        if path in chosen:
            yield chosen[path], entry
    if lacking := set(chosen) - set(begun):
        raise BadArchive(f"it lacks {min(lacking)!r}")


def _expect_in_folder(entry: Entry, folders: List[str], is_in_present_root: bool) -> None:
    parent = os.path.dirname(entry.path)
    while folders and folders[-1] != parent:
        folders.pop()
    if not (folders and is_in_present_root):
        raise BadArchive(f"{entry.path!r} does not follow its folder")


def _root_of(path: str, roots: Sequence[Root]) -> str:
    for root in reversed(roots):  # In reverse, the innermost root matches first.
        if path == root.path or is_inside(path, root.path):
            return root.path
    raise BadArchive(f"{path!r} is outside its paths")
