"""Snapshots and deadlines that go wrong, and a pod that poses as another, with the real agent."""

import json
import os
import signal
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from decimal import Decimal

import pytest

from leaseguard.jobs.storage import change_job
from leaseguard.model.job import Job
from leaseguard.services import aws
from leaseguard_local.containers import container, crash_loop, on_akash, on_runpod
from leaseguard_local.simulators.runpod import WRITE_KEY
from leaseguard_local.simulators.server import Fault, Response
from tests.agent.helpers import until, write
from tests.e2e.live import SECONDS_TO_CAP, WORKLOAD, starts
from tests.e2e.network import Line, https_url

OUT_OF_MEMORY = "echo >> starts; sleep 1; kill -KILL $$"


@pytest.fixture
def line(live):
    with Line(live.stack.api) as line:
        yield line
        line.let_go()


def service(live, job, data, deposit=50_000_000, age_blocks=600, **fields):
    """Returns a lease at $0.60 an hour, and its agent's environment."""
    dseq = live.akash.deploy(deposit=deposit, age_blocks=age_blocks)
    fields = {"cap_usd": None, "rentals": [dseq], "snapshot": {"paths": [str(data)]}} | fields
    env = live.register(job, account="agents", kind="service", **fields)
    live.reconcile()
    return dseq, on_akash(env, dseq)


def snapshots(live, job):
    return [each["id"] for each in live.call("GET", f"/jobs/{job}/snapshots")["snapshots"]]


def findings(live, kind):
    live.stack.invoke("TickBudgets")
    return [each for each in live.call("GET", "/status")["findings"] if each["kind"] == kind]


def test_with_no_ca_certificates_the_guard_ends_a_crash_looping_pod(live, tmp_path):
    pod_env, disk = live.register("render"), tmp_path / "disk"
    live.reconcile()  # This warms the function up, so that a busy machine does not use up the lead.
    pod = live.runaway(pod_env, SECONDS_TO_CAP - 55)  # Each boot waits 5 seconds for the guard.
    live.reconcile()
    before = live.job("render")
    with https_url(tmp_path) as url:
        env = on_runpod(live.runpod, pod) | {
            "LEASEGUARD_API": url,
            "LEASEGUARD_RUNPOD_ENDPOINT": url,
            "SSL_CERT_FILE": os.devnull,
            "SSL_CERT_DIR": str(tmp_path / "absent"),
        }
        with crash_loop(env, disk, OUT_OF_MEMORY):
            until(lambda: starts(disk) >= 2)
            live.reconcile()
            after = live.job("render")
            ended = live.job_when("render", "budget_exceeded")

    log = (disk / "log").read_text()
    assert log.count("the image has no CA certificates") >= starts(disk)
    assert "no answer from the guard: [SSL: CERTIFICATE_VERIFY_FAILED]" in log
    assert after["stops_at"] == before["stops_at"]
    assert Decimal(after["spent_usd"]) > Decimal(before["spent_usd"])
    assert (ended["agent_heard_at"], live.runpod.ended_by(pod)) == (None, WRITE_KEY)
    assert 49.7 < live.runpod.cost_of(pod) <= 50


def test_a_silent_agent_is_a_finding_and_closes_nothing(live, tmp_path):
    dseq, env = service(live, "app", tmp_path / "data", age_blocks=7 * 600)

    def six_hours_later():
        """Backdates the agent's last report, so that the test need not wait."""

        def date_back(job, _clock, now):
            return job.replace(
                agents={dseq: job.agents[dseq].replace(heard_at=now - timedelta(hours=6))}
            )

        change_job(live.stack.guard, "app", date_back)
        return findings(live, "silent_agent")

    with container(env, tmp_path) as agent:
        until(lambda: live.job("app")["agent_heard_at"])
        assert not findings(live, "silent_agent")
        agent.send_signal(signal.SIGSTOP)
        until(six_hours_later)  # This repeats in case a report was still in flight.
        assert "no sign of life" in live.email_about("silent agent").body
        assert (live.job("app")["state"], live.akash.is_billing(dseq)) == ("running", True)

        agent.send_signal(signal.SIGCONT)
        until(lambda: not findings(live, "silent_agent"))


