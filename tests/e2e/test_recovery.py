"""The manual's procedures for a lost stack, with real Lambdas and the real agent."""

import shlex
import shutil

import pytest

from leaseguard.services import aws
from leaseguard_local import packaging
from leaseguard_local.containers import container, on_runpod
from leaseguard_local.stack import NAME
from tests.agent.helpers import until
from tests.cli.driver import run
from tests.e2e.test_agent import LAUNCH


def lose_the_stack():
    cloudformation = aws.client("cloudformation")
    cloudformation.delete_stack(StackName=NAME)
    until(lambda: not cloudformation.describe_stacks()["Stacks"])


def with_new_names(template):
    """Renames each resource as AWS would, because MiniStack would reuse the old name."""
    template["Resources"]["Table"]["Properties"]["TableName"] = f"{NAME}-Table-NEW"
    template["Resources"]["Bucket"]["Properties"]["BucketName"] = f"{NAME}-bucket-new"
    return template


def deploy_as_told(live, flags=""):
    words = shlex.split(run(f"stack reuse {flags}").out)
    overrides = words[words.index("--parameter-overrides") + 1 :]
    live.stack.deploy(packaging.load_template(), **dict(each.split("=", 1) for each in overrides))


@pytest.mark.parametrize("mishap", ["deleted", "deployed anew", "table deleted too"])
def test_a_lost_stack_goes_on_with_its_jobs_snapshots_grants_and_agents(live, tmp_path, mishap):
    data = {name: tmp_path / name / "data" for name in ("paused", "running")}
    pods = {}
    for name, folder in data.items():
        folder.mkdir(parents=True)
        (folder / "state").write_text(f"the work of {name}")
        env = live.register(name, snapshot={"paths": [str(folder)]}, launch=LAUNCH)
        pods[name] = live.runpod.create_pod(env=env)
    dseq = live.akash.deploy(deposit=10**8)
    live.call("PUT", "/jobs/lease", {"account": "agents", "kind": "service", "rentals": [dseq]})
    live.reconcile()
    with container(on_runpod(live.runpod, pods["paused"]), tmp_path / "paused"):
        live.call("POST", "/jobs/paused/pause")
        live.job_when("paused", "paused")
    shutil.rmtree(tmp_path / "paused")
    address, table, flags = live.stack.akash_address, live.stack.resources["Table"], ""

    with container(on_runpod(live.runpod, pods["running"]), tmp_path / "running"):
        lose_the_stack()
        if mishap == "deployed anew":
            live.stack.deploy(with_new_names(packaging.load_template()))
        elif mishap == "table deleted too":
            dynamodb, flags = aws.client("dynamodb"), "--table restored"
            backup = dynamodb.create_backup(TableName=table, BackupName="last")["BackupDetails"]
            dynamodb.delete_table(TableName=table)
            assert "name it with --table" in run("stack reuse", 5).said
            dynamodb.restore_table_from_backup(
                TargetTableName="restored", BackupArn=backup["BackupArn"]
            )
        deploy_as_told(live, flags)

        assert "already goes on" in run("stack reuse", 4).said
        live.stack.run_passes()
        live.call("POST", "/jobs/running/pause")
        assert live.job_when("running", "paused")["snapshot"]

    live.call("POST", "/jobs/paused/resume")
    (pod,) = until(live.runpod.pod_ids)
    with container(on_runpod(live.runpod, pod), tmp_path / "paused"):
        live.job_when("paused", "running")
    assert (data["paused"] / "state").read_text() == "the work of paused"

    live.call("POST", "/jobs/lease/finish", {"discard": True})
    assert until(lambda: live.akash.closed_by(dseq)) == address
    assert live.event("job.finished")  # No pass has run since, so the table's stream works.
