"""Finishing a job ends all that it started, and nothing that its owner starts later."""

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent
from tests.harness.world import HOUR, MINUTE
from tests.stack.state.test_resume import paused


def stuck_closing_over_its_snapshot(world):
    pod = world.runpod.create_pod()
    env = world.service("app", "render", rentals=[pod], snapshot={"paths": ["/data"]})["pod_env"]
    agent = Agent(world, env, pod)
    world.passes()
    world.runpod.faults.append(Fault("DELETE", Response(500)))
    world.call("POST", "/jobs/app/pause")
    world.run(30)
    assert (world.job("app")["state"], agent.phase) == ("closing", "held")
    return agent


def test_a_finish_during_a_pauses_close_keeps_the_workload_frozen(world):
    agent = stuck_closing_over_its_snapshot(world)
    world.call("POST", "/jobs/app/finish", {})
    world.run(30)
    assert agent.phase == "held"


def test_a_finish_during_a_close_needs_discard_for_a_rental_that_joined_since(world):
    stuck_closing_over_its_snapshot(world)
    late = world.pod("app")
    world.passes()
    answer = world.api.post("/v1/jobs/app/finish", json={})
    assert (answer.status_code, late in answer.text) == (409, True)


def test_a_finish_covers_a_pod_that_the_provider_dates_just_before_its_job(world):
    world.batch()
    pod = world.pod(age_seconds=0.5)
    world.call("POST", "/jobs/render-1/finish", {})
    world.run(MINUTE + 10)
    assert not world.runpod.is_billing(pod)


def test_a_finish_covers_a_stopped_pod_that_the_guard_is_starting(world):
    paused(world, "runpod", volume=20)
    (pod,) = world.runpod.pod_ids()

    world.runpod.faults.append(
        Fault("POST .*/action", before=lambda: world.call("POST", "/jobs/app/finish", {}), times=1)
    )
    world.call("POST", "/jobs/app/resume")
    world.run(MINUTE + 10)
    assert (world.job("app")["state"], world.runpod.status(pod)) == ("finished", "EXITED")


def test_a_finish_covers_a_named_pod_that_another_accounts_key_denied(world):
    world.runpod.add_foreign_key("rpa_foreign")
    own_key, world.secrets["RUNPOD_READ_KEY"] = world.secrets["RUNPOD_READ_KEY"], "rpa_foreign"
    world.configure()
    pod = world.runpod.create_pod()
    world.batch(rentals=[pod])
    world.call("POST", "/jobs/render-1/finish", {})
    world.run(10)
    world.secrets["RUNPOD_READ_KEY"] = own_key
    world.configure()
    world.run(MINUTE + 10)
    assert not world.runpod.is_billing(pod)


def test_a_finish_does_not_cover_a_pod_that_its_owner_starts_afterwards(world):
    world.batch()
    pod = world.pod(volume=20)
    world.passes()
    world.call("POST", "/jobs/render-1/finish", {})
    world.run(30)
    world.runpod.start_pod(pod)
    world.run(2 * MINUTE)
    assert world.runpod.is_billing(pod)


def test_finishing_a_job_at_rest_takes_nothing_from_its_tenant(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "60"})
    world.batch(tenant="acme")
    pod = world.pod(volume=20)
    world.passes()
    world.runpod.stop_pod(pod)
    world.passes()
    world.runpod.faults.append(Fault("DELETE", Response(500)))
    world.call("POST", "/jobs/render-1/finish", {"discard": True})
    assert world.batch("render-2", tenant="acme")["state"] == "admitted"


@pytest.mark.parametrize("volume", [0, 10])
def test_a_pod_that_no_pass_saw_before_the_finish_still_counts_to_its_job(world, volume):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "60"})
    world.batch(tenant="acme")
    pod = world.pod(volume=volume)
    world.run(30)
    assert world.call("POST", "/jobs/render-1/finish", {})["state"] == "finished"
    world.run(5 * MINUTE)
    tenant, cost = world.call("GET", "/tenants/acme"), float(world.runpod.running_cost_of(pod))
    counted = [world.job()["spent_usd"], tenant["spent_usd"], 60 - float(tenant["left_usd"])]
    assert cost > 0.7
    assert list(map(float, counted)) == pytest.approx([cost] * 3, abs=0.05)


