"""A snapshot and a restore by the real agent, through the local stack's API and S3."""

import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from s3transfer.manager import TransferManager

from bench.harness import local
from bench.harness.agents import agent
from bench.harness.trees import digest
from bench.report import Row, peak_megabytes
from leaseguard.services import aws
from leaseguard_pod.bundle import write_zipapp

JOB = "/jobs/saved"
PLAIN_KEY = "plain.tar.gz"


def measure(quick):
    megabytes = 20 if quick else 1000
    with tempfile.TemporaryDirectory() as folder, local.running(schedules=False) as here:
        home, bucket = Path(folder).resolve(), here.stack.resources["Bucket"]
        write_zipapp(home / "leaseguard-pod")
        fill(home / "data", megabytes)
        original = digest(home / "data")

        def from_nothing(restore):
            shutil.rmtree(home / "data")
            result = restore()
            if digest(home / "data") != original:
                raise RuntimeError("the restored files differ")
            return result

        plain_save = timed(lambda: tar_to_s3(home, bucket))
        plain_restore = from_nothing(lambda: timed(lambda: tar_from_s3(home, bucket)))
        aws.client("s3").delete_object(Bucket=bucket, Key=PLAIN_KEY)
        saved = pause(here, home)
        restored = from_nothing(lambda: resume(here, home))
    for name, (seconds, peak), plain, tools in (
        ("Snapshot", saved, plain_save, "tar, gzip -1, upload"),
        ("Restore", restored, plain_restore, "curl, gzip, tar"),
    ):
        yield Row(
            f"{name} of {megabytes:,} MB of synthetic files",
            f"{seconds:.1f} s, {seconds / plain:.2f} times; {peak:.0f} MB",
            f"{tools}: {plain:.1f} s",
            "At most 1.5 times; under 100 MB",
            seconds <= 1.5 * plain and peak < 100,
        )


def pause(here, home):
    """Returns the seconds from the call to a verified snapshot, and the agent's peak memory."""
    terms = {"account": "render", "kind": "service", "snapshot": {"paths": [str(home / "data")]}}
    env = here.call("PUT", JOB, terms)["pod_env"]
    with agent(here, home, env) as (process, started):
        local.seconds_until(started.exists, "the workload's start")
        start = time.monotonic()
        here.call("POST", f"{JOB}/pause")
        local.seconds_until(
            lambda: here.call("GET", f"{JOB}/snapshots")["snapshots"], "the snapshot", every=0.5
        )
        result = time.monotonic() - start, peak_megabytes(process.pid)
        local.seconds_until(lambda: here.call("GET", JOB)["state"] == "paused", "the close", 0.5)
    return result


def resume(here, home):
    """Times a new pod from the start of its agent to the start of its workload."""
    here.call("POST", f"{JOB}/resume")
    env = here.call("POST", f"{JOB}/attempts")["pod_env"]
    with agent(here, home, env) as (process, started):
        return local.seconds_until(started.exists, "the restore"), peak_megabytes(process.pid)


def tar_to_s3(home, bucket):
    command = ["bash", "-o", "pipefail", "-c", "tar c data | gzip -1"]
    with subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE) as tar:
        TransferManager(aws.client("s3")).upload(tar.stdout, bucket, PLAIN_KEY).result()


def tar_from_s3(home, bucket):
    url = aws.client("s3").generate_presigned_url(
        "get_object", {"Bucket": bucket, "Key": PLAIN_KEY}
    )
    script = "curl -fsS --noproxy '*' \"$0\" | tar xz"
    subprocess.run(["bash", "-o", "pipefail", "-c", script, url], cwd=home, check=True)


def fill(data, megabytes):
    """Writes files of 1 MB, each half noise and half text."""
    data.mkdir()
    chance = random.Random(1)
    for number in range(megabytes):
        content = chance.randbytes(500_000) + chance.randbytes(250_000).hex().encode()
        (data / str(number)).write_bytes(content)


def timed(work):
    start = time.monotonic()
    work()
    return time.monotonic() - start
