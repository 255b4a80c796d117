"""A job's variables in a rental that is not the job's give it no power over that rental."""

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent

gateway = pytest.fixture(logged_in)
PATHS = {"paths": ["/data"]}


def spent_batch(world, **pod):
    env = world.batch("spent", cap="1")["pod_env"]
    world.runpod.create_pod(cost="48", env=env, **pod)
    world.passes()
    world.run(100)
    assert world.job("spent")["state"] == "budget_exceeded"
    return env


@pytest.mark.parametrize("whose", ["nobody's", "another job's"])
def test_a_restore_overwrites_no_lease_that_may_hold_other_work(world, whose):
    old = world.akash.deploy(deposit=10**8, volumes=(1,))
    env = world.service("paused", rentals=[old], snapshot=PATHS)["pod_env"]
    Agent(world, env, old, b"rows", member="db", volumes=1)
    world.passes()
    world.call("POST", "/jobs/paused/pause", {})
    world.run(60)
    assert world.job("paused")["state"] == "paused"

    age = 5000 if whose == "nobody's" else 0
    other = world.akash.deploy(deposit=10**8, volumes=(1,), age_blocks=age)
    if whose == "another job's":
        world.service("other", rentals=[other])
    world.passes()
    agent = Agent(world, env, other, b"newer work", member="db", volumes=1)
    world.run(10)
    assert (agent.phase, agent.data) == ("running", b"newer work")


def test_a_spent_job_neither_freezes_nor_ends_a_pod_of_another(world):
    env = spent_batch(world)
    pod = world.runpod.create_pod(cost="1", env=env)
    world.batch("other", rentals=[pod])
    agent = Agent(world, env, pod)
    world.run(5)
    assert (agent.orders["hold"], agent.orders["deadline"]["in_seconds"]) == (False, None)
    assert world.runpod.is_billing(pod)


def test_a_pod_that_no_read_has_shown_is_told_to_stop_and_so_keeps_any_disk(world):
    env = spent_batch(world, volume=20)
    world.runpod.faults.append(Fault("GET", Response(500)))
    agent = Agent(world, env, world.runpod.create_pod(cost="1", env=env, volume=50))
    world.run(1)
    assert agent.orders["deadline"] == {"in_seconds": 0, "ending": "stop"}


@pytest.mark.usefixtures("gateway")
def test_a_finish_warns_of_a_pod_that_no_pass_has_seen_and_tells_of_its_end(world):
    pod = world.runpod.create_pod(cost="1", env=world.batch()["pod_env"], age_seconds=30)
    said = " ".join(run("finish render-1 --yes").said.split())
    assert "is not listed here, is ended too, which may erase" in said
    world.run(130)
    assert not world.runpod.is_billing(pod)
    assert any(pod in email.body for email in world.emails())


def test_a_launch_after_the_first_job_has_finished_between_two_passes_is_an_orphan(world):
    env = world.batch()["pod_env"]
    world.call("POST", "/jobs/render-1/finish", {})
    world.skip(5)
    world.runpod.create_pod(cost="48", env=env)
    world.passes()
    world.skip(3600)
    world.passes()
    assert "orphan" in [finding["kind"] for finding in world.findings()]
