"""Interleavings and half answers that once broke a promise."""

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent
from tests.harness.world import IN_MEMORY, MINUTE
from tests.stack.test_resume import paused

NO_LEASES = {"leases": [], "pagination": {"next_key": None, "total": "0"}}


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


def test_a_finish_during_a_pauses_close_keeps_the_workload_held(world):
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


@pytest.mark.parametrize("transferred", [0, 1000])
def test_a_node_that_leaves_out_a_lease_proves_no_loss(world, transferred):
    dseq = world.akash.deploy(deposit=50_000_000, transferred=transferred)
    world.service(rentals=[dseq])
    world.passes()
    world.akash.faults.append(Fault("leases/list", Response(200, NO_LEASES)))
    world.run(MINUTE + 5)
    job = world.job("agent-1")
    assert (job["state"], job["health"]) == ("running", "unknown")
    world.akash.faults.clear()
    world.run(MINUTE)
    assert world.job("agent-1")["health"] == "ok"


@pytest.mark.parametrize("aborted", [False, True])
def test_a_launch_is_not_given_up_before_a_read_shows_that_nothing_came_of_it(world, aborted):
    paused(world, "runpod")
    world.runpod.faults += [
        Fault("POST /v2/pods$", drop=True, after_effect=True),
        Fault("GET", Response(400)),
    ]
    world.call("POST", "/jobs/app/resume")
    world.run(4 * MINUTE + 30)
    for execution in world.workflows.running() if aborted else ():
        execution.status = "ABORTED"
    world.run(MINUTE + 10)
    assert world.job("app")["state"] == "resuming"
    world.runpod.faults.clear()
    world.run(MINUTE)
    assert (world.job("app")["state"], len(world.runpod.pod_ids())) == ("running", 1)


@pytest.mark.skipif(not IN_MEMORY, reason="MiniStack's index cannot lag")
def test_a_lagging_index_lets_no_top_up_pass_a_hard_cap(world):
    dseq = world.akash.deploy(deposit=600_000)
    world.inventory("agents", [dseq])
    world.passes()
    world.deployment.table.freeze_index()
    world.batch(cap="1", account="agents", rentals=[dseq])
    world.configure(agents={"top_up": {"to": "48h"}})
    world.passes()
    assert sum(world.akash.deposits(dseq)) <= 400_000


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


def test_an_agent_with_an_absurd_uptime_still_gets_its_orders(world):
    agent = Agent(world, world.batch()["pod_env"], world.pod())
    assert agent.report(uptime_seconds=2**63 - 1).json()["interval_seconds"] == 120
