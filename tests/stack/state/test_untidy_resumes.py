"""Resumes of several members, while people use the provider's console and change the job."""

import pytest
import yaml

from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent
from tests.harness.world import DAY, HOUR, MINUTE
from tests.stack.state.test_foreign_disks import PATHS, edit
from tests.stack.state.test_members import SDL, lease, redeploy, web_and_db
from tests.stack.state.test_resume import POD

gateway = pytest.fixture(logged_in, autouse=True)


def start(world, *volumes, **job):
    env = world.batch("app", snapshot=PATHS, launch={"runpod": POD}, **job)["pod_env"]
    pods = [world.runpod.create_pod(cost="1", env=env, volume=size) for size in volumes]
    agents = [Agent(world, env, pod, pod.encode()) for pod in pods]
    world.passes()
    return env, agents


def billing(world):
    return {pod: world.runpod.is_billing(pod) for pod in world.runpod.pod_ids()}


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_failed_launch_spares_a_pod_that_was_bound_meanwhile(world, is_stopped):
    mine = world.runpod.create_pod(cost="0.2", age_seconds=3 * DAY, volume=100)
    start(world, 0)
    if is_stopped:
        world.runpod.stop_pod(mine)
    run("pause app")
    run("resume app --no-wait")
    world.run(MINUTE)
    run(f"bind app --rental {mine}")
    world.skip(40 * MINUTE)
    world.run(2 * MINUTE)
    assert (billing(world)[mine], len(world.emails("resume failed"))) == (not is_stopped, 1)


def test_a_pod_that_joins_with_its_own_files_is_a_member_of_its_own(world):
    env, (first,) = start(world, 20)
    run("snapshot app")
    pod = world.runpod.create_pod(cost="0.2", volume=50, age_seconds=2 * DAY)
    world.passes()
    run(f"bind app --rental {pod}")
    edit(world, pod, env)
    second = Agent(world, env, pod, b"shard 2")
    world.run(20)
    assert "No snapshot holds" in run(f"close render/{pod} --discard", 4).said
    run("pause app")
    run("resume app --no-wait")
    world.run(10)
    first.restart()
    second.restart()
    world.run(30)
    assert (second.data, world.job("app")["state"]) == (b"shard 2", "running")


def test_going_back_asks_before_it_replaces_a_path_that_is_no_longer_saved(world):
    start(world, 20)
    run("snapshot app")
    older = world.job("app")["snapshot"]
    run("amend app --snapshot-path /data/checkpoints --yes")
    run("pause app")
    assert "erases any work" in run(f"resume app --snapshot {older}", 4).said


@pytest.mark.parametrize("how", ["a look after a pause", "one after the other"])
def test_a_resume_starts_every_stopped_member_and_launches_nothing(world, how):
    _, (first, second) = start(world, 20, 20)
    if how == "a look after a pause":
        run("pause app")
        world.runpod.start_pod(second.rental)
    else:
        run("snapshot app")
        world.runpod.stop_pod(first.rental)
    world.run(MINUTE + 5)
    world.runpod.stop_pod(second.rental)
    world.run(MINUTE + 5)
    run("resume app --no-wait")
    world.run(20)
    assert billing(world) == {first.rental: True, second.rental: True}


def test_a_look_at_an_earlier_pod_does_not_drop_the_one_that_a_cap_stopped(world):
    pods = [world.runpod.create_pod(cost="6", volume=20) for _ in range(2)]
    world.batch("app", cap="0.5", rentals=pods)
    world.passes()
    world.runpod.stop_pod(pods[0])
    world.run(6 * MINUTE)
    world.runpod.start_pod(pods[0])
    world.run(2 * MINUTE)
    run("raise app 20")
    run("resume app")
    assert world.runpod.is_billing(pods[1])


def test_a_collection_of_some_members_does_not_pass_for_a_resume_of_all(world):
    _, (kept, _) = start(world, 20, 0)
    run("pause app")
    run("collect app")
    kept.restart()
    world.run(20)
    assert "leaseguard pause app" in run("resume app", 4).said
    run("pause app")
    run("resume app --no-wait")
    world.run(20)
    assert list(billing(world).values()) == [True, True]
    assert "and launches 1 more" in world.events("job.resuming")[-1]["message"]


def test_an_old_pod_is_not_left_to_the_limits_in_its_new_variables(world):
    pod = world.runpod.create_pod(cost="0.2", age_seconds=3 * DAY)
    world.passes()
    env = world.batch("app")["pod_env"]
    edit(world, pod, env)
    assert Agent(world, env, pod).report(phase="ending").json()["deadline"]["in_seconds"] > MINUTE


