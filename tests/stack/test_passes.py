"""What holds for every pass: quiet minutes are cheap, and overlaps and damage do no harm."""

import json

import pytest

from leaseguard.services import aws
from leaseguard_local.packaging import APPLICATION
from leaseguard_local.simulators.server import Fault
from tests.harness.world import HOUR, MINUTE, Crash


def written(world):
    """The kinds of item that handlers have written."""
    kinds = set()
    for _, operation, call in world.deployment.calls:
        actions = [{"Put": call}] if operation == "PutItem" else call.get("TransactItems", [])
        for action in actions:
            item = action.get("Put", {}).get("Item") or action.get("Delete", {}).get("Key")
            kinds.add(item["pk"]["S"].split("#")[0] if item else None)
    return kinds - {None}


def test_a_quiet_pass_writes_no_rental_job_or_finding_and_makes_no_call_for_each(world):
    dseqs = [world.akash.deploy(deposit=30_000_000, price="4.826603") for _ in range(15)]
    world.akash.deploy(deposit=3_000_000)  # low, and an orphan
    world.service(rentals=dseqs)
    world.batch(cap="5000")
    for _ in range(15):
        world.pod(cost="1", disk=20)
    world.skip(HOUR)
    world.run(MINUTE + 10)
    assert len(world.findings()) == 2

    world.akash.withdraw(dseqs[0])
    for log in (world.deployment.calls, world.runpod.requests, world.akash.requests):
        log.clear()
    world.run(MINUTE)
    assert written(world) == {"reading"}
    assert len(world.runpod.requests) == 8
    assert len(world.akash.requests) <= 22


def test_an_older_read_never_overwrites_a_newer(world):
    world.batch()
    pod = world.pod(volume=10)
    world.passes()
    overtaken = []

    def overtake(function, operation, _):
        if (function, operation) == ("ReconcileLeases", "PutItem") and not overtaken:
            overtaken.append(True)
            world.skip(5)
            world.runpod.start_pod(pod)
            world.invoke("ReconcileLeases")

    del world.settings["accounts"]["agents"]
    world.configure()
    world.runpod.stop_pod(pod)
    world.deployment.before_call = overtake
    world.invoke("ReconcileLeases")
    assert (world.job()["state"], world.events("job.lost")) == ("running", [])


def test_a_job_registered_during_a_read_is_not_lost_to_it(world):
    def launch():
        world.batch(rentals=[world.runpod.create_pod()])

    del world.settings["accounts"]["agents"]
    world.configure()
    world.runpod.faults.append(Fault("/v2/pods$", before=launch, times=1))
    world.invoke("ReconcileLeases")
    world.passes()
    assert (world.job()["state"], world.findings()) == ("running", [])


def test_a_crash_between_arming_and_starting_the_workflow_is_made_good(world):
    def crash_once(_function, operation, _):
        if operation == "StartExecution" and not world.failures:
            raise Crash

    world.tolerate_failures, world.deployment.before_call = True, crash_once
    world.batch()
    pod = world.pod(age_seconds=59 * MINUTE + 10)
    world.run(4 * MINUTE)
    assert len(world.failures) == 1
    assert world.runpod.status(pod) is None
    assert world.runpod.cost_of(pod) <= 50


@pytest.mark.parametrize("damage", [{"data": {"S": "{]"}}, {"format": {"N": "99"}}])
def test_one_damaged_record_hides_no_other_and_makes_no_orphan(world, damage):
    for job in ("broken", "sound"):
        world.batch(job)
    world.pod("broken", cost="1", age_seconds=HOUR)
    sound = world.pod("sound", age_seconds=58 * MINUTE)
    world.passes()
    dynamodb, table = aws.client("dynamodb"), world.deployment.stack.resources["Table"]
    key = {"pk": {"S": "job#broken#"}, "sk": {"S": "#"}}
    dynamodb.put_item(
        TableName=table, Item=dynamodb.get_item(TableName=table, Key=key)["Item"] | damage
    )

    world.run(5 * MINUTE)
    assert world.runpod.status(sound) is None
    (finding,) = world.findings()
    assert (finding["kind"], "broken" in finding["message"]) == ("unreadable", True)


def test_figures_turn_unknown_when_the_passes_stop(world):
    world.batch()
    world.pod()
    world.passes()
    world.skip(6 * MINUTE)
    assert [account["readable"] for account in world.status()["accounts"]] == [False, False]
    assert world.job()["health"] == "unknown"


@pytest.mark.parametrize(
    "path", sorted((APPLICATION / "events").glob("*.json")), ids=lambda p: p.name
)
def test_each_sample_event_replays(world, path):
    world.batch()
    function = path.name.split(".")[0].title().replace("_", "")
    answer = world.invoke(function, json.loads(path.read_text().replace("TOKEN", world.token)))
    assert not world.failures
    assert any(caller == function for caller, *_ in world.deployment.calls)
    assert (answer or {}).get("statusCode", 200) == 200


def test_every_function_has_a_sample_event():
    sampled = {path.name.split(".")[0] for path in (APPLICATION / "events").glob("*.json")}
    assert sampled == {path.parent.name for path in APPLICATION.glob("functions/*/handler.py")}


def test_an_account_past_the_limit_on_rentals_is_unreadable_and_says_why(world, monkeypatch):
    monkeypatch.setattr("leaseguard.providers.remote.MOST_RENTALS", 2)
    for _ in range(3):
        world.akash.deploy()
        world.runpod.create_pod()
    world.passes()
    assert [account["readable"] for account in world.status()["accounts"]] == [False, False]
    assert all("over 2 open rentals" in each["message"] for each in world.findings("unreadable"))


def test_a_job_that_cannot_be_driven_delays_no_other_close(world):
    world.tolerate_failures = True
    world.batch(cap="1")
    world.pod()
    stray = world.runpod.create_pod()
    world.passes()
    world.call("POST", f"/accounts/render/rentals/{stray}/close", {})
    for execution in world.workflows.running():
        execution.status = "ABORTED"

    def fail_for_the_job(_function, operation, parameters):
        if operation == "DescribeExecution" and "render-1" in parameters["executionArn"]:
            raise RuntimeError("throttled")

    world.deployment.before_call = fail_for_the_job
    world.run(MINUTE + 10)
    assert not world.runpod.is_billing(stray)
