"""How long the agent delays a workload's start."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.report import Row
from leaseguard_pod.bundle import write_zipapp
from tests.harness.deployment import deployed
from tests.harness.gateway import Gateway
from tests.harness.world import new_world

BASELINE = """
import os, sys, urllib.request
urllib.request.urlopen(os.environ["GATEWAY"]).read()
os.execvp(sys.argv[1], sys.argv[1:])
"""
WORKLOAD = ["sh", "-c", "echo started; exec sleep 60"]


def measure(quick):
    with (
        deployed() as deployment,
        new_world(deployment) as world,
        Gateway(world) as gateway,
        tempfile.TemporaryDirectory() as home,
    ):
        write_zipapp(agent := Path(home, "leaseguard-pod"))
        ours, plain = [], []
        for number in range(1 if quick else 10):
            pod = world.runpod.create_pod()
            env = world.service(f"job-{number}", "render", rentals=[pod])["pod_env"]
            env = {
                name: text.replace(deployment.stack.api, gateway.api) for name, text in env.items()
            }
            env |= {"PATH": os.environ["PATH"], "GATEWAY": gateway.api, "RUNPOD_POD_ID": pod}
            env["LEASEGUARD_STATE_DIR"] = f"{home}/{pod}"
            ours.append(seconds_to_start([agent, "--"], env))
            plain.append(seconds_to_start(["-c", BASELINE], env))
    yield Row(
        "From the agent's start to its workload's",
        f"{min(ours) * 1000:.0f} ms, {min(ours) / min(plain):.1f} times",
        f"A script that makes one call: {min(plain) * 1000:.0f} ms",
        "",
        met=True,
    )


def seconds_to_start(arguments, environment):
    start, command = time.perf_counter(), [sys.executable, "-S", *arguments, *WORKLOAD]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        if process.stdout.readline() != b"started\n":
            raise RuntimeError("the workload did not start")
        seconds = time.perf_counter() - start
        process.terminate()
    return seconds
