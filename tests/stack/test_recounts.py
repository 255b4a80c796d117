"""A pod that ends while the guard is blind costs its job what RunPod billed, in the end."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent
from tests.harness.world import HOUR, MINUTE, new_world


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


def await_the_bill(world, hours=9):
    world.skip(7 * HOUR)
    for _ in range(7, hours):
        world.skip(HOUR)
        world.passes()


def spent(world):
    return Decimal(world.job()["spent_usd"])


def line(world, **query):
    (only,) = world.call("GET", "/report", **query)["lines"]
    return only


@pytest.mark.parametrize("first", ["TickBudgets", "ReconcileLeases"])
@pytest.mark.parametrize("volume", [0, 10])
def test_scenario_f_a_weekend_with_the_guard_dead_is_not_charged(world, first, volume):
    pod, env = running(world, volume=volume)
    Agent(world, env, pod).report()
    world.skip(63 * MINUTE)
    (world.runpod.stop_pod if volume else world.runpod.terminate_pod)(pod)  # as its agent would
    cost = world.runpod.cost_of(pod)
    world.skip(47 * HOUR)
    world.invoke(first)
    world.run(MINUTE + 10)
    await_the_bill(world)
    world.run(5)

    assert spent(world) == pytest.approx(cost, abs=Decimal("0.2"))
    assert (world.job()["state"], line(world)["stopped_by"]) == (
        "budget_exceeded",
        "deadline (cap)",
    )
    assert Decimal(world.call("GET", "/tenants/acme")["left_usd"]) > 449
    (stopped,), (corrected,) = world.emails("budget exceeded"), world.emails("recounted")
    assert "at most $2,30" in stopped.body
    assert "`leaseguard raise" not in stopped.body  # It would rest on the uncertain figure.
    assert "has spent $50." in corrected.body


def test_a_finished_job_is_corrected_once_the_bill_has_had_time(world):
    ends_unseen(world, ran=10 * MINUTE, blind=40 * MINUTE)
    world.passes()
    world.call("POST", "/jobs/render-1/finish", {})
    for hours, usd in [(7, 40), (1, 40), (1, 8), (1, 8)]:
        world.skip(hours * HOUR)
        world.passes()
        assert round(spent(world)) == round(Decimal(line(world)["spent_usd"])) == usd
        assert round(Decimal(world.call("GET", "/tenants/acme")["left_usd"])) == 500 - usd
    assert len(world.events("job.recounted")) == 1


def test_a_pod_that_ran_all_along_gets_nothing_back_from_a_bill_that_lags(world):
    world.runpod.history_lag_seconds = 11 * HOUR
    pod, _ = running(world, cost="4")
    world.skip(20 * HOUR)
    world.run(MINUTE + 10)
    assert not world.runpod.is_billing(pod)
    for _ in range(8):
        world.skip(2 * HOUR)
        world.passes()
        assert spent(world) >= world.runpod.cost_of(pod) > 80
    assert (world.events("job.recounted"), line(world)["stopped_by"]) == ([], "ticker (runtime)")


def test_an_empty_bill_proves_nothing_and_is_not_asked_for_ever(world):
    pod, _ = running(world, age_seconds=10 * MINUTE)
    world.runpod.faults.append(Fault("billing/pods.*", Response(200, {"records": []})))
    world.runpod.terminate_pod(pod)
    world.skip(10 * HOUR)
    world.passes()
    counted = spent(world)
    world.skip(73 * HOUR)
    world.passes()
    world.skip(2 * HOUR)
    world.runpod.requests.clear()
    world.invoke("ReconcileLeases")
    assert (spent(world), line(world)["stopped_by"]) == (counted, "unknown (cap)")
    assert not [request for request in world.runpod.requests if "billing" in request.path]


def test_the_excess_comes_out_of_the_months_that_it_went_into(deployment):
    with new_world(deployment, start=datetime(2027, 1, 31, 23, 0, tzinfo=UTC)) as world:
        ends_unseen(world, ran=30 * MINUTE, blind=10 * HOUR)
        world.passes()
        await_the_bill(world)
        months = [line(world, month=month)["spent_usd"] for month in ("2027-01", "2027-02")]
        assert [round(Decimal(usd), 1) for usd in months] == [24, 0]


def test_a_second_run_in_the_dark_is_paid_for(world):
    world.runpod.history_lag_seconds = 7 * HOUR
    pod, _ = running(world, cost="10", volume=10)
    for hours, change in [(1, "stop_pod"), (20, "start_pod"), (5, "terminate_pod")]:
        world.skip(hours * HOUR)
        getattr(world.runpod, change)(pod)
    world.passes()
    await_the_bill(world)
    assert round(spent(world)) == round(world.runpod.cost_of(pod)) == 60


def test_a_read_that_fails_after_the_outage_does_not_hide_it(world):
    pod = ends_unseen(world, ran=10 * MINUTE, blind=10 * HOUR)
    world.runpod.faults.append(Fault(f"/pods/{pod}", Response(500)))
    world.run(7 * MINUTE)
    world.runpod.faults.clear()
    world.run(MINUTE + 10)
    await_the_bill(world)
    assert round(spent(world)) == 8


def test_money_back_for_last_month_takes_no_tenant_past_this_months_cap(deployment):
    with new_world(deployment, start=datetime(2027, 1, 31, 22, 0, tzinfo=UTC)) as world:
        ends_unseen(world, ran=10 * MINUTE, blind=40 * MINUTE)
        world.passes()
        await_the_bill(world, hours=8)
        world.skip(HOUR - MINUTE)
        world.call("POST", "/jobs/render-1/attempts")
        world.batch("other", cap="489", tenant="acme")
        world.run(2 * MINUTE)
        assert round(spent(world)) == 8
        assert round(Decimal(world.call("GET", "/tenants/acme")["held_usd"])) == 500


def test_a_pod_that_ends_in_sight_needs_no_recount(world):
    pod, _ = running(world)
    world.runpod.terminate_pod(pod)
    world.run(MINUTE + 10)
    assert "at most" not in world.events("job.lost")[0]["message"]
