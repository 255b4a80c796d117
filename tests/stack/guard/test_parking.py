"""A close that is stuck or under the hold costs little, and continues as soon as it can."""

import pytest

from leaseguard_local.simulators.runpod import WRITE_KEY
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent, Backend
from tests.harness.world import HOUR, MINUTE


def transitions_in(world, minutes):
    def count():
        return sum(len(run.history) for run in world.workflows.executions.values())

    before = count()
    world.run(minutes * MINUTE)
    return count() - before


def past_its_runtime(world, cost, **terms):
    env = world.batch(cap="5000", max_runtime="1h", **terms)["pod_env"]
    return world.pod(cost=cost, age_seconds=57 * MINUTE), env


@pytest.mark.parametrize("terms", [{}, {"snapshot": {"paths": ["/data"]}}])
@pytest.mark.slow
def test_under_the_hold_no_workflow_runs_and_the_close_follows_its_end(world, terms):
    world.call("PUT", "/hold", {"on": True})
    pod, env = past_its_runtime(world, "48", **terms)
    if terms:
        Agent(world, env, pod, b"work")
    world.run(7 * MINUTE)
    assert (transitions_in(world, 10), world.workflows.running()) == (0, [])

    world.call("PUT", "/hold", {"on": False})
    world.run(MINUTE + 15)
    assert (world.runpod.is_billing(pod), world.events("job.restarted")) == (False, [])


@pytest.mark.slow
@pytest.mark.parametrize("asks", [False, True])
def test_a_job_that_came_due_under_the_hold_is_saved_before_it_is_closed(world, asks):
    world.call("PUT", "/hold", {"on": True})
    pod, env = past_its_runtime(world, "48", snapshot={"paths": ["/data"]})
    Agent(world, env, pod, b"work")
    world.run(30 * MINUTE)
    if asks:
        world.call("POST", "/jobs/render-1/snapshot")
        world.run(3 * MINUTE)
        assert (bool(world.job()["snapshot"]), world.runpod.is_billing(pod)) == (True, True)

    world.call("PUT", "/hold", {"on": False})
    world.run(4 * MINUTE)
    assert world.events("job.closing")[0]["evidence"]["warrant"] == "verified"
    assert world.runpod.ended_by(pod) == WRITE_KEY


def test_a_job_that_cannot_save_after_the_hold_is_closed_when_its_time_to_save_is_up(world):
    world.call("PUT", "/hold", {"on": True})
    pod, _ = past_its_runtime(world, "48", snapshot={"paths": ["/data"]})
    world.run(10 * MINUTE)
    world.call("PUT", "/hold", {"on": False})
    world.run(8 * MINUTE + 10)
    assert not world.runpod.is_billing(pod)


def test_a_close_of_a_rental_with_no_job_is_parked_too(world):
    pod = world.runpod.create_pod()
    world.passes()
    world.call("POST", f"/accounts/render/rentals/{pod}/close", {"discard": True})
    world.call("PUT", "/hold", {"on": True})
    world.run(3 * MINUTE)
    assert (transitions_in(world, 5), world.runpod.is_billing(pod)) == (0, True)

    world.call("PUT", "/hold", {"on": False})
    world.run(MINUTE + 5)
    assert not world.runpod.is_billing(pod)


def test_a_parked_job_that_is_extended_a_little_still_ends_on_time(world):
    world.call("PUT", "/hold", {"on": True})
    pod, _ = past_its_runtime(world, "48")
    world.run(7 * MINUTE + 5)
    world.call("PUT", "/hold", {"on": False})
    world.call("PATCH", "/jobs/render-1", {"max_runtime": "3880s"})
    world.run(35)
    assert (world.runpod.is_billing(pod), world.events("job.restarted")) == (False, [])


@pytest.mark.parametrize(("cost", "least", "most"), [("48", 29, 31), ("0.20", 2, 3)])
@pytest.mark.slow
def test_a_stuck_close_is_tried_less_often_the_less_its_rental_costs(world, cost, least, most):
    past_its_runtime(world, cost)
    world.runpod.faults.append(Fault("DELETE", Response(500)))
    world.run(5 * MINUTE)
    world.skip(3 * HOUR)
    world.run(2 * MINUTE)
    before = len(world.workflows.executions)
    assert transitions_in(world, 30) <= 12 * most
    assert least <= len(world.workflows.executions) - before <= most
    assert world.findings("close_failing")


def test_a_new_key_is_tried_at_once(world):
    pod, _ = past_its_runtime(world, "0.20")
    world.runpod.expire_key(WRITE_KEY)
    world.run(5 * MINUTE)
    world.skip(3 * HOUR)
    world.run(2 * MINUTE)

    world.secrets["RUNPOD_WRITE_KEY"] = "rpa_new"
    world.runpod.add_key("rpa_new", ["pods:read", "pods:write"])
    world.configure()
    world.run(MINUTE + 5)
    assert not world.runpod.is_billing(pod)


def test_a_hook_that_takes_no_release_is_asked_less_often_and_gets_it_in_the_end(world):
    backend = world.endpoint(("hooks", "db"), Backend())
    world.service(
        "app", "render", rentals=[world.runpod.create_pod(cost="0.1")], snapshot={"hook": "db"}
    )
    world.passes()
    backend.faults.append(Fault("", Response(500)))
    world.call("POST", "/jobs/app/pause")
    world.run(MINUTE)
    world.skip(3 * HOUR)
    world.run(MINUTE)
    world.skip(3 * HOUR)
    world.run(MINUTE)
    assert 0 < transitions_in(world, 20) < 20

    backend.faults.clear()
    world.run(16 * MINUTE)
    assert backend.types()[-1] == "snapshot.release"
