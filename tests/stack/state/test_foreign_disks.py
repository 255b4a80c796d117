"""A restore never replaces a disk with unrelated data unless the owner asks."""

import pytest

from leaseguard_local.simulators.runpod.api.access import WRITE_KEY
from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent, loopback, unzipped
from tests.harness.world import DAY, MINUTE

gateway = pytest.fixture(logged_in, autouse=True)
PATHS = {"paths": ["/data"]}


def edit(world, pod, env):
    loopback.patch(
        f"{world.runpod.endpoint}/pods/{pod}",
        json={"env": env},
        headers={"authorization": f"Bearer {WRITE_KEY}"},
    ).raise_for_status()


def paused(world, **pod):
    env = world.batch("app", snapshot=PATHS)["pod_env"]
    Agent(world, env, world.runpod.create_pod(cost="1", env=env, **pod), b"epoch 1")
    world.passes()
    run("pause app")
    return env


def two_pods_of_which_one_is_stopped(world, snapshot_first):
    env = world.batch("app", snapshot=PATHS)["pod_env"]
    pods = [world.runpod.create_pod(cost="1", env=env, volume=20) for _ in range(2)]
    first, _ = (Agent(world, env, pod, b"v1") for pod in pods)
    world.passes()
    if snapshot_first:
        run("snapshot app")
    older = world.job("app")["snapshot"]
    first.data = b"final result"
    world.runpod.stop_pod(pods[0])
    world.passes()
    run("pause app")
    return first, older


def archives(world):
    return {
        unzipped(
            loopback.get(
                world.call("GET", f"/jobs/app/snapshots/{each['id']}", member=member["member"])[
                    "url"
                ]
            ).content
        )
        for each in world.call("GET", "/jobs/app/snapshots")["snapshots"]
        for member in each["members"]
    }


@pytest.mark.parametrize("revision", [1, 2])
@pytest.mark.parametrize("resume", [False, True])
def test_a_network_volume_is_kept_though_its_agent_reports_before_any_pass(world, resume, revision):
    env = paused(world)
    if resume:
        run("resume app")
    pod = world.runpod.create_pod(cost="1", env=env, network_volume=world.runpod.create_volume(9))
    agent = Agent(world, env, pod, b"datasets", revision=revision)
    world.run(2 * MINUTE + 5)
    assert (agent.data, agent.phase, len(world.emails("empty start"))) == (
        b"datasets",
        "running",
        1,
    )


def test_a_pod_that_no_pass_can_see_starts_all_the_same(world):
    env = paused(world)
    world.runpod.faults.append(Fault("GET", Response(400)))
    agent = Agent(world, env, world.runpod.create_pod(cost="1", env=env), b"")
    world.run(3 * MINUTE + 10)
    assert (agent.data, agent.restores) == (b"epoch 1", ["fill"])


def test_the_jobs_own_network_volume_raises_no_alert(world):
    volume = world.runpod.create_volume(9)
    env = paused(world, network_volume=volume)
    agent = Agent(world, env, world.runpod.create_pod(env=env, network_volume=volume), b"epoch 2")
    world.run(2 * MINUTE + 5)
    assert (agent.data, world.findings("empty_start")) == (b"epoch 2", [])


@pytest.mark.parametrize("bind", [False, True])
def test_an_old_pod_that_is_started_for_a_job_keeps_its_volume_disk(world, bind):
    old = world.runpod.create_pod(cost="0.2", age_seconds=3 * DAY, volume=50)
    world.passes()
    world.runpod.stop_pod(old)
    env = paused(world)
    if bind:
        run(f"bind app --rental {old}")
    edit(world, old, env)
    world.runpod.start_pod(old)
    agent = Agent(world, env, old, b"three days of work")
    world.run(2 * MINUTE + 5)
    assert (agent.data, len(world.emails("empty start"))) == (b"three days of work", 1)


def test_going_back_on_a_network_volume_asks_first_even_after_a_clean_pause(world):
    paused(world, network_volume=world.runpod.create_volume(9))
    assert "network volume" in run(f"resume app --snapshot {world.job('app')['snapshot']}", 4).said


def test_going_back_spares_a_pod_that_the_pause_did_not_save(world):
    agent, older = two_pods_of_which_one_is_stopped(world, snapshot_first=True)
    run(f"resume app --snapshot {older} --no-wait")
    world.run(20)
    world.runpod.start_pod(agent.rental)
    agent.restart()
    world.run(MINUTE + 10)
    assert (agent.data, agent.restores) == (b"final result", ["fill"])


@pytest.mark.parametrize("command", ["close render/{} --discard", "finish app --discard"])
def test_a_prompt_says_that_the_snapshot_lacks_the_pod(world, command):
    agent, _ = two_pods_of_which_one_is_stopped(world, snapshot_first=False)
    said = run(command.format(agent.rental), 4, typed="n\n").said
    assert f"No snapshot holds the files of {agent.rental}." in said


@pytest.mark.parametrize("snapshot_meanwhile", [False, True])
@pytest.mark.slow
def test_a_blank_database_whose_agent_comes_late_displaces_nothing(world, snapshot_meanwhile):
    old = world.akash.deploy(deposit=10**8, volumes=(1, 1))
    env = world.service("app", rentals=[old], snapshot=PATHS)["pod_env"]
    for member, data in (("web", b"uploads"), ("db", b"rows")):
        Agent(world, env, old, data, member=member, volumes=1)
    world.passes()
    run("pause app")
    new = world.akash.deploy(deposit=10**8, volumes=(1, 1), age_blocks=200)
    run(f"bind app --rental {new}")
    Agent(world, env, new, b"", member="web", volumes=1)
    world.run(MINUTE + 5)
    if snapshot_meanwhile:
        run("snapshot app", 1)
    world.akash.update(new, manifest_hash=bytes(32))
    world.passes()
    Agent(world, env, new, b"blank", member="db", volumes=1)
    world.run(MINUTE + 5)
    for _ in range(3):
        run("snapshot app")
    assert b"rows" in archives(world)
    assert len(world.findings("empty_start")) == 1


@pytest.mark.parametrize(("cap", "is_bound"), [("50", True), ("5", False)])
def test_an_old_pod_that_is_given_a_jobs_variables_is_not_ended_at_once(world, cap, is_bound):
    pod = world.runpod.create_pod(cost="0.2", age_seconds=3 * DAY)
    world.passes()
    env = world.batch("app", snapshot=PATHS, cap_usd=cap)["pod_env"]
    edit(world, pod, env)
    Agent(world, env, pod)
    world.run(3 * MINUTE)
    assert world.runpod.is_billing(pod)
    assert bool(world.emails("rental refused")) != is_bound
