"""Nothing is ended for money that was not spent, and a failed read makes no close late."""

from decimal import Decimal

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent
from tests.harness.world import HOUR, IN_MEMORY, MINUTE
from tests.stack.money.test_settlement import await_the_bill, check_range, spent, true_cost


@pytest.fixture(autouse=True)
def no_audit_log(world):
    world.runpod.has_audit_log = False


@pytest.mark.parametrize("first", ["TickBudgets", "ReconcileLeases"])
def test_pods_that_ended_in_an_outage_do_not_end_the_one_that_works(world, first):
    world.batch(cap="20")
    pods = [world.pod(cost="2") for _ in range(10)]
    world.passes()
    world.skip(10 * MINUTE)
    for pod in pods[1:]:
        world.runpod.terminate_pod(pod)
    world.skip(110 * MINUTE)
    world.invoke(first)
    world.run(2 * MINUTE)
    assert world.runpod.is_billing(pods[0])
    assert "It keeps running" in world.emails("URGENT: uncertain spend")[0].body
    refusal = world.api.post("/v1/jobs/render-1/attempts").json()["detail"]
    assert "$36.00 is uncertain" in refusal


def test_a_job_that_is_finished_in_an_outage_counts_the_last_run_of_a_stopped_pod(world):
    world.batch(cap="20")
    pod = world.pod(cost="6", volume=10)
    world.passes()
    world.runpod.stop_pod(pod)
    world.passes()
    world.runpod.faults.append(Fault("", Response(503)))
    world.run(3 * MINUTE)
    world.runpod.start_pod(pod)
    world.run(5 * MINUTE)
    world.runpod.terminate_pod(pod)
    world.call("POST", "/jobs/render-1/finish", {})
    world.runpod.faults.clear()
    world.run(3 * MINUTE)
    await_the_bill(world)
    assert abs(Decimal(world.job()["spent_usd"]) - world.runpod.running_cost_of(pod)) < 0.005


def test_uncertain_money_ends_work_by_5_percent_of_the_cap_and_no_more(world):
    world.batch(cap="20", max_runtime="none")
    gone, works = world.pod(cost="48"), world.pod(cost="6")
    world.passes()
    world.runpod.terminate_pod(gone)
    world.skip(3 * HOUR)
    world.run(15 * MINUTE)
    assert not world.runpod.is_billing(works)
    assert Decimal("18.95") <= true_cost(world) <= 19


def test_an_outage_on_one_job_does_not_end_another_of_its_tenant(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "100"})
    world.batch("a", cap="50", tenant="acme")
    world.batch("b", cap="20", tenant="acme")
    a, b = world.pod("a"), world.pod("b", cost="2")
    world.passes()
    world.runpod.terminate_pod(b)
    world.passes()
    world.runpod.terminate_pod(a)
    world.skip(3 * HOUR)
    again = world.pod("b", cost="2")
    world.invoke("TickBudgets")
    world.run(2 * MINUTE)
    assert world.runpod.is_billing(again)
    body = {"account": "render", "kind": "batch", "cap_usd": "1", "tenant": "acme"}
    assert "uncertain until" in world.api.put("/v1/jobs/c", json=body).json()["detail"]


def test_a_pod_that_was_stopped_for_most_of_an_outage_runs_on_and_is_settled_while_it_runs(world):
    world.batch(cap="50", max_runtime="none")
    pod = world.pod(cost="3", volume=10)
    world.passes()
    world.skip(5 * MINUTE)
    world.runpod.stop_pod(pod)
    world.skip(20 * HOUR)
    world.runpod.start_pod(pod)
    world.run(2 * MINUTE)
    await_the_bill(world)
    assert world.runpod.is_billing(pod)
    assert spent(world) == pytest.approx(true_cost(world), abs=Decimal("0.01"))
    assert world.emails("Resolved: uncertain spend")