def test_an_unseen_pod_also_counts_when_its_owner_hurries_the_close(world):
    world.batch()
    pod = world.pod()
    world.call("POST", "/jobs/render-1/finish", {})
    world.runpod.faults.append(Fault("DELETE", Response(500)))
    world.run(2 * MINUTE)
    world.runpod.faults.clear()
    world.call("POST", f"/accounts/render/rentals/{pod}/close", {"discard": True})
    world.run(10)
    assert float(world.job()["spent_usd"]) == pytest.approx(1.6, abs=0.1)


def test_a_finish_is_refused_for_a_pod_with_state_that_no_pass_has_seen(world):
    world.batch(snapshot={"paths": ["/data"]})
    pod = world.pod(age_seconds=30)
    answer = world.api.post("/v1/jobs/render-1/finish", json={})
    assert (answer.status_code, pod in answer.text) == (409, True)


@pytest.mark.parametrize("is_closing", [False, True])
@pytest.mark.parametrize("discard", [False, True])
def test_a_pod_with_state_that_a_finish_could_not_see_is_ended_only_on_discard(
    world, discard, is_closing
):
    if is_closing:
        stuck_closing_over_its_snapshot(world)
    else:
        world.service("app", "render", snapshot={"paths": ["/data"]})
    pod = world.pod("app", age_seconds=5)
    world.runpod.faults[:0] = [outage := Fault("GET", Response(503))]
    world.call("POST", "/jobs/app/finish", {"discard": discard})
    world.runpod.faults.remove(outage)
    world.run(2 * MINUTE)
    world.runpod.faults.clear()
    world.run(3 * MINUTE)

    assert (world.job("app")["state"], world.runpod.is_billing(pod)) == ("finished", not discard)
    told = [email.body for email in world.emails("URGENT") if "is left running" in email.body]
    assert ["copy its files off" in body for body in told] == ([] if discard else [True])


@pytest.mark.parametrize("is_closing", [False, True])
def test_a_jobs_own_pod_that_is_left_running_counts_until_then(world, is_closing):
    env = world.service("app", "render", snapshot={"paths": ["/data"]})["pod_env"]
    pod = world.pod("app", volume=20)
    world.run(MINUTE)
    world.runpod.stop_pod(pod)
    world.run(MINUTE)
    if is_closing:
        Agent(world, env, world.pod("app", cost="0.01"))
        world.passes()
        world.runpod.faults.append(Fault("DELETE", Response(500)))
        world.call("POST", "/jobs/app/pause")
        world.run(30)
        assert world.job("app")["state"] == "closing"
    world.runpod.start_pod(pod)
    world.skip(5)
    world.runpod.faults[:] = [Fault("", Response(503))]
    world.call("POST", "/jobs/app/finish", {})
    world.skip(HOUR)
    world.runpod.faults.clear()
    world.passes()
    cost = float(world.runpod.running_cost_of(pod))
    world.run(10 * MINUTE)

    assert world.runpod.is_billing(pod)
    assert float(world.job("app")["spent_usd"]) == pytest.approx(cost, abs=0.5)


def test_a_finish_is_refused_for_a_named_lease_that_cannot_be_read(world):
    world.akash.faults.append(Fault("", Response(503)))
    world.service(rentals=["123456"])
    answer = world.api.post("/v1/jobs/agent-1/finish", json={})
    assert (answer.status_code, "may hold files" in answer.text) == (409, True)