def test_neither_a_hung_snapshot_nor_an_older_success_closes_anything(live, line, tmp_path):
    data = write(tmp_path / "data", {"state": os.urandom(100_000)})
    dseq, env = service(live, "app", data)
    with container(env | {"LEASEGUARD_API": line.url}, tmp_path, WORKLOAD):
        until(lambda: starts(tmp_path) == 1)
        live.call("POST", "/jobs/app/snapshot")
        until(lambda: starts(tmp_path) == 2)
        (older,), success = snapshots(live, "app"), line.report_of(state="uploaded")
        assert json.loads(success.body)["phase"] == "held"

        write(data, {"newer": os.urandom(100_000)})
        line.is_stuck = True
        line.requests.clear()
        live.call("POST", "/jobs/app/pause")
        until(lambda: line.report_of(state="uploading"))
        orders = json.loads(line.answer(success).body)  # The network delivers it again, late.
        assert orders["snapshot"]["id"] != older

        line.let_go()  # Each further try of the pack fails, until the agent gives up.
        job = live.job_when("app", "running")
        until(lambda: starts(tmp_path) == 3)
    assert "failed" in job["snapshot_error"]
    assert (live.akash.is_billing(dseq), snapshots(live, "app")) == (True, [older])
    live.stack.invoke("TickBudgets")
    alert = live.email_about("snapshot failed")
    assert ("URGENT" in alert.subject, "It costs $0.60 an hour" in alert.body) == (True, True)


def test_a_pause_that_is_aborted_twice_is_carried_on(live, line, tmp_path):
    def abort():
        steps, arn = aws.client("stepfunctions"), live.stack.resources["PauseWorkflow"]
        (running,) = steps.list_executions(stateMachineArn=arn, statusFilter="RUNNING")[
            "executions"
        ]
        steps.stop_execution(executionArn=running["executionArn"])

    data = write(tmp_path / "data", {"state": b"hours of work"})
    pod = live.runpod.create_pod(env=live.register("render", snapshot={"paths": [str(data)]}))
    live.reconcile()
    line.is_stuck = True
    live.runpod.faults.append(Fault("DELETE", Response(503)))
    env = on_runpod(live.runpod, pod) | {"LEASEGUARD_API": line.url}
    with container(env, tmp_path, WORKLOAD):
        until(lambda: starts(tmp_path))
        live.call("POST", "/jobs/render/pause")
        until(lambda: line.report_of(state="uploading"))
        abort()
        line.is_stuck = False
        line.let_go()
        until(lambda: line.report_of(state="uploaded"))
        assert snapshots(live, "render") == []  # No workflow is left to verify it.

        live.stack.invoke("TickBudgets")
        until(lambda: any(request.method == "DELETE" for request in live.runpod.requests))
        abort()
        live.runpod.faults.clear()
        live.stack.invoke("TickBudgets")
        live.job_when("render", "paused")
        line.requests.clear()
        until(lambda: len(line.requests) >= 2)  # The agent has then had orders since the close.
    assert (live.runpod.status(pod), len(snapshots(live, "render"))) == (None, 1)
    assert starts(tmp_path) == 1  # The workload was frozen throughout.


def test_at_a_soft_cap_a_failing_snapshot_stays_funded_and_pages(live, tmp_path):
    live.configure(agents={"top_up": {"daily_limit_usd": 10}})
    # A service's cap is monthly. This one is reached even in a month's first minute.
    terms = {"cap_usd": "0.001", "discard": True}
    dseq, env = service(live, "app", tmp_path / "missing", deposit=650_000, **terms)
    with container(env, tmp_path, WORKLOAD):
        until(lambda: live.job("app")["snapshot_error"] and starts(tmp_path))
        live.stack.invoke("TickBudgets")
        assert "URGENT" in live.email_about("snapshot failed").subject
        live.stack.invoke("PollEscrow")
        assert until(lambda: live.akash.deposits(dseq)) == [10_000_000]
    assert live.akash.is_billing(dseq)


