"""A digest of the files in a path, which shows when a wiped disk has the image's files again."""

import hashlib
import os
from contextlib import closing, suppress
from itertools import islice
from typing import Dict, Optional, Sequence

from leaseguard_pod.archive.mounts import holder_of, read_mounts
from leaseguard_pod.archive.paths import Root, is_file, is_folder, resolve, side_files, walk

MOST_ENTRIES = 10_000  # More would delay each start of the workload.


def listings(paths: Sequence[str]) -> Dict[str, str]:
    """Leaves out a path with no files or with too many, and one that no image can fill."""
    mounts, found = read_mounts(), {}
    for root in resolve(paths):
        mount = mounts.get(holder_of(root.real, mounts))
        if not (mount and mount.is_network) and (digest := listing(root)):
            found[root.path] = digest
    return found


def listing(root: Root) -> Optional[str]:
    """Covers names, sizes and modification times, since an image keeps those on any host."""
    with suppress(OSError):
        if is_folder(root.real):
            with closing(walk(root)) as below:
                entries = list(islice(below, MOST_ENTRIES + 1))
        else:
            entries = [(each.real, os.stat(each.real)) for each in (root, *side_files(root))]
        files = [(name, each.st_size, each.st_mtime_ns) for name, each in entries if is_file(each)]
        if files and len(entries) <= MOST_ENTRIES:
            return hashlib.sha256(ascii(files).encode()).hexdigest()[:16]
    return None
