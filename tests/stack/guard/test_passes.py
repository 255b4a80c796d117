"""What holds for every pass: quiet minutes are cheap, and overlaps and damage do no harm."""

import json

import pytest

from leaseguard.model.finding import Digest
from leaseguard.runtime.guard import Guard
from leaseguard.services import aws
from leaseguard.store import layout
from leaseguard_local.packaging import APPLICATION
from leaseguard_local.simulators.server import Fault
from tests.harness.world import HOUR, MINUTE, Crash


def written(world):
    """Returns the kinds of item that handlers have written."""
    kinds = set()
    for _, operation, call in world.deployment.calls:
        actions = [{"Put": call}] if operation == "PutItem" else call.get("TransactItems", [])
        for action in actions:
            item = action.get("Put", {}).get("Item") or action.get("Delete", {}).get("Key")
            kinds.add(item["pk"]["S"].split("#")[0] if item else None)
    return kinds - {None}


def test_a_quiet_pass_writes_no_rental_job_or_finding_and_makes_no_call_for_each(world):
    dseqs = [world.akash.deploy(deposit=30_000_000, price="4.826603") for _ in range(15)]
    world.akash.deploy(deposit=3_000_000)  # This lease is an orphan with a low escrow.
    world.service(rentals=dseqs)
    world.batch(cap="5000")
    for _ in range(15):
        world.pod(cost="1", disk=20)
    world.skip(HOUR)
    world.run(6 * MINUTE + 10)  # By then each pod has been seen to be up.
    assert len(world.findings()) == 2

    world.akash.withdraw(dseqs[0])
    for log in (world.deployment.calls, world.runpod.requests, world.akash.requests):
        log.clear()
    world.run(MINUTE)
    assert written(world) == {"reading"}
    assert len(world.runpod.requests) == 5 + 2  # A tenth of the pods are sampled.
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


@pytest.mark.parametrize("doomed", ["agents", "render"])
def test_an_account_that_kills_its_invocation_takes_no_other_down(world, monkeypatch, doomed):
    def known(guard, account):
        if account == doomed:
            raise Crash  # Lambda ends a function that runs out of memory in this way.
        return load(guard, account)

    load, world.tolerate_failures = Guard.known, True
    world.akash.deploy()
    world.runpod.create_pod()
    monkeypatch.setattr(Guard, "known", known)
    world.passes()
    readable = {each["name"]: each["readable"] for each in world.status()["accounts"]}
    assert readable == {"agents": True, "render": True} | {doomed: False}


@pytest.mark.parametrize("leases", [1, 20])  # Twenty need more gas than the guard has.
def test_a_quiet_minute_lists_each_account_once(world, leases):
    world.configure(agents={"top_up": {}})
    world.akash.set_wallet(10**13)
    world.akash.set_wallet(250_000, "uakt", owner=world.address)
    world.inventory("agents", [world.akash.deploy(deposit=10**9) for _ in range(leases)])
    world.batch(cap="5000")
    world.pod(cost="1")
    world.disabled.add("WatchSpend")
    world.run(2 * MINUTE)

    for log in (world.deployment.calls, world.runpod.requests, world.akash.requests):
        log.clear()
    world.run(MINUTE)
    paths = [each.path for each in (*world.runpod.requests, *world.akash.requests)]
    assert [sum(path.endswith(end) for path in paths) for end in ("/pods", "deployments/list")] == [
        1,
        1,
    ]
    assert bool(world.findings("low_gas")) == (leases > 1)
    by_poll = [asked for function, _, asked in world.deployment.calls if function == "PollEscrow"]
    assert not any("IndexName" in asked for asked in by_poll)
    assert all(each["balance_usd"] for each in world.status()["accounts"])


@pytest.mark.parametrize("is_known", [True, False])
def test_with_the_reconciler_off_a_low_escrow_is_still_topped_up(world, is_known):
    world.configure(agents={"top_up": {"below": "20m", "to": "2h"}, "low_runway": "5m"})
    world.run(2 * MINUTE)
    dseq = world.akash.deploy(deposit=500_000, price="2000")  # That lasts 25 minutes.
    world.inventory("agents", [dseq])
    world.run(MINUTE * is_known)
    world.disabled.add("ReconcileLeases")
    world.run(8 * MINUTE)
    assert world.akash.remaining(dseq) > 2_000_000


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


def test_a_damaged_digest_blocks_no_alert(world):
    world.batch()
    key = layout.key(Digest, ("render", "orphan"))
    table = world.deployment.stack.resources["Table"]
    aws.client("dynamodb").put_item(TableName=table, Item=key | {"data": {"S": "{]"}})
    world.runpod.create_pod(age_seconds=HOUR)
    world.run(20 * MINUTE)
    assert world.emails("orphan")


def test_an_account_whose_invocations_are_dropped_is_paged(world):
    world.passes()
    world.deployment.invoke_later = lambda name, event: None
    world.run(9 * MINUTE)
    (email,) = world.emails("URGENT: unwatched")
    assert "no longer run for render" in email.body


def test_the_end_of_an_outage_is_not_taken_for_that(world):
    world.passes()
    world.skip(HOUR)
    world.invoke("ReconcileLeases", {"for_account": "agents"})
    world.invoke("TickBudgets")
    world.run(4 * MINUTE)
    assert world.emails("unwatched") == []
