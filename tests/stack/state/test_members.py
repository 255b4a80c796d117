"""Promise 2 with several members: each is saved, verified and restored, or none is closed."""

from pathlib import Path

import pytest
import yaml

from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent, unzipped
from tests.harness.world import HOUR, MINUTE
from tests.stack.state.test_resume import POD

gateway = pytest.fixture(logged_in, autouse=True)
PATHS = {"paths": ["/data"]}
SDL = """
version: "2.0"
services: {web: {image: web}, db: {image: db}}
profiles:
  placement: {dcloud: {pricing: {app: {denom: uact, amount: 5000}}}}
deployment: {web: {dcloud: {profile: app, count: 1}}, db: {dcloud: {profile: app, count: 1}}}
"""


def lease(world, volumes=(1, 1), **job):
    dseq = world.akash.deploy(deposit=10**8, volumes=volumes)
    return dseq, world.service("app", rentals=[dseq], snapshot=PATHS, **job)["pod_env"]


def web_and_db(world, env, dseq, data=True, **db):
    return [
        Agent(world, env, dseq, b"uploads" * data, member="web", volumes=1),
        Agent(world, env, dseq, b"rows" * data, **{"member": "db", "volumes": 1} | db),
    ]


def four_pods(world, flaws=(None,) * 4, names=(None,) * 4, pod=None, **job):
    env = world.batch("app", snapshot=PATHS, **job)["pod_env"]
    pods = [world.pod("app", cost="12", **pod or {}) for _ in flaws]
    agents = [
        Agent(world, env, id_, f"shard {n}".encode(), flaws[n], member=names[n])
        for n, id_ in enumerate(pods)
    ]
    world.passes()
    return env, agents


def pause(world, seconds=40):
    world.call("POST", "/jobs/app/pause")
    world.run(seconds)
    return world.job("app")["state"]


def boot_new_pods(world, env=None):
    agents = []
    world.runpod.on_start = lambda pod: agents.append(
        Agent(world, (env or {}) | world.runpod.env_of(pod), pod, b"")
    )
    return agents


def test_both_services_of_a_lease_are_saved_and_each_gets_its_own_back(world):
    world.use_console()
    dseq, env = lease(world, launch={"akash": {"sdl": SDL, "max_usd_per_hour": "1"}})
    web_and_db(world, env, dseq)
    world.passes()
    assert (pause(world), world.akash.is_open(dseq)) == ("paused", False)
    run("snapshots download app")
    assert {p.name.split("-")[-1]: unzipped(p.read_bytes()) for p in Path().glob("*.tar.gz")} == {
        "web.tar.gz": b"uploads",
        "db.tar.gz": b"rows",
    }

    agents = []

    def boot(new):
        for service in reversed(yaml.safe_load(world.console.sdl(new))["services"].values()):
            agents.append(Agent(world, dict(e.split("=", 1) for e in service["env"]), new, b""))

    world.console.on_lease = boot
    run("resume app")
    assert {agent.member: agent.data for agent in agents} == {"web": b"uploads", "db": b"rows"}
    assert not [email for email in world.emails() if "restored" in email.subject]


@pytest.mark.parametrize("flaw", ["fails", "corrupt", "killed", "hangs", "silent"])
def test_one_member_that_is_not_saved_keeps_the_lease_open(world, flaw):
    dseq, env = lease(world)
    web, db = web_and_db(world, env, dseq, flaw=flaw)
    world.passes()
    db.alive = flaw != "silent"
    pause(world, 20)
    world.skip(7 * MINUTE)
    world.run(MINUTE + 15)
    assert (world.job("app")["state"], world.akash.is_billing(dseq), web.phase) == (
        "running",
        True,
        "running",
    )
    assert "member db" in world.emails("snapshot failed")[0].body


