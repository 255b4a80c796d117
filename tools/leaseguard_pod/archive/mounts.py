"""The container's mount table, and the persistent volumes in it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Dict, Iterable, Sequence, Tuple

from leaseguard_pod.archive.paths import is_inside

TABLE = "/proc/self/mountinfo"
_PASSING_KINDS = re.compile(
    "tmpfs|ramfs|proc|sysfs|cgroup2?|dev(pts|tmpfs)|mqueue|hugetlbfs|bpf|binfmt_misc|fusectl"
    "|(security|debug|trace|config|selinux|efivar|ns)fs|pstore|fuse.lxcfs"
)
# RunPod's network volumes show as plain "fuse". A subtype that is not listed may be local.
_NETWORK_KINDS = re.compile(
    "nfs4?|cifs|smb3|ceph|lustre|beegfs|gpfs|wekafs|afs|fuse"
    r"|fuse\.(mfs|moosefs|ceph(-fuse)?|glusterfs|juicefs|sshfs|s3fs|gcsfuse|rclone|geesefs)"
)


@dataclass(frozen=True)
class Mount:
    kind: str
    # The source is a device and a folder on it, since volumes may share a disk.
    source: Tuple[str, str]
    is_read_only: bool

    @property
    def is_network(self) -> bool:
        return bool(_NETWORK_KINDS.fullmatch(self.kind))


def read_mounts() -> Dict[str, Mount]:
    """Returns the mounts by mount point. The last at a point wins, as it hides the others."""
    mounts = {}
    with suppress(OSError), open(TABLE, "rb") as table:
        for line in table:
            fields = [_unescape(field) for field in line.split()]
            kind, options = fields[fields.index("-", 6) + 1], fields[5].split(",")
            mounts[fields[4]] = Mount(kind, (fields[2], fields[3]), "ro" in options)
    return mounts


def holder_of(real: str, points: Iterable[str]) -> str:
    """Returns the mount point of the file system that a path lies on."""
    holders = (point for point in points if point == real or is_inside(real, point))
    return max(holders, key=len, default="/")


def count_volumes(paths: Sequence[str]) -> int:
    """Counts the volumes that contain a path or lie under one. A hung volume hangs this call."""
    mounts = read_mounts()
    points = set()
    for real in map(os.path.realpath, paths):
        points.add(holder_of(real, mounts))
        points.update(point for point in mounts if is_inside(point, real))
    return len(
        {
            mounts[point].source
            for point in points - {"/"}
            if not _PASSING_KINDS.fullmatch(mounts[point].kind) and os.path.isdir(point)
        }
    )


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
