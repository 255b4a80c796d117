"""The container's own counters. Each returns None where it cannot be read."""

import glob
import os
import subprocess
from contextlib import suppress
from typing import Dict, Iterable, Optional, Tuple

from leaseguard_pod.stopping.processes import as_owner_of, fields_of, other_processes

NVIDIA_SMI = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
NVIDIA_SMI_SECONDS = 8
CGROUP = "/sys/fs/cgroup"
NETWORK = "/proc/net/dev"
TERMINALS = "/dev/pts/[0-9]*"
KEEP_AWAKE = "/tmp/leaseguard-keep-awake"


def busiest_gpu_percent() -> Optional[int]:
    """One GPU that cannot be read may be the busy one, so it makes the whole reading unknown."""
    # The agent reaps every child, so only the output shows whether the program worked.
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        answer = subprocess.run(
            NVIDIA_SMI,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=NVIDIA_SMI_SECONDS,
            check=False,
        )
        return max(map(int, answer.stdout.splitlines()))
    return None


def cpu_seconds() -> Optional[float]:
    with suppress(OSError, ValueError, IndexError), open(f"{CGROUP}/cpu.stat") as source:
        if (words := source.read().split())[0] == "usage_usec":
            return int(words[1]) / 1e6
    with suppress(OSError, ValueError), open(f"{CGROUP}/cpuacct/cpuacct.usage") as source:
        return int(source.read()) / 1e9
    return None


def network_bytes() -> Optional[int]:
    with suppress(OSError, ValueError, IndexError):
        devices = {name.strip(): counts.split() for name, counts in fields_of(NETWORK).items()}
        return sum(int(c[0]) + int(c[8]) for name, c in devices.items() if c and name != b"lo")
    return None


def file_bytes() -> Dict[int, int]:
    """Returns what each process has read and written. A network volume shows in no other count."""
    found = {}
    for pid in other_processes():
        with suppress(OSError, KeyError), as_owner_of(pid):
            counts = fields_of(f"/proc/{pid}/io")
            found[pid] = int(counts[b"rchar"]) + int(counts[b"wchar"])
    return found


def use_of(pids: Iterable[int]) -> Tuple[float, int]:
    """Returns the CPU seconds and the written bytes of these processes and their past children."""
    ticks = written = 0
    for pid in pids:
        with suppress(OSError, KeyError), as_owner_of(pid), open(f"/proc/{pid}/stat", "rb") as stat:
            ticks += sum(map(int, stat.read().rpartition(b")")[2].split()[11:15]))
            written += int(fields_of(f"/proc/{pid}/io")[b"wchar"])
    return ticks / os.sysconf("SC_CLK_TCK"), written


def last_typed_at() -> float:
    """A terminal's access time is when its program last read a key, as `w` shows."""
    times = [0.0]
    for terminal in glob.glob(TERMINALS):
        with suppress(OSError):
            times.append(os.stat(terminal).st_atime)
    return max(times)


def is_kept_awake() -> bool:
    return os.path.exists(KEEP_AWAKE)