@pytest.mark.slow
def test_299_pods_that_end_together_do_not_end_the_last(world):
    world.batch(cap="42")
    pods = [world.pod(cost="0.69", age_seconds=9 * MINUTE) for _ in range(300)]
    world.run(65)
    for pod in pods[1:]:
        world.runpod.terminate_pod(pod)
    for _ in range(7):
        world.run(MINUTE)
        check_range(world)
    assert world.runpod.is_billing(pods[0])
    assert spent(world) == pytest.approx(true_cost(world), rel=Decimal("0.05"))
    assert not world.emails("unreadable")


@pytest.mark.parametrize(
    ("pods", "volume"),
    [
        (30, 10),
        pytest.param(400, 0, marks=pytest.mark.slow),
        pytest.param(1000, 10, marks=pytest.mark.slow),
    ],
)
def test_a_wide_job_ends_within_its_cap(world, pods, volume):
    world.runpod.postpaid, cap = True, pods * Decimal("0.69")
    world.batch(cap=str(cap))
    for _ in range(pods):
        world.pod(cost="0.69", volume=volume, age_seconds=HOUR - 2 * MINUTE - pods / 4)
    world.run(4 * MINUTE + pods / 2)
    assert world.job()["state"] == "budget_exceeded"
    # The guard reckons with 120 closes a minute. At the quota's 180, 1,000 pods end 4 % early.
    assert cap * Decimal("0.95") <= true_cost(world) <= cap
    assert not world.emails("close failing") + world.emails("unreadable")


def test_a_pod_that_ended_since_the_last_pass_is_seen_before_another_is_ended_for_it(world):
    world.runpod.has_audit_log = True
    world.batch(cap="50")
    dear, cheap = world.pod(age_seconds=59 * MINUTE), world.pod(cost="1")
    world.invoke("ReconcileLeases")
    world.disabled.add("ReconcileLeases")
    world.runpod.terminate_pod(dear)
    world.run(6 * MINUTE)
    assert world.events("job.armed")
    assert world.runpod.is_billing(cheap)


def test_a_limit_holds_if_that_read_fails(world):
    world.batch()
    pod = world.pod(age_seconds=60 * MINUTE)
    world.run(MINUTE + 5)
    world.runpod.faults.append(Fault("GET", Response(500)))
    world.run(2 * MINUTE)
    assert (world.runpod.status(pod), true_cost(world) <= 50) == (None, True)


def test_a_halted_chain_ends_no_job_that_its_owner_is_pausing(world):
    dseq = world.akash.deploy(deposit=10**8, price=20_000)  # It takes 300 s to spend a dollar.
    job = {"rentals": [dseq], "snapshot": {"paths": ["/data"], "timeout": "30s"}}
    Agent(world, world.batch("train", "1", "agents", **job)["pod_env"], dseq, b"work", flaw="hangs")
    world.run(190)
    world.akash.faults.append(Fault("", Response(503, {})))
    world.akash.halt_now(HOUR)
    world.run(55)
    world.call("POST", "/jobs/train/pause")
    world.run(3 * MINUTE)
    assert world.events("job.closing") == []


def test_a_stuck_close_takes_in_no_later_lease_for_rent_that_a_halt_never_took(world):
    first = world.akash.deploy(deposit=10**8, price=100)
    job = {"account": "agents", "rentals": [first], "snapshot": {"paths": ["/data"]}}
    Agent(world, world.batch("train", cap="1", **job)["pod_env"], first, b"work")
    world.run(MINUTE)
    world.akash.mempool_stalled = True
    world.call("POST", "/jobs/train/pause")
    world.run(30)
    world.call("PATCH", "/jobs/train", {"expect": {"dseq": "1001"}})
    world.akash.deploy("1001", deposit=10**8, price=40_000)  # It takes 150 s to spend a dollar.
    world.run(35)
    world.akash.halt_now(HOUR)
    world.run(5 * MINUTE)
    assert ("1001" in world.job("train")["rentals"], world.events("job.closing_more")) == (True, [])