@pytest.mark.parametrize("revision", [1, 2])
def test_a_volume_with_no_agent_is_told_early_and_blocks_the_pause(world, revision):
    dseq, env = lease(world, volumes=(0, 1))
    Agent(world, env, dseq, member="web", volumes=0, revision=revision)
    world.passes()
    assert (pause(world, 4 * MINUTE), world.akash.is_billing(dseq)) == ("running", True)
    world.skip(15 * MINUTE)
    world.passes()
    assert "0 of the 1 persistent volumes" in world.findings("cannot_save")[0]["message"]
    assert world.api.post("/v1/jobs/app/pause").status_code == 409


def test_a_path_that_misses_the_volume_blocks_the_pause_at_once(world):
    dseq, env = lease(world, volumes=(1,), cap_usd="100")
    Agent(world, env, dseq, member="db", volumes=0)
    world.run(MINUTE + 5)
    assert world.emails("cannot save")
    assert "As things stand it would fail" in world.job("app")["at_stake"]


def test_a_service_with_no_volume_needs_no_agent(world):
    dseq, env = lease(world, volumes=(0, 1))
    Agent(world, env, dseq, member="db", volumes=1)
    world.run(3 * MINUTE)
    assert (pause(world), world.findings("cannot_save")) == ("paused", [])


@pytest.mark.parametrize("volumes", [(0, 0), (1, 1), (0,)])
@pytest.mark.parametrize("warning", [0, 5 * MINUTE])
def test_two_agents_that_cannot_name_their_member_block_the_pause(world, volumes, warning):
    dseq, env = lease(world, volumes=volumes)
    for data in (b"uploads", b"rows"):
        Agent(world, env, dseq, data, revision=1, eager=False)
    world.passes()
    world.run(warning)
    if warning:
        assert "several containers report as" in world.findings("cannot_save")[0]["message"]
    world.api.post("/v1/jobs/app/pause")
    world.run(4 * MINUTE)
    assert (world.job("app")["state"], world.akash.is_billing(dseq)) == ("running", True)


def test_a_second_agent_that_the_guard_has_not_heard_yet_blocks_it_too(world):
    dseq, env = lease(world, volumes=(0, 0))
    Agent(world, env, dseq, revision=1)
    world.passes()
    pause(world, 100)
    Agent(world, env, dseq, revision=1)
    world.run(2 * MINUTE)
    assert world.akash.is_billing(dseq)


def test_a_restart_is_not_taken_for_a_second_agent(world):
    dseq, env = lease(world, volumes=(1,))
    agent = Agent(world, env, dseq, revision=1)
    world.run(MINUTE)
    for _ in range(3):
        earlier = agent.boot
        agent.restart()
        world.run(2)
        agent.report(boot=earlier)  # This report was already in flight.
        world.run(30)
    assert pause(world) == "paused"


def test_a_new_image_that_names_its_members_unblocks_the_pause(world):
    dseq, env = lease(world)
    old = [Agent(world, env, dseq, revision=1) for _ in range(2)]
    world.run(2 * MINUTE)
    for agent in old:
        agent.alive = False
    web_and_db(world, env, dseq)
    world.run(2 * MINUTE)
    assert (world.findings("cannot_save"), pause(world)) == ([], "paused")


def test_a_service_that_an_update_removed_is_not_waited_for(world):
    dseq, env = lease(world, volumes=(1, 0))
    Agent(world, env, dseq, member="db", volumes=1)
    worker = Agent(world, env, dseq, member="worker", volumes=0)
    world.run(MINUTE)
    worker.alive = False
    world.akash.update(dseq, manifest_hash=bytes(32))
    world.run(4 * MINUTE)
    assert pause(world) == "paused"


def test_four_pods_are_each_saved_at_the_cap(world):
    _, agents = four_pods(world, pod={"age_seconds": 56 * MINUTE})
    world.run(3 * MINUTE)
    (snapshot,) = world.call("GET", "/jobs/app/snapshots")["snapshots"]
    assert (world.job("app")["state"], snapshot["clean"], len(snapshot["members"])) == (
        "budget_exceeded",
        True,
        4,
    )
    assert sum(world.runpod.cost_of(agent.rental) for agent in agents) <= 50


