"""The real agent, as the entrypoint of a simulated rental."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

from leaseguard_local.processes import tethered
from leaseguard_local.simulators.runpod import RunPodSimulator

# `cat` shares the agent's stdin, so it ends when that closes.
IDLE = "cat"


@contextmanager
def container(env: dict[str, str], disk: Path, workload: str = IDLE) -> Iterator[Popen[bytes]]:
    """`disk` stands for the container's disk, which keeps the agent's state and log."""
    disk.mkdir(parents=True, exist_ok=True)
    env = env | {"LEASEGUARD_STATE_DIR": str(disk), "LEASEGUARD_STOP_SECONDS": "2"}
    with tethered("leaseguard_pod", ["--", "sh", "-c", workload], env, disk / "log") as process:
        yield process


@contextmanager
def crash_loop(env: dict[str, str], disk: Path, workload: str) -> Iterator[None]:
    """Starts the container again each time that it exits, as both providers do."""
    over = threading.Event()

    def keep_restarting() -> None:
        while not over.is_set():
            with container(env, disk, workload) as agent:
                while not over.wait(0.1) and agent.poll() is None:
                    pass

    with ThreadPoolExecutor(1) as pool:
        looping = pool.submit(keep_restarting)
        try:
            yield
        finally:
            over.set()
    looping.result()


def on_akash(pod_env: dict[str, str], dseq: str) -> dict[str, str]:
    return pod_env | {"AKASH_DEPLOYMENT_SEQUENCE": dseq}


def on_runpod(runpod: RunPodSimulator, pod: str) -> dict[str, str]:
    return runpod.env_of(pod) | {"RUNPOD_POD_ID": pod, "RUNPOD_API_KEY": runpod.pod_key(pod)}