@pytest.mark.parametrize("snapshot", [None, {"paths": ["/data"], "timeout": "1m"}])
@pytest.mark.parametrize("minutes_left", [3, 90])
def test_a_halted_chain_takes_no_rent_and_so_ends_nothing(world, minutes_left, snapshot):
    dseq = world.akash.deploy(deposit=50_000_000, age_blocks=600)  # $0.60 an hour
    cap = Decimal("0.62") + Decimal("0.01") * minutes_left
    job = {"account": "agents", "rentals": [dseq], "max_runtime": "24h", "snapshot": snapshot}
    env = world.batch("train", cap=str(cap), **job)["pod_env"]
    if snapshot:
        Agent(world, env, dseq, b"work")
    world.run(2 * MINUTE)

    world.akash.halt_now(2 * HOUR)
    world.run(6 * MINUTE)
    for _ in range(6):
        world.skip(18 * MINUTE)
        world.run(MINUTE)
    assert (world.akash.is_open(dseq), world.job("train")["state"]) == (True, "running")
    assert spent(world, "train") < Decimal("0.64")
    assert world.emails("URGENT: uncertain spend")

    world.run(2 * MINUTE)
    world.skip(max(minutes_left - 6, 0) * MINUTE)
    world.run(5 * MINUTE)
    assert not world.akash.is_open(dseq)
    assert cap - Decimal("0.03") <= world.akash.spent(dseq) / 10**6 <= cap


def test_a_halt_that_the_guard_slept_through_ends_nothing(world):
    dseq = world.akash.deploy(deposit=50_000_000, age_blocks=600)
    world.batch("train", cap="1.50", account="agents", rentals=[dseq], max_runtime="24h")
    world.run(MINUTE)
    world.akash.halt_now(2 * HOUR)
    world.skip(2 * HOUR + MINUTE)
    world.invoke("TickBudgets")
    world.timeline.run(0.5)
    world.run(2 * MINUTE)
    assert world.akash.is_open(dseq)


def test_a_lease_that_is_named_before_the_first_pass_is_not_metered_by_the_wrong_clock(world):
    dseq = world.akash.deploy(deposit=50_000_000)
    world.batch("train", cap="2", account="agents", rentals=[dseq])
    world.run(30)
    assert (world.akash.is_open(dseq), spent(world, "train") < 1) == (True, True)


def test_a_close_that_was_decided_in_an_outage_is_called_off_if_the_money_was_not_spent(world):
    world.batch(cap="20")
    pods = [world.pod(cost="2") for _ in range(10)]
    world.passes()
    world.runpod.faults.append(Fault(".*", Response(503, {})))
    for pod in pods[1:]:
        world.runpod.terminate_pod(pod)
    world.skip(HOUR)
    world.run(2 * MINUTE)
    assert world.job("render-1")["state"] == "closing"

    world.runpod.faults.clear()
    world.run(3 * MINUTE)
    assert (world.job("render-1")["state"], world.runpod.is_billing(pods[0])) == ("running", True)


def test_a_close_decided_in_an_outage_goes_on_if_the_money_was_spent(world):
    world.batch(cap="20")
    pod = world.pod(cost="20")
    world.passes()
    world.runpod.faults.append(Fault(".*", Response(503, {})))
    world.skip(HOUR)
    world.run(2 * MINUTE)
    world.runpod.faults.clear()
    world.run(70)
    assert not world.runpod.is_billing(pod)


def test_the_report_says_how_much_of_a_running_job_no_read_has_proven(world):
    world.batch(cap="500")
    world.pod(cost="20")
    world.passes()
    world.skip(3 * HOUR)
    (line,) = world.call("GET", "/report")["lines"]
    assert (round(Decimal(line["uncertain_usd"])), line["is_final"]) == (60, False)


def test_a_pod_that_no_read_has_priced_leaves_the_report_open_and_its_bill_pages(world):
    world.batch(cap="5")
    pod = world.pod()
    world.skip(40 * MINUTE)
    world.runpod.terminate_pod(pod)
    world.call("PATCH", "/jobs/render-1", {"ended": [pod]})
    world.run(4 * MINUTE)
    (line,) = world.call("GET", "/report")["lines"]
    assert (line["uncertain_usd"], line["is_final"]) == (None, False)

    await_the_bill(world, 12)
    assert [event["type"] for event in world.events("job.over_cap")] == ["job.over_cap"]


