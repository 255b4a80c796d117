"""Tells the guard how many persistent volumes this member's snapshots cover."""

import time

from leaseguard_pod.archive.mounts import count_volumes
from leaseguard_pod.guard import Guard

TICK_SECONDS = 0.2
RECOUNT_SECONDS = 10  # A workload may make its path a symlink into a volume as it starts.


def keep_counting_volumes(guard: Guard) -> None:
    """Run this in a thread of its own, since a mount may hang."""
    counted = None
    while True:
        paths = guard.job_paths()
        if paths is not None:
            if paths != counted:
                guard.tell(volumes=None)  # If this count hangs, the old one must not stand.
            guard.tell(volumes=count_volumes(paths))
        counted, recount_at = paths, time.monotonic() + RECOUNT_SECONDS
        while guard.job_paths() == counted and time.monotonic() < recount_at:
            time.sleep(TICK_SECONDS)
