"""What is refused when a stack outgrows its memory, and what goes on working."""

from datetime import UTC, datetime

import pytest

from leaseguard.alerts.rules import health
from leaseguard.model import capacity
from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent
from tests.harness.world import MINUTE

gateway = pytest.fixture(logged_in)


def test_an_account_past_the_limit_on_rentals_is_unreadable_and_says_why(world, monkeypatch):
    monkeypatch.setattr(capacity, "_FIT_THE_LEAST", 2)
    for _ in range(3):
        world.akash.deploy()
        world.runpod.create_pod()
    world.passes()
    assert [account["readable"] for account in world.status()["accounts"]] == [False, False]
    said = "over 2 open rentals"
    assert {said in each["message"] for each in world.findings("unreadable")} == {True}
    world.passes()
    assert "PassMemory=512" in world.findings("low_memory")[0]["action"]
    answer = world.api.put("/v1/jobs/new", json={"account": "render", "kind": "service"})
    assert (answer.status_code, "a higher PassMemory" in answer.text) == (409, True)


def test_an_account_takes_no_more_jobs_than_a_pass_can_load(world, monkeypatch):
    monkeypatch.setattr(capacity, "_FIT_THE_LEAST", 2)
    for name in ("a", "b"):
        world.batch(name)
    world.passes()
    answer = world.api.put("/v1/jobs/c", json={"account": "render", "kind": "service"})
    assert (answer.status_code, "2 unfinished jobs" in answer.text) == (409, True)
    assert (world.batch("a")["id"], world.service("d")["id"]) == ("a", "d")


@pytest.mark.parametrize("path", ["/status", "/report"])
def test_an_answer_over_more_rentals_than_it_can_load_is_refused(world, monkeypatch, path):
    monkeypatch.setattr(capacity, "MOST_IN_A_VIEW", 1)
    world.akash.deploy()
    world.runpod.create_pod()
    world.passes()
    answer = world.api.get(f"/v1{path}")
    assert (answer.status_code, "has 2 rentals" in answer.text) == (409, True)
    assert world.api.get("/v1/findings").is_success


def test_a_known_lease_keeps_its_cap_in_an_account_that_is_too_large(world, monkeypatch):
    monkeypatch.setattr(capacity, "_FIT_THE_LEAST", 2)
    lease = world.akash.deploy(deposit=50_000_000, price="2000")
    world.batch(cap="0.3", account="agents", rentals=[lease])
    world.passes()
    for _ in range(2):
        world.akash.deploy()
    world.run(16 * MINUTE)
    assert (world.akash.is_billing(lease), world.emails("uncertain")) == (False, [])


@pytest.mark.parametrize("without", [set(), {"ReconcileLeases"}], ids=["all", "no reconciler"])
def test_a_known_lease_is_topped_up_in_an_account_that_is_too_large(world, monkeypatch, without):
    monkeypatch.setattr(capacity, "_FIT_THE_LEAST", 2)
    lease = world.akash.deploy(deposit=600_000)
    world.service(rentals=[lease])
    world.passes()
    for _ in range(2):
        world.akash.deploy()
    world.disabled |= without
    world.configure(agents={"top_up": {"to": "48h"}})
    world.run(5 * MINUTE)
    assert len(world.akash.deposits(lease)) == 1


def test_a_known_pod_is_saved_as_the_credit_of_too_large_an_account_runs_out(world, monkeypatch):
    monkeypatch.setattr(capacity, "_FIT_THE_LEAST", 2)
    pod = world.runpod.create_pod(cost="10")
    job = world.service("app", "render", rentals=[pod], snapshot={"paths": ["/data"]})
    Agent(world, job["pod_env"], pod)
    world.passes()
    for _ in range(2):
        world.runpod.create_pod(cost="10")
    world.run(MINUTE)
    world.runpod.set_balance(10)
    world.run(2 * MINUTE)
    assert world.job("app")["snapshot"]
    assert {finding["kind"] for finding in world.findings()} >= {"low_runway", "unreadable"}
    assert not world.findings("unexplained_spend")


def test_commands_about_one_job_work_when_the_whole_status_is_refused(world, gateway, monkeypatch):
    monkeypatch.setattr(capacity, "MOST_IN_A_VIEW", 1)
    world.akash.deploy()
    pod = world.runpod.create_pod()
    world.batch()
    world.passes()
    for command in ("findings", f"bind render-1 --rental {pod}", "finish render-1 --yes"):
        run(command)
    assert not world.runpod.is_billing(pod)


@pytest.mark.parametrize(
    ("rentals", "memory", "advice"),
    [
        ([5_500], (256, 512), "PassMemory=512"),
        ([17_500], (512, 1024), "over more accounts"),
        ([20_000], (768, 1024), "over more accounts"),
        ([13_000] * 3, (512, 1024), "another stack"),
    ],
)
def test_near_a_ceiling_the_advice_is_to_spread_the_rentals(rentals, memory, advice):
    action = health.low_memory(rentals, *memory, datetime.now(UTC)).action
    assert (advice in action, "Memory=" in action) == (True, "Memory=" in advice)