def test_a_proxys_failure_is_not_taken_for_pruned_blocks(world):
    """The only remaining span contains a halt, and would make blocks seem slow."""
    dseq = world.akash.deploy(deposit=50_000_000)
    world.service(rentals=[dseq])
    world.akash.halt_now(7 * MINUTE)
    world.skip(10 * MINUTE)
    world.passes()
    rate = world.job("agent-1")["rate_usd_per_hour"]

    world.akash.faults.append(Fault(f"blocks/{world.akash.height - 1200}", Response(503, {})))
    world.passes()
    assert world.job("agent-1")["rate_usd_per_hour"] == rate


def test_a_run_in_an_outage_pages_though_its_job_was_long_at_rest(world):
    world.batch(cap="5")
    pod = world.pod(volume=10)
    world.passes()
    world.runpod.stop_pod(pod)
    world.passes()
    world.skip(HOUR)
    world.runpod.start_pod(pod)
    world.skip(HOUR)
    world.runpod.terminate_pod(pod)
    world.run(2 * MINUTE)
    assert world.emails("URGENT: uncertain spend")


@pytest.mark.skipif(not IN_MEMORY, reason="MiniStack's index cannot lag")
def test_a_lease_that_the_index_shows_as_unseen_is_not_taken_to_run_on(world):
    world.batch(account="agents", expect={"dseq": "1001"})
    world.deployment.table.freeze_index()
    world.akash.deploy("1001", deposit=10**8, price=50_000)
    world.passes()
    world.skip(20)
    world.akash.owner_close("1001")
    world.akash.faults.append(Fault("/info", Response(503, {})))
    world.skip(40)
    world.passes()
    assert Decimal(world.job()["spent_min_usd"]) <= Decimal(world.akash.spent("1001")) / 10**6


def test_a_pod_that_the_index_has_yet_to_list_is_not_taken_to_run_on(world):
    world.deployment.table.freeze_index()
    world.batch()
    pod = world.pod()
    world.passes()
    world.skip(20)
    world.runpod.terminate_pod(pod)
    world.skip(40)
    world.passes()
    world.deployment.table.thaw_index()
    check_range(world)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_an_agents_report_from_a_new_run_does_not_prove_that_the_last_one_went_on(
    world, is_deleted
):
    env = world.batch(cap="500")["pod_env"]
    pod = world.runpod.create_pod(cost="48", env=env, volume=10)
    agent = Agent(world, env, pod)
    world.run(5)
    agent.alive = False
    world.runpod.stop_pod(pod)
    world.skip(HOUR)
    world.runpod.start_pod(pod)
    world.skip(MINUTE)
    agent.restart()
    agent.report()
    if is_deleted:
        world.runpod.terminate_pod(pod)
    world.passes()
    check_range(world)


def test_a_deployment_that_waited_when_the_guard_went_down_may_have_spent_anything(world):
    dseq = world.akash.deploy(deposit=1_000_000, price=None)
    world.batch(account="agents", rentals=[dseq])
    world.passes()
    world.skip(10 * MINUTE)
    assert world.job()["spent_max_usd"] is None


def test_a_first_pod_that_lived_within_an_outage_pages_until_its_bill_is_in(world):
    world.batch(cap="6")
    pod = world.pod(cost="18")
    world.runpod.faults.append(Fault("GET", Response(400), times=1))
    world.call("PATCH", "/jobs/render-1", {"rentals": [pod]})
    world.skip(30 * MINUTE)
    world.runpod.terminate_pod(pod)
    world.run(2 * MINUTE)
    assert "only the bill can tell" in world.emails("URGENT: uncertain spend")[0].body
    await_the_bill(world)
    world.passes()
    assert (world.findings("uncertain_spend"), round(spent(world))) == ([], 9)