@pytest.mark.parametrize("flaw", ["fails", "hangs", "killed"])
def test_a_hard_limit_saves_the_members_that_it_can(world, flaw):
    four_pods(world, (None, flaw, None, None), pod={"age_seconds": 61 * MINUTE})
    world.run(2 * MINUTE)
    snapshot = world.call("GET", "/jobs/app/snapshots")["snapshots"][0]
    assert (world.runpod.pod_ids(), snapshot["clean"]) == ([], False)
    assert sum(not member["flaw"] for member in snapshot["members"]) == 3
    assert "not saved" in world.emails("budget exceeded")[0].body


@pytest.mark.parametrize("names", [(None,) * 4, ("a", "b", "c", "d")])
def test_launch_brings_back_one_pod_for_each_member(world, names):
    four_pods(world, names=names, launch={"runpod": POD})
    assert pause(world) == "paused"
    agents = boot_new_pods(world)
    run("resume app")
    assert sorted(agent.data for agent in agents) == [f"shard {n}".encode() for n in range(4)]
    agents.sort(key=lambda agent: agent.data)
    assert [agent.member for agent in agents] == [name or "main" for name in names]


def test_stopped_pods_each_get_their_own(world):
    env, before = four_pods(world, pod={"volume": 10})
    assert pause(world) == "paused"
    after = boot_new_pods(world, env)
    run("resume app")
    assert {a.rental: a.data for a in after} == {a.rental: a.data for a in before}


def test_a_pod_that_replaces_one_of_several_gets_that_ones_state(world):
    env, agents = four_pods(world)
    run("snapshot app")
    world.runpod.terminate_pod(agents[2].rental)
    new = Agent(world, env, world.pod("app"), b"")
    world.run(70)
    assert (new.data, new.phase) == (b"shard 2", "running")


def test_a_resume_that_restores_only_some_members_erases_none_of_their_new_work(world):
    four_pods(world)
    pause(world)
    world.call("POST", "/jobs/app/resume")
    env = world.call("POST", "/jobs/app/attempts")["pod_env"]
    only = Agent(world, env, world.pod("app", cost="1"), b"")
    world.run(2 * MINUTE)
    world.skip(HOUR)
    world.run(2 * MINUTE)
    assert (world.job("app")["state"], world.runpod.is_billing(only.rental)) == ("running", True)
    assert "without members" in world.findings("restore_failed")[0]["message"]


def test_a_member_with_nothing_to_restore_is_told_so(world):
    dseq, env = lease(world, volumes=(1, 0))
    Agent(world, env, dseq, b"rows", member="db", volumes=1)
    Agent(world, env, dseq, b"", member="web", volumes=0)
    world.passes()
    assert pause(world) == "paused"
    world.call("POST", "/jobs/app/resume")
    new = world.akash.deploy(deposit=10**8, volumes=(1, 0))
    world.call("PATCH", "/jobs/app", {"rentals": [new]})
    web, db = web_and_db(world, env, new, data=False)
    world.run(70)
    assert (web.orders["restore_due"], web.data, db.data) == (False, b"", b"rows")
    assert world.job("app")["state"] == "running"


def test_a_member_that_gains_a_name_keeps_its_state(world):
    dseq, env = lease(world, volumes=(1,))
    Agent(world, env, dseq, b"rows", revision=1)
    world.passes()
    pause(world)
    new = world.akash.deploy(deposit=10**8)
    world.call("PATCH", "/jobs/app", {"rentals": [new]})
    agent = Agent(world, env, new, b"", member="db")
    world.run(70)
    assert (agent.data, world.job("app")["health"]) == (b"rows", "ok")