@pytest.mark.parametrize("was_known", [False, True])
def test_a_run_that_no_read_saw_counts_to_its_finished_job(world, was_known):
    world.batch()
    pod = world.pod(volume=20)
    if was_known:
        world.passes()
        world.runpod.stop_pod(pod)
        world.run(MINUTE)
        world.runpod.start_pod(pod)
    world.runpod.faults.append(Fault("", Response(503)))
    world.skip(20 * MINUTE)
    world.runpod.stop_pod(pod)
    world.call("POST", "/jobs/render-1/finish", {})
    world.runpod.faults.clear()
    for _ in range(4):
        world.passes()
        world.skip(HOUR)
    cost = float(world.runpod.running_cost_of(pod))
    assert float(world.job()["spent_usd"]) == pytest.approx(cost, abs=0.05)


def finished_blind(world):
    world.service("app", "render", snapshot={"paths": ["/data"]})
    pod = world.pod("app")
    world.skip(10 * MINUTE)
    world.runpod.faults.append(Fault("GET", Response(503)))
    world.call("POST", "/jobs/app/finish", {})
    world.runpod.faults.clear()
    return pod


def test_a_discard_after_a_blind_finish_ends_the_pod_that_is_then_seen(world):
    pod = finished_blind(world)
    world.call("POST", "/jobs/app/finish", {"discard": True})
    world.run(2 * MINUTE)
    assert not world.runpod.is_billing(pod)


def test_a_pod_that_is_left_running_has_cost_its_job_and_a_discard_names_its_close(world):
    pod = finished_blind(world)
    world.passes()
    assert float(world.job("app")["spent_usd"]) == pytest.approx(8, abs=0.05)
    answer = world.api.post("/v1/jobs/app/finish", json={"discard": True})
    assert (answer.status_code, f"close render/{pod} --discard" in answer.text) == (409, True)


def test_a_named_lease_with_state_that_a_lagging_node_hid_from_the_finish_is_left_running(world):
    world.service()
    world.run(2 * MINUTE)
    world.skip(30)
    lease = world.akash.deploy(persistent=True)
    world.skip(20)
    world.akash.lag_blocks = 6
    world.call("PATCH", "/jobs/agent-1", {"rentals": [lease]})
    world.call("POST", "/jobs/agent-1/finish", {})
    world.akash.lag_blocks = 0
    world.run(3 * MINUTE)
    assert (world.job("agent-1")["state"], world.akash.is_billing(lease)) == ("finished", True)


@pytest.mark.parametrize("how", ["finish", "release"])
def test_a_lease_that_leaves_its_job_during_a_halt_has_not_paid_for_blocks_never_made(world, how):
    world.service()
    world.run(2 * MINUTE)
    world.skip(30)
    lease = world.akash.deploy(price=30_000, deposit=10**8, persistent=True)
    world.skip(20)
    world.akash.lag_blocks = 6 * (how == "finish")
    world.call("PATCH", "/jobs/agent-1", {"rentals": [lease]})
    world.akash.halt_now(10 * MINUTE)
    world.skip(50)
    if how == "finish":
        world.call("POST", "/jobs/agent-1/finish", {})
        world.akash.lag_blocks = 0
        world.passes()
    else:
        world.call("PATCH", "/jobs/agent-1", {"release": [lease]})

    job, true = world.job("agent-1"), float(world.akash.spent(lease)) / 1e6
    assert world.events("rental.left_running" if how == "finish" else "rental.released")
    assert float(job["spent_min_usd"]) - 0.001 <= true <= float(job["spent_max_usd"]) + 0.001
    assert how == "release" or float(job["spent_usd"]) == pytest.approx(true, abs=0.005)


def test_the_range_of_a_finished_job_covers_its_pod_that_was_started_again(world):
    world.batch()
    pod = world.pod(volume=20)
    world.passes()
    world.runpod.stop_pod(pod)
    world.run(MINUTE)
    world.runpod.start_pod(pod)
    world.skip(40)
    world.runpod.faults[:] = [Fault("GET", Response(503))]
    world.call("POST", "/jobs/render-1/finish", {})
    world.runpod.faults[:] = [Fault("POST", Response(503))]
    for _ in range(3):
        job, cost = world.job(), world.runpod.running_cost_of(pod)
        assert float(job["spent_min_usd"]) <= cost <= float(job["spent_max_usd"])
        world.run(MINUTE)
