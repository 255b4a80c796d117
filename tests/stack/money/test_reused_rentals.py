"""A rental that serves one job after another is counted once, to the job that ran it."""

from decimal import Decimal

import pytest

from tests.harness.world import HOUR, MINUTE
from tests.stack.money.test_settlement import CENT, await_the_bill, spent, spent_range


@pytest.fixture(autouse=True)
def no_audit_log(world):
    world.runpod.has_audit_log = False


def lines(world):
    return {each["job"]: each for each in world.call("GET", "/report")["lines"]}


def stopped_pod(world, had_a_job):
    # Slack's rate limit would move the clock between two steps.
    del world.settings["alerts"]["slack"]
    world.configure()
    pod = world.runpod.create_pod(cost="48", volume=10)
    if had_a_job:
        world.batch("first", rentals=[pod])
    world.passes()
    world.skip(MINUTE)
    world.runpod.stop_pod(pod)
    if had_a_job:
        world.call("POST", "/jobs/first/finish", {})
    world.passes()
    world.skip(2 * HOUR)
    world.passes()
    return pod, world.runpod.running_cost_of(pod)


@pytest.mark.parametrize(
    ("had_a_job", "is_seen", "end", "field"),
    [
        (True, True, "stop_pod", "ended"),
        (True, False, "stop_pod", "rentals"),
        (True, False, "terminate_pod", "ended"),
        (False, True, "terminate_pod", "ended"),
    ],
)
def test_a_run_counts_though_its_pod_is_named_only_afterwards(
    world, had_a_job, is_seen, end, field
):
    pod, before = stopped_pod(world, had_a_job)
    world.batch("second")
    world.skip(20)
    world.runpod.start_pod(pod)
    world.skip(8 * MINUTE)
    if is_seen:
        world.passes()
    getattr(world.runpod, end)(pod)
    world.call("PATCH", "/jobs/second", {field: [pod]})

    true, (least, most) = world.runpod.running_cost_of(pod) - before, spent_range(world, "second")
    assert least <= true + CENT
    assert true - CENT <= most
    world.call("POST", "/jobs/second/finish", {})
    await_the_bill(world, 13)
    assert abs(spent(world, "second") - true) < CENT
    assert not had_a_job or abs(spent(world, "first") - before) < CENT


def test_the_time_that_a_pod_stood_stopped_before_it_was_named_is_not_counted(world):
    world.batch()
    pod, true = stopped_pod(world, had_a_job=False)
    world.runpod.terminate_pod(pod)
    world.passes()
    world.call("PATCH", "/jobs/render-1", {"ended": [pod]})
    least, most = spent_range(world)
    assert least <= true <= most + CENT < 1


def test_a_pod_that_stopped_before_its_job_began_brings_no_cost(world):
    pod, _ = stopped_pod(world, had_a_job=True)
    world.batch("second", rentals=[pod])
    assert spent(world, "second") == 0


def test_jobs_that_share_an_hour_come_to_the_bill_and_can_be_invoiced(world):
    pod = world.runpod.create_pod(cost="48", volume=10)
    for job in ("first", "second"):
        world.batch(job, rentals=[pod])
        if job == "second":
            world.runpod.start_pod(pod)
        world.run(100)
        world.runpod.stop_pod(pod)
        world.run(70)
        world.call("POST", f"/jobs/{job}/finish", {})
    assert [each["is_final"] for each in lines(world).values()] == [False, False]

    await_the_bill(world, 13)
    total = sum(Decimal(each["spent_usd"]) for each in lines(world).values())
    assert abs(total - world.runpod.running_cost_of(pod)) < CENT
    assert [each["is_final"] for each in lines(world).values()] == [True, True]


def test_a_closed_deployment_stays_with_the_job_that_has_counted_it(world):
    old = world.akash.deploy(deposit=5_000_000)
    world.service("first", rentals=[old])
    world.passes()
    world.skip(3 * HOUR)
    world.call("POST", "/jobs/first/finish", {"discard": True})
    world.run(2 * MINUTE)

    answer = world.service("second", rentals=[old, world.akash.deploy(deposit=5_000_000)])
    assert any("its cost stays with job first" in each for each in answer["warnings"])
    assert spent(world, "second") < CENT
    assert Decimal(lines(world)["second"]["refunded_usd"]) == 0
