"""Spend is a range that contains the true cost, and RunPod's bill settles it up or down."""

import json
import random
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.services import aws
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent
from tests.harness.world import DAY, HOUR, MINUTE, new_world

CENT = Decimal("0.01")
ROUNDING = Decimal("0.00002")  # The simulator keeps its times in whole milliseconds.


@pytest.fixture(autouse=True)
def no_audit_log(request):
    """Disables the audit log, since that is the harder case. A test may switch it on."""
    if "world" in request.fixturenames:
        request.getfixturevalue("world").runpod.has_audit_log = False


def running(world, **pod):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "500"})
    env = world.batch(tenant="acme")["pod_env"]
    pod = world.pod(**pod)
    world.passes()
    return pod, env


def ends_unseen(world, ran, blind):
    pod, _ = running(world)
    world.skip(ran)
    world.runpod.terminate_pod(pod)
    world.skip(blind)
    return pod


def await_the_bill(world, hours=11):
    world.skip(7 * HOUR)
    for _ in range(7, hours):
        world.skip(HOUR)
        world.passes()


def spent(world, job="render-1"):
    return Decimal(world.job(job)["spent_usd"])


def spent_range(world, job="render-1"):
    shown = world.job(job)
    return Decimal(shown["spent_min_usd"]), Decimal(shown["spent_max_usd"] or "Infinity")


def true_cost(world):
    return sum(map(world.runpod.running_cost_of, world.runpod.all_pod_ids()))


def check_range(world):
    least, most = spent_range(world)
    assert least - ROUNDING <= true_cost(world) <= most + ROUNDING


def line(world, **query):
    (only,) = world.call("GET", "/report", **query)["lines"]
    return only


