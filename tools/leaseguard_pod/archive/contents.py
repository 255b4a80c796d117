"""Which roots a snapshot holds."""

import os
from dataclasses import dataclass, field
from typing import List, Sequence

from leaseguard_pod.archive.paths import (
    COMPANIONS,
    Root,
    exists,
    is_empty,
    is_half_restored,
    resolve,
    side_files,
)
from leaseguard_pod.support.failure import Failure


@dataclass(frozen=True)
class Contents:
    roots: List[Root] = field(default_factory=list)
    empty: List[str] = field(default_factory=list)


def contents_of(paths: Sequence[str]) -> Contents:
    """Returns the paths that exist, and the companions of those that are files."""
    named = resolve(paths)
    for root in named:
        if is_half_restored(root):
            raise Failure(f"{root.path!r} holds a restore that was cut short")
    present = [root for root in named if exists(root)]
    companions = {side.path: side for root in present for side in side_files(root, COMPANIONS)}
    roots = resolve([*(root.path for root in present), *companions])
    for root in roots:
        _expect_no_symlink(root)
    empty = [root.path for root in present if is_empty(root)]
    return Contents([companions.get(root.path, root) for root in roots], empty)


def _expect_no_symlink(root: Root) -> None:
    for folder in map(os.path.dirname, root.nested):
        # A restore would have to write through a link that came out of the archive.
        if os.path.realpath(folder) != folder:
            raise Failure(f"a path lies behind a symlink in {root.path!r}: name its target instead")