def test_an_sdl_whose_command_bypasses_the_agent_is_said_so_at_registration(world):
    world.use_console()
    sdl = SDL.replace("{image: db}", "{image: db, command: [postgres]}")
    launch = {"akash": {"sdl": sdl, "max_usd_per_hour": "1"}}
    (warning,) = world.service("app", snapshot=PATHS, launch=launch)["warnings"]
    assert "service db" in warning


def test_an_agent_cannot_have_a_later_rental_write_elsewhere(world):
    dseq, env = lease(world, volumes=(0,))
    agent = Agent(world, env, dseq, flaw="hangs")
    world.passes()
    pause(world, 15)
    agent.snapshot |= {"state": "uploaded", "paths": ["/data", "/etc"]}
    world.run(15)
    assert "other paths" in world.job("app")["snapshot_error"]


def redeploy(world, env, data=False):
    dseq = world.akash.deploy(deposit=10**8, volumes=(1, 1))
    run(f"bind app --rental {dseq}")
    agents = web_and_db(world, env, dseq, data=data)
    world.run(MINUTE + 10)
    return dseq, agents


@pytest.mark.parametrize("survivor", [0, 1])
@pytest.mark.parametrize("saved_first", [False, True])
def test_after_two_leases_overlap_the_one_that_ran_last_is_restored(world, saved_first, survivor):
    dseq, env = lease(world)
    leases = [(dseq, web_and_db(world, env, dseq))]
    world.passes()
    if saved_first:
        run("snapshot app")
    leases.append(redeploy(world, env, data=not saved_first))
    (last, (_, db)), (other, _) = leases[survivor], leases[1 - survivor]
    db.data = b"rows since the move"
    run("snapshot app")
    for ended in (other, last):
        world.akash.provider_close(ended)
        world.passes()
    _, (_, db) = redeploy(world, env)
    world.skip(16 * MINUTE)
    world.run(MINUTE + 10)
    assert (db.data, world.findings("restore_failed")) == (b"rows since the move", [])


def test_a_snapshot_that_lacks_the_database_is_not_presented_as_protection(world):
    dseq, env = lease(world, volumes=(0, 1))
    Agent(world, env, dseq, b"uploads", member="web", volumes=0)
    world.passes()
    run("snapshot app", 1)
    caveat = "cover 0 of the 1 persistent volumes"
    assert caveat in run("finish app --discard", 4, typed="n\n").said
    world.akash.provider_close(dseq)
    world.run(MINUTE + 10)
    assert caveat in " ".join(world.emails("lost")[0].body.split())


def test_a_chosen_snapshot_outlives_a_resume_whose_deploy_comes_late(world):
    dseq, env = lease(world)
    _, db = web_and_db(world, env, dseq)
    world.passes()
    run("snapshot app")
    good, db.data = world.job("app")["snapshot"], b"corrupt"
    run("pause app")
    run(f"resume app --snapshot {good}")
    world.skip(HOUR)
    world.run(MINUTE + 10)
    assert f"still goes back to {good}" in " ".join(world.emails("resume failed")[0].body.split())
    assert redeploy(world, env)[1][1].data == b"rows"


def test_people_hear_that_an_archive_with_no_name_goes_to_each_service(world):
    dseq, env = lease(world, volumes=(1,))
    Agent(world, env, dseq, b"rows", revision=1)
    world.passes()
    run("pause app")
    assert [agent.data for agent in redeploy(world, env)[1]] == [b"rows", b"rows"]
    assert "which may be another's" in " ".join(world.emails("restored")[0].body.split())


def test_a_failed_snapshot_of_a_lost_lease_says_nothing_of_the_next(world):
    dseq, env = lease(world)
    web_and_db(world, env, dseq, flaw="fails")
    world.passes()
    run("snapshot app", 1)
    world.akash.provider_close(dseq)
    world.passes()
    redeploy(world, env)
    assert world.findings("snapshot_failed") == []
