"""What a measure returns, and how it is shown."""

import math
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    baseline: str
    target: str
    met: bool
    details: str = ""  # This Markdown goes below the table.


def table(heading, lines):
    lines = [heading, ["---"] * len(heading), *lines]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def render(rows):
    lines = [
        [r.measure, r.ours, r.baseline, r.target, "met" * bool(r.target) if r.met else "**missed**"]
        for r in rows
    ]
    results = table(["Measure", "Ours", "Baseline", "Target", "Result"], lines)
    return "\n\n".join([results, *(row.details for row in rows if row.details)])


def hardware():
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()} "
        f"with {memory:.0f} GiB, Linux, Python {platform.python_version()}"
    )


def percentile(values, percent):
    """Uses the nearest rank, so the result is always an observed value."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6