def bills_asked(world):
    asked = (request for request in world.runpod.requests if request.path.endswith("billing/pods"))
    return [request for request in asked if request.query["bucketSize"] == "hour"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_the_range_holds_the_truth_at_every_step_and_the_bill_closes_it(world, seed):
    chance, runpod = random.Random(seed), world.runpod
    runpod.has_audit_log = seed % 2 == 0
    world.skip(chance.uniform(0, HOUR))
    world.batch(cap="100000", max_runtime="none")
    for _ in range(40):
        pods = runpod.pod_ids()
        if len(pods) < 2:
            pod = world.pod(cost=chance.choice("1379"), disk=20, volume=chance.choice((0, 50)))
            world.call("PATCH", "/jobs/render-1", {"rentals": [pod]})
        else:
            act = chance.choice((runpod.stop_pod, runpod.start_pod) * 3 + (runpod.terminate_pod,))
            act(chance.choice(pods))
        check_range(world)
        chance.choice((world.run, world.skip))(chance.choice((3, 20, 45)))
        if chance.random() < 0.1:
            world.skip(chance.uniform(0, 3 * HOUR))
        check_range(world)

    world.call("POST", "/jobs/render-1/finish", {"discard": True})
    world.run(MINUTE)
    await_the_bill(world)
    assert spent_range(world) == (spent(world), spent(world))
    assert spent(world) == pytest.approx(true_cost(world), abs=CENT / 10)


@pytest.mark.parametrize("first", ["TickBudgets", "ReconcileLeases"])
@pytest.mark.parametrize("volume", [0, 10])
def test_a_weekend_with_the_guard_dead_is_not_charged(world, first, volume):
    pod, env = running(world, volume=volume)
    Agent(world, env, pod).report()
    world.skip(63 * MINUTE)
    # Its agent would do the same.
    (world.runpod.stop_pod if volume else world.runpod.terminate_pod)(pod)
    world.skip(47 * HOUR)
    world.invoke(first)
    world.run(MINUTE + 10)
    # The pod's deadline gives the time of its end.
    assert spent(world) == pytest.approx(true_cost(world), abs=Decimal("0.2"))
    (stopped,) = world.emails("budget exceeded")
    assert "between $0.00 and $2,30" in stopped.body
    # That advice would depend on the uncertain figure.
    assert "`leaseguard raise" not in stopped.body

    await_the_bill(world)
    assert spent(world) == pytest.approx(true_cost(world), abs=CENT)
    assert (world.job()["state"], line(world)["stopped_by"]) == (
        "budget_exceeded",
        "deadline (cap)",
    )
    assert Decimal(world.call("GET", "/tenants/acme")["left_usd"]) > 449


@pytest.mark.parametrize(("ran", "word"), [(10, "less"), (45, "more")])
def test_a_finished_job_is_corrected_either_way_with_its_tenant_and_its_line(world, ran, word):
    ends_unseen(world, ran=ran * MINUTE, blind=(50 - ran) * MINUTE)
    world.passes()
    world.call("POST", "/jobs/render-1/finish", {})
    assert (round(spent(world)), round(Decimal(line(world)["uncertain_usd"]))) == (20, 20)
    assert round(Decimal(world.call("GET", "/tenants/acme")["left_usd"])) == 460

    await_the_bill(world)
    world.run(5)
    assert (
        round(spent(world), 2)
        == round(Decimal(line(world)["spent_usd"]), 2)
        == ran * Decimal("0.8")
    )
    assert round(Decimal(world.call("GET", "/tenants/acme")["left_usd"])) == 500 - ran * 0.8
    assert f"{word} than the guard had estimated" in world.emails("recounted")[0].body


def test_one_call_settles_every_pod_and_none_follows(world):
    world.batch()
    pods = [world.pod(cost="1") for _ in range(30)]
    world.passes()
    world.skip(7 * MINUTE)
    for pod in pods:
        world.runpod.terminate_pod(pod)
    world.run(2 * MINUTE)
    await_the_bill(world, hours=14)
    assert spent_range(world) == (Decimal("3.50"), Decimal("3.50"))
    assert len(bills_asked(world)) == 2  # The second only confirms the first.


def test_a_bill_that_has_gone_on_to_a_later_hour_need_not_be_waited_for(world):
    world.runpod.create_pod(cost="1")
    ends_unseen(world, ran=10 * MINUTE, blind=40 * MINUTE)
    for _ in range(4):
        world.passes()
        world.skip(HOUR)
    assert spent_range(world) == (8, 8)


def test_the_audit_log_dates_an_end_and_a_key_without_it_asks_once(world):
    world.runpod.has_audit_log = True
    ends_unseen(world, ran=10 * MINUTE, blind=3 * HOUR)
    world.passes()
    assert spent_range(world)[1] == pytest.approx(8, abs=Decimal("0.02"))
    assert not world.findings("uncertain_spend")

    world.runpod.has_audit_log = False
    world.runpod.requests.clear()
    for _ in range(3):
        pod = world.pod()
        world.passes()
        world.runpod.terminate_pod(pod)
        world.passes()
    assert sum("audit" in request.path for request in world.runpod.requests) == 1


def test_a_pod_that_ran_on_in_the_dark_is_not_settled_by_a_bill_that_lags(world):
    world.runpod.history_lag_seconds = 11 * HOUR
    pod, _ = running(world, cost="1")
    world.skip(3 * HOUR + 30 * MINUTE)
    world.runpod.terminate_pod(pod)
    for _ in range(16):
        world.passes()
        check_range(world)
        world.skip(HOUR)
    assert spent_range(world) == (Decimal("3.5"), Decimal("3.5"))


def test_an_empty_bill_proves_nothing_and_is_not_asked_for_ever(world):
    pod, _ = running(world, age_seconds=10 * MINUTE)
    world.runpod.faults.append(Fault("billing/pods.*", Response(200, {"records": []})))
    world.runpod.terminate_pod(pod)
    world.skip(10 * HOUR)
    world.passes()
    before = spent_range(world)
    for hours in (9, 1, 73, 1, 1):
        world.skip(hours * HOUR)
        world.runpod.requests.clear()
        world.invoke("ReconcileLeases")
        assert spent_range(world) == before
    assert not bills_asked(world)


def test_each_month_gets_its_own_part(deployment):
    with new_world(deployment, start=datetime(2027, 1, 31, 23, 0, tzinfo=UTC)) as world:
        world.runpod.has_audit_log = False
        ends_unseen(world, ran=30 * MINUTE, blind=10 * HOUR)
        world.passes()
        await_the_bill(world)
        months = [line(world, month=month)["spent_usd"] for month in ("2027-01", "2027-02")]
        assert [round(Decimal(usd), 2) for usd in months] == [24, 0]


def test_a_run_that_no_read_saw_is_paid_for(world):
    world.runpod.history_lag_seconds = 7 * HOUR
    pod, _ = running(world, cost="10", volume=10)
    for hours, change in [(1, "stop_pod"), (20, "start_pod"), (5, "terminate_pod")]:
        world.skip(hours * HOUR)
        getattr(world.runpod, change)(pod)
    world.passes()
    await_the_bill(world)
    assert spent(world) == pytest.approx(true_cost(world), abs=CENT)


@pytest.mark.parametrize("field", ["rentals", "ended"])
def test_a_pod_that_was_gone_before_it_was_named_has_no_upper_bound_until_its_bill(world, field):
    world.batch()
    pod = world.pod()
    world.skip(30)
    world.runpod.terminate_pod(pod)
    assert world.call("PATCH", "/jobs/render-1", {field: [pod]})["spent_max_usd"] is None
    world.run(4 * MINUTE)
    assert world.job()["spent_max_usd"] is None
    await_the_bill(world)
    assert spent_range(world) == (Decimal("0.40"), Decimal("0.40"))


def test_a_pod_with_no_price_gets_one_from_the_bill(world):
    pod, _ = running(world, cost=None)
    world.run(10 * MINUTE)
    world.runpod.terminate_pod(pod)
    world.run(MINUTE)
    assert world.job()["spent_usd"] is None
    await_the_bill(world)
    assert spent(world) == pytest.approx(true_cost(world), abs=CENT / 10)


def test_a_pod_that_had_run_before_counts_from_its_last_start_and_the_report_has_the_rest(world):
    pod = world.runpod.create_pod(cost="4", volume=10, age_seconds=10 * HOUR)
    world.runpod.stop_pod(pod)
    world.skip(10 * MINUTE)
    world.runpod.start_pod(pod)
    world.skip(MINUTE)
    (warning,) = world.batch(cap="20", rentals=[pod], by_hand=True)["warnings"]
    assert "counts from 2027-01-12 09:10 UTC" in warning
    world.run(MINUTE)
    world.call("POST", "/jobs/render-1/finish", {})
    world.run(MINUTE)
    await_the_bill(world)
    shown = line(world)
    assert Decimal(shown["spent_usd"]) == pytest.approx(Decimal("0.13"), abs=CENT)
    whole = Decimal(shown["spent_usd"]) + Decimal(shown["earlier_usd"])
    assert whole == pytest.approx(true_cost(world), abs=CENT)


def test_two_jobs_that_share_an_hour_of_one_pod_each_keep_a_range_that_holds(world):
    pod, costs = world.runpod.create_pod(cost="48", volume=10), {}
    for job in ("a", "b"):
        before = world.runpod.running_cost_of(pod)
        world.runpod.start_pod(pod)
        world.batch(job, rentals=[pod])
        world.run(5 * MINUTE + 25)
        world.runpod.stop_pod(pod)
        costs[job] = world.runpod.running_cost_of(pod) - before
        world.run(20)
        world.call("POST", f"/jobs/{job}/finish", {})
        world.run(MINUTE)
    await_the_bill(world, hours=12)
    for job, cost in costs.items():
        least, most = spent_range(world, job)
        assert least - ROUNDING <= cost <= most + ROUNDING


def test_a_released_pod_is_not_billed_to_its_job_for_the_rest_of_that_hour(world):
    pod, _ = running(world)
    world.run(5 * MINUTE)
    world.call("PATCH", "/jobs/render-1", {"release": [pod]})
    world.run(10 * MINUTE)
    world.runpod.terminate_pod(pod)
    await_the_bill(world)
    assert spent_range(world) == (4, 4)


def test_a_deposit_into_an_escrow_that_ran_dry_pays_arrears_which_the_job_has_spent(world):
    world.akash.providers_settle = False
    dseq = world.akash.deploy(deposit=600_000)
    world.service(rentals=[dseq])
    world.passes()
    assert "only pays its arrears" in world.findings("low_runway")[0]["action"]
    world.skip(3 * HOUR)
    world.akash.provider_close(dseq)
    world.run(MINUTE + 10)
    assert spent_range(world, "agent-1") == (
        Decimal("0.6"),
        pytest.approx(Decimal("1.8"), abs=CENT),
    )

    world.akash.owner_deposit(dseq, 5_000_000)
    world.skip(2 * HOUR)
    world.passes()
    assert spent(world, "agent-1") == world.akash.spent(dseq) / 10**6 > 1


def test_a_recount_of_the_first_release_is_settled_by_the_bill(world):
    pod = ends_unseen(world, ran=20 * MINUTE, blind=130 * MINUTE)
    samples = (Path(__file__).parents[2] / "formats/1/table.jsonl").read_text().splitlines()
    (item,) = (i for s in samples if (i := json.loads(s)["item"])["pk"]["S"] == "recount#render#")
    guard = world.deployment.stack.guard
    with world.deployment.as_deployer():
        # This is how that release left such a pod: ended, and counted up to the read.
        job, record = guard.table.get(Job, "render-1"), guard.table.get(RentalRecord, "render", pod)
        ended = job.rentals[0].replace(state="ended", rate_usd=0, running_since=None)
        job = job.model_copy(update={"state": "lost", "rentals": (ended,)}).with_spend(
            banked_usd={"2027-01": Decimal("112.5")}
        )
        record = record.replace(seen=record.seen.replace(state="ended"), ended_at=datetime.now(UTC))
        guard.table.commit([job, record])
        aws.client("dynamodb").put_item(TableName=guard.environment["TABLE"], Item=item)

    world.passes()
    assert spent_range(world) == (Decimal("7.5"), Decimal("112.5"))
    world.skip(DAY)
    await_the_bill(world, hours=9)
    assert spent_range(world) == (16, 16)


def test_a_stale_list_counts_too_much_until_the_bill(world):
    pod, _ = running(world)
    world.runpod.freeze_list()
    world.skip(MINUTE)
    world.runpod.terminate_pod(pod)
    world.run(3 * MINUTE)
    world.runpod.thaw_list()
    world.run(MINUTE)
    await_the_bill(world)
    assert spent_range(world) == (Decimal("0.8"), Decimal("0.8"))


def test_another_accounts_bill_settles_nothing(world):
    pod, _ = running(world, volume=10)
    world.skip(50 * MINUTE)
    world.runpod.stop_pod(pod)
    world.skip(2 * HOUR)
    world.passes()
    before = spent(world)
    world.runpod.add_foreign_key("rpa_foreign")
    world.secrets["RUNPOD_READ_KEY"] = "rpa_foreign"
    world.configure()
    await_the_bill(world)
    assert spent(world) == before


@pytest.mark.parametrize("then", ["is terminated", "runs once more"])
def test_a_pod_whose_stop_no_read_confirmed_may_have_run_again(world, then):
    pod, _ = running(world, volume=20, cost="6")
    runpod = world.runpod
    runpod.faults.append(Fault("GET", Response(503)))
    world.call("PATCH", "/jobs/render-1", {"max_runtime": "2m"})
    world.run(3 * MINUTE)
    assert (world.job()["state"], runpod.is_billing(pod)) == ("closing", False)

    runpod.start_pod(pod)
    world.skip(HOUR)
    if then == "is terminated":
        runpod.terminate_pod(pod)
    else:
        runpod.stop_pod(pod)
        world.skip(MINUTE)
        runpod.start_pod(pod)
    runpod.faults.clear()
    world.passes()
    assert Decimal(world.job()["spent_max_usd"]) >= runpod.running_cost_of(pod) > 6


def test_a_pod_that_came_and_went_in_an_outage_holds_its_jobs_cap_until_the_bill(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "60"})
    world.batch(cap="50", tenant="acme")
    world.runpod.faults.append(Fault("", Response(503)))
    pod = world.runpod.create_pod(cost="30")
    world.call("PATCH", "/jobs/render-1", {"rentals": [pod]})
    world.skip(HOUR)
    world.runpod.terminate_pod(pod)
    world.call("POST", "/jobs/render-1/finish", {"discard": True})
    world.runpod.faults.clear()
    world.run(5 * MINUTE)
    assert world.job()["state"] == "finished"

    def admitted(cap):
        terms = {"account": "render", "kind": "batch", "cap_usd": cap, "tenant": "acme"}
        return world.api.put("/v1/jobs/next", json=terms).is_success

    assert not admitted("25")
    await_the_bill(world)
    assert (admitted("35"), admitted("25")) == (False, True)
