"""The Python examples, as programs of their own, against the local stack in real time."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from leaseguard.model.times import MINUTE, next_month, utcnow
from leaseguard.runtime.config_file import build_config
from leaseguard_client import Client
from leaseguard_local.simulated import simulated
from leaseguard_local.simulators.runpod import WRITE_KEY
from leaseguard_local.simulators.server import Fault, Response
from leaseguard_local.stack import local_stack
from tests.agent.helpers import until

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"


class Owner:
    def __init__(self, stack, providers):
        self.stack, self.providers = stack, providers
        providers.runpod.quotas = None  # These tests run passes far more often than once a minute.
        providers.grant(stack.akash_address)
        stack.push(build_config(providers.settings()), providers.secrets())
        self.guard = Client(stack.api, stack.issue_token())
        self.environment = {
            "PATH": os.environ["PATH"],
            "LEASEGUARD_URL": stack.api,
            "LEASEGUARD_TOKEN": self.guard.create_token("example", "jobs").token,
            "RUNPOD_ENDPOINT": providers.runpod.endpoint,
            "RUNPOD_KEY": WRITE_KEY,
            "RENDER_IMAGE": "render:1",
        }

    @contextmanager
    def running(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=self.environment, text=True, **pipes) as process:
            # This ends a read that would never return.
            watchdog = threading.Timer(180, process.kill)
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
                process.kill()

    def run(self, *command):
        with self.running(*command) as process:
            return process.communicate(timeout=120)[0], process.returncode

    def job_when(self, job, state):
        def read():
            self.stack.invoke("ReconcileLeases")
            return self.guard.job(job).state == state

        until(read)


@pytest.fixture
def home():
    """Overrides the usual fixture, because these tests need real time to pass."""


@pytest.fixture(scope="module")
def owner():
    with simulated() as providers, local_stack() as stack:
        yield Owner(stack, providers)


@pytest.mark.parametrize(
    ("program", "example", "usage", "code"),
    [
        (sys.executable, "python/render_farm.py", "render_farm.py JOB", 1),
        (sys.executable, "python/guard_a_pod.py", "guard_a_pod.py JOB", 1),
    ],
    ids=["farm", "ten lines"],
)
def test_with_no_arguments_an_example_says_how_to_run_it(owner, program, example, usage, code):
    jobs = owner.guard.jobs()
    ran = subprocess.run(
        [program, EXAMPLES / example], env=owner.environment, capture_output=True, text=True
    )
    assert (ran.returncode, usage in ran.stderr) == (code, True)
    assert len(owner.guard.jobs()) == len(jobs)


def test_ten_lines_guard_a_pod(owner):
    with owner.running(sys.executable, "-u", EXAMPLES / "python/guard_a_pod.py", "one") as process:
        pod = process.stdout.readline().split()[0]
        owner.job_when("one", "running")
        said = process.communicate("\n", timeout=120)[0]
    assert (process.returncode, said[:9]) == (0, "It cost $")
    assert owner.providers.runpod.status(pod) is None


def test_the_render_farm_retries_a_lost_pod_within_the_tenants_cap(owner, tmp_path):
    runpod, farm = owner.providers.runpod, (sys.executable, EXAMPLES / "python/render_farm.py")
    # Caps are monthly, so the month must not end during the test.
    until(lambda: next_month(utcnow()) - utcnow() > 2 * MINUTE, patience=130)
    owner.guard.set_tenant("acme", monthly_cap_usd="0.001")
    said, code = owner.run(*farm, "shot-1", "acme", "30", tmp_path)
    assert (code, "acme" in said, runpod.pod_ids()) == (1, True, [])

    owner.guard.set_tenant("acme", monthly_cap_usd=100)
    assert "render_farm.py JOB" in owner.run(*farm, "shot-0", "acme", "many", tmp_path)[0]
    runpod.faults.append(Fault("POST .*/pods", Response(500), times=1))
    said, code = owner.run(*farm, "shot-0", "acme", "30", tmp_path)
    assert (code, "RunPod failed" in said, "Traceback" in said) == (1, True, False)

    with owner.running(*farm, "shot-1", "acme", "30", tmp_path) as process:
        (first,) = until(runpod.pod_ids)
        owner.job_when("shot-1", "running")
        runpod.terminate_pod(first)
        owner.stack.invoke("ReconcileLeases")
        until(runpod.pod_ids)
        owner.job_when("shot-1", "running")
        for frame in range(30):
            (tmp_path / f"{frame}.png").touch()
        said = process.communicate(timeout=120)[0]
    assert (process.returncode, "is finished after 2 attempts" in said) == (0, True)
    assert runpod.pod_ids() == []
    assert owner.guard.tenant("acme").spent_usd == owner.guard.job("shot-1").spent_usd > 0

    said, code = owner.run(*farm, "shot-2", "acme", "30", tmp_path)
    assert (code, "has frames already" in said) == (1, True)