def test_a_hard_cap_wins_over_a_failing_snapshot(live, tmp_path):
    frames = tmp_path / "frames"
    frames.mkdir()  # The render hangs before its first frame.
    env = live.register("render", snapshot={"paths": [str(frames)]})
    live.reconcile()  # This warms the function up, so that a busy machine does not use up the lead.
    pod = live.runaway(env, SECONDS_TO_CAP - 40)
    with container(on_runpod(live.runpod, pod), tmp_path, WORKLOAD):
        until(lambda: starts(tmp_path))
        live.reconcile()
        job = live.job_when("render", "budget_exceeded")
    assert (job["snapshot"], live.runpod.ended_by(pod)) == (None, WRITE_KEY)
    assert 49.7 < live.runpod.cost_of(pod) <= 50
    assert "is empty" in live.event("job.snapshot_failed")["message"]
    assert (
        f"what it wrote to {frames} was not saved" in live.event("job.budget_exceeded")["message"]
    )


def test_an_agent_that_poses_as_another_jobs_rental_gets_nothing_of_that_job(live, tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    data = write(tmp_path / "data", {"state": b"their secret"})
    victim, their_env = service(live, "victim", data)
    own, our_env = service(live, "intruder", data)
    with container(their_env, theirs):
        live.call("POST", "/jobs/victim/snapshot")
        saved = until(lambda: snapshots(live, "victim"))
    (data / "state").unlink()
    live.call("POST", "/jobs/victim/pause")
    table = live.stack.guard.table
    until(lambda: (attempt := table.get(Job, "victim").pending_snapshot) and attempt.begun)

    posing = our_env | {"AKASH_DEPLOYMENT_SEQUENCE": victim, "LEASEGUARD_JOB": "victim"}
    with container(posing, ours, WORKLOAD):
        until(lambda: starts(ours) and live.job("intruder")["agent_heard_at"])
        live.reconcile()
    assert list(data.iterdir()) == []  # The agent was given no restore.
    job = live.job("victim")
    assert (job["state"], job["snapshot_error"], job["rentals"]) == ("pausing", None, [victim])
    assert (snapshots(live, "victim"), live.job("intruder")["rentals"]) == (saved, [own])
    token = {"authorization": f"Bearer {our_env['LEASEGUARD_POD_TOKEN']}"}
    for request in ("GET /jobs/victim", "GET /jobs/victim/snapshots", "POST /jobs/victim/finish"):
        assert live.api.request(*request.split(), headers=token).status_code == 403


def test_two_services_are_paused_and_each_gets_its_own_files_back(live, tmp_path):
    data = "/proc/self/cwd/data"  # This one path resolves to a separate disk for each member.
    files = {"web": b"uploads", "db": b"rows"}

    @contextmanager
    def services(env, root):
        with ExitStack() as running:
            for name in files:
                running.enter_context(
                    container(env | {"LEASEGUARD_MEMBER": name}, root / name, WORKLOAD)
                )
            until(lambda: all(starts(root / name) for name in files))
            yield

    for name, content in files.items():
        write(tmp_path / "old" / name / "data", {name: content})
    old, env = service(live, "app", data)
    with services(env, tmp_path / "old"):
        until(lambda: len(live.job("app")["members"]) == 2)
        live.call("POST", "/jobs/app/pause")
        live.job_when("app", "paused")
    assert not live.akash.is_billing(old)

    new, env = live.akash.deploy(deposit=10**8), live.call("POST", "/jobs/app/attempts")["pod_env"]
    live.call("PATCH", "/jobs/app", {"rentals": [new]})
    with services(on_akash(env, new), tmp_path / "new"):
        for name, content in files.items():
            found = (tmp_path / "new" / name / "data").iterdir()
            assert {file.name: file.read_bytes() for file in found} == {name: content}
