"""Routine snapshots and a restore by the real agent, beside restic, with one S3 for both."""

import os
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from bench.harness import local
from bench.harness.agents import agent
from bench.harness.trees import Studio, Training, digest
from bench.report import Row, peak_megabytes
from leaseguard.services import aws
from leaseguard_pod.bundle import write_zipapp

JOB = "/jobs/saved"


class Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float = 0


def measure(quick):
    if shutil.which("restic") is None:
        raise RuntimeError("the baseline needs restic; install Debian's package")
    trees = (("500 MB", Training, 1), ("a second tree", Studio, 1), ("5 GB", Training, 10))
    for name, kind, scale in [("25 MB", Training, 0.05)] if quick else trees:
        with tempfile.TemporaryDirectory() as folder, local.running(schedules=False) as here:
            home = Path(folder).resolve()
            yield from rows(name, *compare(here, home, kind(home / "data", scale)))


def compare(here, home, tree):
    """Returns our costs and restic's, for both snapshots and the restore, and our peak memory."""
    write_zipapp(home / "leaseguard-pod")
    tree.fill()
    restic, method = Restic(here, home), {"paths": [str(tree.data)]}
    terms = {"account": "render", "kind": "service", "snapshot": method}
    ours, theirs = [], [restic.run("backup", tree.data)]
    with agent(here, home, here.call("PUT", JOB, terms)["pod_env"]) as (process, started):
        local.seconds_until(started.exists, "the workload's start")
        ours.append(routine(here, process, method))
        tree.change()
        theirs.append(restic.run("backup", tree.data))
        ours.append(routine(here, process, method))
        peak = peak_megabytes(process.pid)

    changed = digest(tree.data)
    shutil.rmtree(tree.data)
    theirs.append(restic.run("restore", "latest", "--target", "/"))
    expect(digest(tree.data) == changed, "restic restored other files")
    shutil.rmtree(tree.data)
    here.runpod.terminate_pod(*here.runpod.pod_ids())
    with agent(here, home, here.call("POST", f"{JOB}/attempts")["pod_env"]) as (process, started):
        local.seconds_until(started.exists, "the restore", every=0.2)
        ours.append(cost_so_far(here, process))
        peak = max(peak, peak_megabytes(process.pid))
    expect(digest(tree.data) == changed, "the agent restored other files")
    return ours, theirs, peak


def routine(here, process, method):
    """Lets one routine snapshot happen. All that the agent does meanwhile counts."""

    def listed():
        return here.call("GET", f"{JOB}/snapshots")["snapshots"]

    count, before = len(listed()), cost_so_far(here, process)
    here.call("PATCH", JOB, {"snapshot": method | {"every": "20s"}})
    local.seconds_until(lambda: len(listed()) > count, "the snapshot", every=1)
    here.call("PATCH", JOB, {"snapshot": method})
    expect([each["problem"] for each in listed()] == [None] * (count + 1), "a snapshot is in doubt")
    after = cost_so_far(here, process)
    return Cost(after.cpu_seconds - before.cpu_seconds, after.megabytes - before.megabytes)


def cost_so_far(here, process):
    """The CPU includes that of the agent's children."""
    ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return Cost(sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), megabytes(here, "snapshots/"))


def megabytes(here, prefix):
    where = {"Bucket": here.stack.resources["Bucket"], "Prefix": prefix}
    pages = aws.client("s3").get_paginator("list_objects_v2").paginate(**where)
    return sum(each["Size"] for page in pages for each in page.get("Contents", [])) / 1e6


class Restic:
    def __init__(self, here, home):
        bucket = f"{aws.client('s3').meta.endpoint_url}/{here.stack.resources['Bucket']}"
        self._here = here
        self._environment = os.environ | {
            "RESTIC_REPOSITORY": f"s3:{bucket}/restic",
            "RESTIC_PASSWORD": "benchmark",
            "RESTIC_CACHE_DIR": str(home / "restic-cache"),
        }
        self.run("init")

    def run(self, *arguments):
        def so_far():
            used = resource.getrusage(resource.RUSAGE_CHILDREN)
            return Cost(used.ru_utime + used.ru_stime, megabytes(self._here, "restic/"))

        before = so_far()
        subprocess.run(["restic", "--quiet", *arguments], env=self._environment, check=True)
        return Cost(*(late - early for early, late in zip(before, so_far(), strict=True)))


def rows(name, ours, theirs, peak):
    steps = (("the first snapshot", 0.5), ("a snapshot after a 1 % change", 0.5), ("a restore", 1))
    for (step, most), (seconds, _), (baseline, _) in zip(steps, ours, theirs, strict=True):
        yield Row(
            f"CPU of {step}: {name}",
            f"{seconds:.2f} s, {seconds / baseline:.2f} times",
            f"restic: {baseline:.2f} s",
            f"At most {most} times",
            seconds <= most * baseline,
        )
    added, whole, baseline = ours[1].megabytes, ours[0].megabytes, theirs[1].megabytes
    yield Row(
        f"Stored after a 1 % change: {name}",
        f"{added:.1f} MB, {added / baseline:.2f} times; 1/{whole / added:.0f} of {whole:,.0f} MB",
        f"restic: {baseline:.1f} MB, after {theirs[0].megabytes:,.0f} MB",
        "At most 1.5 times; at most 1/30",
        added <= 1.5 * baseline and 30 * added <= whole,
    )
    yield Row(f"The agent's peak memory: {name}", f"{peak:.0f} MB", "", "100 MB", peak <= 100)


def expect(holds, otherwise):
    if not holds:
        raise RuntimeError(otherwise)
