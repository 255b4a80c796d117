"""What only the deployed template can show: its roles, schedules, alarms and clean-up."""

import io
import json
import os
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest
from botocore.exceptions import ClientError
from rich.console import Console

from leaseguard.model.errors import GuardError
from leaseguard.services import aws
from leaseguard_local import packaging
from leaseguard_local.demo.show import run_demo
from leaseguard_local.demo.stage import expect
from tests.agent.helpers import until
from tests.e2e.live import SECONDS_TO_CAP, live_stack

LEASEGUARD = [sys.executable, "-m", "leaseguard_cli"]


def test_a_handler_that_lacks_a_permission_fails():
    template = packaging.load_template()
    template["Resources"]["ReconcileLeases"]["Properties"]["Policies"].remove(
        {"Ref": "ReadProviders"}
    )
    with live_stack(template=template) as live, pytest.raises(GuardError, match="AccessDenied"):
        live.reconcile()


def test_only_the_roles_that_close_launch_or_try_keys_can_read_a_write_key(shared):
    def may_read(role):
        arn = aws.client("iam").get_role(RoleName=shared.stack.resources[role])["Role"]["Arn"]
        keys = aws.client("sts").assume_role(RoleArn=arn, RoleSessionName="test")["Credentials"]
        ssm = aws.session().create_client(
            "ssm",
            aws_access_key_id=keys["AccessKeyId"],
            aws_secret_access_key=keys["SecretAccessKey"],
            aws_session_token=keys["SessionToken"],
        )
        try:
            return bool(
                ssm.get_parameter(Name="/leaseguard/leaseguard/write/accounts.render.write_key")
            )
        except ClientError:
            return False

    roles = [name for name in shared.stack.resources if name.endswith("Role")]
    assert sorted(filter(may_read, roles)) == ["PauseRole", "ResumeRole", "TryKeysRole"]


def test_a_new_event_reaches_people_with_no_schedule(shared):
    shared.runpod.create_pod(cost="0.9", age_seconds=30 * 3600)
    shared.reconcile()
    assert "has cost over $25.00" in shared.email_about("long running").body
    assert b"long running" in until(lambda: shared.slack.received)[0].body


def test_the_schedules_alone_stop_a_runaway():
    with live_stack(schedules=True) as live:
        pod = live.runaway(live.register("render"), SECONDS_TO_CAP - 95)
        until(lambda: live.runpod.status(pod) is None, patience=150)
        assert 49.7 < live.runpod.cost_of(pod) <= 50


def test_looks_go_on_between_passes(live):
    live.configure(agents={"look_every": "10s"})
    dseq = live.akash.deploy(deposit=10**8)
    live.call("PUT", "/jobs/agent", {"account": "agents", "kind": "service", "rentals": [dseq]})
    live.reconcile()
    live.akash.provider_close(dseq)
    until(lambda: live.job("agent")["state"] == "lost", patience=40)


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_local_says_when_it_is_ready_and_leaves_no_process_behind(ending):
    command = [*LEASEGUARD, "local", "--json", "--every", "1h"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            ready = json.loads(process.stdout.readline())
            headers = {"authorization": f"Bearer {ready['token']}"}
            status = httpx.get(f"{ready['api']}/v1/status", headers=headers, timeout=60).json()
        finally:
            os.kill(process.pid, ending)
    assert [account["readable"] for account in status["accounts"]] == [True] * 3
    assert process.returncode == (0 if ending == signal.SIGTERM else -ending)
    until(lambda: not is_listening(ready["aws_endpoint"]), patience=10)


def test_the_demo_fails_on_a_wrong_outcome():
    def wrong(_stage):
        """Stands in for a demo incident that has the wrong outcome."""
        expect(False, "the pod still runs")

    out = Console(file=io.StringIO())
    assert not run_demo(out, [wrong], finale=wrong)
    assert "the pod still runs" in out.file.getvalue()