@pytest.mark.parametrize("is_seen", [False, True])
def test_the_default_runtime_spares_a_marked_pod_that_a_person_names(world, is_seen):
    pod = world.runpod.create_pod(cost="1", env=world.batch("app")["pod_env"])
    world.run(MINUTE * is_seen + 1)
    run(f"bind app --rental {pod}")
    world.run(MINUTE)
    world.skip(5 * HOUR)
    world.run(2 * MINUTE)
    assert world.runpod.is_billing(pod)


def test_a_service_that_was_dropped_gets_no_lease_of_its_own(world):
    world.use_console()
    db_alone = yaml.safe_load(SDL)
    del db_alone["services"]["web"], db_alone["deployment"]["web"]
    launch = {"sdl": yaml.safe_dump(db_alone), "max_usd_per_hour": "1", "deposit_usd": "20"}
    dseq, env = lease(world, launch={"akash": launch})
    web_and_db(world, env, dseq)
    world.passes()
    world.console.on_lease = lambda new: Agent(world, env, new, b"", member="db", volumes=1)
    for _ in range(2):
        run("pause app")
        run("resume app --no-wait")
        world.run(MINUTE)
        world.skip(40 * MINUTE)
        world.run(MINUTE + 10)
    assert sum(map(world.akash.is_billing, world.akash.dseqs())) == 1


def test_the_one_service_that_had_no_name_gets_its_state_once_it_has_one(world):
    dseq, env = lease(world)
    Agent(world, env, dseq, b"uploads", member="web", volumes=1)
    Agent(world, env, dseq, b"rows", revision=1)
    world.passes()
    run("pause app")
    assert [agent.data for agent in redeploy(world, env)[1]] == [b"uploads", b"rows"]


@pytest.mark.parametrize("is_first", [False, True])
def test_an_added_service_never_gets_anothers_files_untold(world, is_first):
    dseq, env = lease(world, volumes=(1,))
    Agent(world, env, dseq, b"rows", member="db", volumes=1)
    world.passes()
    run("pause app")
    new = world.akash.deploy(deposit=10**8, volumes=(1, 0))
    run(f"bind app --rental {new}")
    kinds = [{"member": "db", "volumes": 1}, {"revision": 1}][:: -1 if is_first else 1]
    agents = {kind.get("member"): Agent(world, env, new, b"", **kind) for kind in kinds}
    world.run(MINUTE)
    is_told = any("may be another's" in each["message"] for each in world.events("job.restored"))
    assert (agents["db"].data, agents[None].data == b"" or is_told) == (b"rows", True)


def test_a_resume_does_not_give_up_on_a_restored_lease_while_the_chain_is_unreadable(world):
    dseq, env = lease(world)
    web_and_db(world, env, dseq)
    world.passes()
    run("pause app")
    run("resume app")
    world.akash.faults.append(Fault("", Response(503)))
    new, _ = redeploy(world, env)
    world.skip(35 * MINUTE)
    world.run(2 * MINUTE)
    world.akash.faults.clear()
    world.run(2 * MINUTE)
    assert (world.akash.is_billing(new), world.job("app")["state"]) == (True, "running")


@pytest.mark.slow
def test_a_resume_ends_though_a_lease_that_nobody_named_was_restored(world):
    dseq, env = lease(world)
    web_and_db(world, env, dseq)
    world.passes()
    run("pause app")
    run("resume app")
    unnamed = world.akash.deploy(deposit=10**8, volumes=(1, 1))
    web_and_db(world, env, unnamed, data=False)
    world.run(37 * MINUTE)
    assert (world.job("app")["state"], world.akash.is_billing(unnamed)) == ("paused", True)


def test_a_failed_resume_still_says_to_start_a_pod_that_the_guard_cannot(world):
    pod = world.runpod.create_pod(cost="1", network_volume=world.runpod.create_volume(9))
    world.service("app", account="render", rentals=[pod])
    world.passes()
    world.runpod.stop_pod(pod)
    world.passes()
    run("resume app")
    world.skip(HOUR)
    world.run(MINUTE)
    assert f"start {pod} at RunPod" in world.events("job.resume_failed")[0]["action"]


def test_a_failed_member_closes_nothing_while_another_is_still_being_restored(world):
    dseq, env = lease(world)
    web_and_db(world, env, dseq)
    world.passes()
    run("pause app")
    run("resume app --no-wait")
    env = world.call("POST", "/jobs/app/attempts")["pod_env"]
    new = world.akash.deploy(deposit=10**8, volumes=(1, 1))
    run(f"bind app --rental {new}")
    web = Agent(world, env, new, b"", member="web", volumes=1)
    web.alive = False
    assert web.report().json()["restore"]

    Agent(world, env, new, b"", "restore", member="db", volumes=1)
    world.run(20)
    web.alive = True
    web.restart()
    world.run(MINUTE)
    assert (world.akash.is_billing(new), web.data) == (True, b"uploads")
