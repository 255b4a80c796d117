"""An upgrade as users do it, from the last release with running jobs to this tree."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from leaseguard.services import aws
from leaseguard_local import packaging
from leaseguard_local.containers import container, on_runpod
from leaseguard_local.simulated import simulated
from leaseguard_local.simulators.server import Fault, Response
from leaseguard_local.stack import LocalStack, local_aws
from tests.agent.helpers import until
from tests.cli.driver import as_toml
from tests.e2e.live import Live
from tests.e2e.test_agent import LAUNCH

RELEASE = "312de01"
SAVED = ("running", "pausing", "paused", "resuming")


@pytest.fixture
def release(tmp_path):
    archive = subprocess.run(
        ["git", "archive", RELEASE], cwd=Path(__file__).parent.parent.parent, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "release", filter="data")
    return tmp_path / "release"


def code_of(release):
    return {"PYTHONPATH": f"{release}/layers/core:{release}/tools"}


def set_up_with_its_own_command(release, providers):
    """Sets the stack up with the release's own command, and returns the token."""

    def leaseguard(*arguments):
        command = [sys.executable, "-c", "from leaseguard_cli.main import app; app()", *arguments]
        environment = os.environ | code_of(release) | providers.secrets()
        return subprocess.check_output(command, cwd=release, env=environment)

    (release / "leaseguard.toml").write_text(as_toml(providers.settings()))
    leaseguard("config", "push", "--yes")
    return json.loads(leaseguard("tokens", "create", "me", "--scope", "admin", "--json"))["token"]


class Pods:
    """Each job's pod, with an agent in it and a file of its own."""

    def __init__(self, live, release, folder, exits):
        self.live, self._release, self._folder, self._exits = live, release, folder, exits
        self.agents = {}

    def file(self, job):
        return self._folder / job / "data" / "state"

    def of(self, job):
        runpod = self.live.runpod
        return [pod for pod in runpod.pod_ids() if runpod.env_of(pod).get("LEASEGUARD_JOB") == job]

    def start(self, job):
        self.file(job).parent.mkdir(parents=True)
        self.file(job).write_text(f"the work of {job}")
        saved = {"paths": [str(self.file(job).parent)]}
        self.live.runpod.create_pod(env=self.live.register(job, snapshot=saved, launch=LAUNCH))

    def boot(self, job, *, is_old):
        (pod,) = until(lambda: self.of(job))
        env = on_runpod(self.live.runpod, pod) | (code_of(self._release) if is_old else {})
        self.agents[job] = self._exits.enter_context(container(env, self._folder / job))

    def wipe(self, job):
        self.live.job_when(job, "paused")
        assert not self.of(job)
        os.killpg(self.agents[job].pid, signal.SIGKILL)
        shutil.rmtree(self._folder / job)


def formats(stack):
    items = aws.client("dynamodb").scan(TableName=stack.resources["Table"])["Items"]
    return {item["format"]["N"] for item in items}


def has_paused(live, job):
    """Asks again if the release's own pause has failed, as it may on a busy machine."""
    if (state := live.job(job)["state"]) == "running":
        live.call("POST", f"/jobs/{job}/pause")
    return state == "paused"


def leave_work_under_way(live, pods):
    for job in SAVED:
        pods.start(job)
    live.reconcile()
    for job in SAVED:
        pods.boot(job, is_old=True)
    for job in ("paused", "resuming"):
        live.call("POST", f"/jobs/{job}/pause")
    for job in ("paused", "resuming"):
        until(partial(has_paused, live, job), patience=400)
        pods.wipe(job)
    live.call("POST", "/jobs/resuming/resume")
    until(lambda: pods.of("resuming"))

    pods.agents["pausing"].send_signal(signal.SIGSTOP)
    live.call("POST", "/jobs/pausing/pause")

    past_its_cap = live.runaway(live.register("closing"), 2 * 3600)
    live.runpod.faults.append(Fault(f"DELETE /v2/pods/{past_its_cap}", Response(500)))
    live.reconcile()
    for job in ("running", "pausing", "paused", "resuming", "closing"):
        live.job_when(job, job)


def test_jobs_in_each_state_finish_rightly_and_old_snapshots_restore(release, tmp_path):
    with simulated() as providers, local_aws() as (endpoint, log), ExitStack() as exits:
        stack = LocalStack(endpoint, log, packaging.load_template(release), False, release)
        live = Live(stack, providers, set_up_with_its_own_command(release, providers))
        pods = Pods(live, release, tmp_path, exits)
        dseq = live.akash.deploy(deposit=10**8)
        live.call("PUT", "/jobs/lease", {"account": "agents", "kind": "service", "rentals": [dseq]})
        leave_work_under_way(live, pods)
        assert formats(stack) == {"1"}

        stack.deploy(packaging.load_template())
        stack.run_passes()
        assert formats(stack) == {"1", "2"}

        live.runpod.faults.clear()
        pods.agents["pausing"].send_signal(signal.SIGCONT)
        pods.boot("resuming", is_old=True)
        live.call("POST", "/jobs/running/pause")
        live.call("POST", "/jobs/lease/finish", {"discard": True})
        live.job_when("closing", "budget_exceeded")
        assert (pods.of("closing"), until(lambda: live.akash.closed_by(dseq))) == (
            [],
            stack.akash_address,
        )

        for job in ("running", "pausing"):
            pods.wipe(job)
        for job, is_old in (("running", True), ("pausing", False), ("paused", False)):
            live.call("POST", f"/jobs/{job}/resume")
            pods.boot(job, is_old=is_old)
        for job in SAVED:
            live.job_when(job, "running")
            assert (pods.file(job).read_text(), len(pods.of(job))) == (f"the work of {job}", 1)
