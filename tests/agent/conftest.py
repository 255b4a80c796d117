import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import leaseguard_pod
from leaseguard_local.simulators.runpod import RunPodSimulator
from tests.agent.fakes import SIGNATURE, TOKEN, FakeGuard, FakeStore
from tests.agent.helpers import BRISK, PRELUDE, WORKER, patched, until, write

MODULE = [sys.executable, "-S", "-m", "leaseguard_pod"]  # -S hides all installed packages.


class Container:
    """Runs the real agent. Its disk and its environment outlive each boot."""

    def __init__(self, home, guard):
        self.home = home
        self.agent = None
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(Path(leaseguard_pod.__file__).parents[1]),
            "AKASH_DEPLOYMENT_SEQUENCE": "28337339",
            "LEASEGUARD_API": guard.api,
            "LEASEGUARD_POD_TOKEN": TOKEN,
            "LEASEGUARD_STATE_DIR": str(home / "disk"),
            "LEASEGUARD_STOP_SECONDS": "0.2",
        }

    def boot(self, command=WORKER, program=MODULE):
        self.kill()
        with (self.home / "log").open("ab") as log:
            self.agent = subprocess.Popen(
                [*program, *(["--", *command] if command else [])],
                cwd=self.home,
                env=self.env,
                stderr=log,
                start_new_session=True,
            )

    def kill(self):
        if self.agent and self.agent.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.agent.pid, signal.SIGKILL)
            self.agent.wait()

    def exit_code(self):
        return self.agent.wait(20)

    def read(self, name):
        path = self.home / name
        return path.read_text() if path.exists() else ""

    @property
    def starts(self):
        return [int(pid) for pid in self.read("starts").split()]

    @property
    def remembered(self):
        return "".join(path.read_text() for path in self.home.glob("*/.leaseguard-pod/*.json"))


@pytest.fixture
def store():
    with FakeStore() as store:
        yield store


@pytest.fixture
def guard(store):
    with FakeGuard(store) as guard:
        yield guard


@pytest.fixture
def container(tmp_path, guard):
    container = Container(tmp_path, guard)
    yield container
    container.kill()
    said = container.read("log") + str(guard.reports)
    for never in (TOKEN, SIGNATURE, "rpa_", "Traceback"):
        assert never not in said


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "data", {"model.bin": b"weights", "logs/run.txt": b"step 1"})


@pytest.fixture
def run(container, data):
    def run(script, grace=0.5, program=None):
        container.env["LEASEGUARD_STOP_SECONDS"] = str(grace)
        container.boot(
            [sys.executable, "-c", f"{PRELUDE}\n{script}\ntime.sleep(60)"],
            program or patched(BRISK),
        )
        return until(lambda: container.starts)[0]

    return run


@pytest.fixture
def runpod(tmp_path, monkeypatch):
    volume = str(tmp_path / "volume")
    monkeypatch.setattr("leaseguard_local.simulators.runpod.simulator.MOUNT_PATH", volume)
    with RunPodSimulator() as runpod:
        yield runpod


@pytest.fixture
def rent(container, runpod):
    """Puts the container on a RunPod pod, which is a new one unless it is named."""

    def rent(pod=None, *, runtime=None, budget=None, **options):
        pod = pod or runpod.create_pod(**options)
        if options.get("volume"):
            (container.home / "volume").mkdir(exist_ok=True)
        del container.env["AKASH_DEPLOYMENT_SEQUENCE"]
        container.env |= {
            "RUNPOD_POD_ID": pod,
            "RUNPOD_API_KEY": runpod.pod_key(pod),
            "LEASEGUARD_RUNPOD_ENDPOINT": runpod.endpoint,
            "LEASEGUARD_RUNTIME_SECONDS": str(runtime or ""),
            "LEASEGUARD_BUDGET_USD": str(budget or ""),
        }
        return pod

    return rent
