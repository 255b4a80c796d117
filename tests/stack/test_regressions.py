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
