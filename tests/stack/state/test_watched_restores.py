"""A restore is watched whichever way the rental came, and only a sound snapshot is restored."""

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent, Backend
from tests.harness.world import DAY, HOUR, MINUTE
from tests.stack.state.test_resume import POD

gateway = pytest.fixture(logged_in, autouse=True)
WORK = b"a month of work"


def saved(world, volume=0, revision=2, **job):
    pod = world.runpod.create_pod(cost="2", volume=volume)
    env = world.service("app", "render", rentals=[pod], snapshot={"paths": ["/data"]}, **job)[
        "pod_env"
    ]
    agent = Agent(world, env, pod, WORK, revision=revision)
    world.passes()
    run("snapshot app")
    world.run(15)
    return env, agent


def redeployed(world, data=b"", **agent):
    env = world.call("POST", "/jobs/app/attempts")["pod_env"]
    agent = Agent(world, env, world.runpod.create_pod(cost="2", env=env), data, **agent)
    world.run(2 * MINUTE + 5)
    return agent


def hooked(world):
    hook = world.endpoint(("hooks", "backup"), Backend())
    pod = world.runpod.create_pod(cost="2")
    world.service("app", "render", rentals=[pod], snapshot={"hook": "backup"})
    world.passes()
    return hook, pod


def snapshots(world):
    return world.call("GET", "/jobs/app/snapshots")["snapshots"]


@pytest.mark.parametrize("revision", [1, 2])
def test_a_restore_that_fails_outside_a_resume_is_an_urgent_finding(world, revision):
    _, old = saved(world)
    world.runpod.terminate_pod(old.rental)
    world.run(2 * MINUTE)
    agent = redeployed(world, flaw="restore", revision=revision)
    assert world.job("app")["health"] == "at_risk"
    assert "no space left" in world.emails("URGENT: restore failed")[0].body
    agent.flaw = None
    world.run(2 * MINUTE)
    assert (agent.data, world.job("app")["health"]) == (WORK, "ok")


def test_a_new_rental_with_no_agent_is_not_taken_for_restored(world):
    saved(world)
    run("pause app")
    world.pod("app", cost="1")
    world.run(MINUTE + 5)
    assert world.job("app")["health"] == "at_risk"
    world.skip(15 * MINUTE)
    world.run(MINUTE + 5)
    assert world.emails("URGENT: restore failed")


@pytest.mark.parametrize("revision", [1, 2])
def test_an_empty_start_is_a_finding_and_never_becomes_the_state_to_restore(world, revision):
    _, agent = saved(world, revision=revision)
    good = snapshots(world)[0]["id"]
    agent.start_unrestored(b"fresh install")
    world.run(MINUTE + 5)
    assert world.emails("URGENT: empty start")
    for _ in range(4):
        assert "will skip it" in run("snapshot app").said
    assert good in run("pause app").said
    assert (redeployed(world).data, len(snapshots(world))) == (WORK, 4)


def test_so_is_one_whose_container_restarts_before_the_guard_has_heard_of_it(world):
    _, agent = saved(world, revision=4)
    agent.start_unrestored(b"fresh install")
    agent.restart()
    world.run(MINUTE + 5)
    assert world.emails("URGENT: empty start")
    run("pause app")
    assert redeployed(world).data == WORK


def restored_untold(world, volume):
    saved(world, revision=4)
    run("pause app")
    world.call("POST", "/jobs/app/resume")
    env = world.call("POST", "/jobs/app/attempts")["pod_env"]
    pod = world.runpod.create_pod(cost="2", env=env, volume=volume)
    world.passes()
    agent = Agent(world, env, pod, b"")
    agent.restart_with_restore_untold()
    assert agent.data == WORK
    return agent


@pytest.mark.parametrize("volume", [0, 20], ids=["replace", "fill"])
@pytest.mark.parametrize("hears_orders", [True, False])
def test_a_restore_that_the_guard_never_heard_of_counts(world, volume, hears_orders):
    agent = restored_untold(world, volume)
    if not hears_orders:
        agent.phase, agent.empty_at_start = "running", []
    world.run(2 * MINUTE)
    assert (world.job("app")["state"], world.findings()) == ("running", [])
    agent.data = b"newer work"
    run("pause app")
    if volume:
        world.runpod.terminate_pod(agent.rental)
    world.passes()
    assert redeployed(world).data == b"newer work"


def test_it_does_not_count_for_a_path_that_was_wiped_since(world):
    agent = restored_untold(world, 20)
    agent.start_unrestored(b"fresh install")
    agent.restart()
    world.run(2 * MINUTE)
    assert world.emails("URGENT: empty start")


def test_nor_does_it_stand_for_a_rollback_to_the_same_snapshot(world):
    _, agent = saved(world, volume=20, revision=4)
    first = snapshots(world)[0]["id"]
    agent.data = b"a bad migration"
    run("pause app")
    world.call("POST", "/jobs/app/resume", {"snapshot": first})
    world.run(5)
    agent.start_unrestored(agent.data)
    agent.empty_at_start, agent.untold_empty = [], None
    agent.restored_before = {"id": first, "state": "restored", "written": ["/data"]}
    world.run(2 * MINUTE)
    assert world.job("app")["state"] == "paused"


def test_the_owner_can_keep_what_an_empty_start_has_written(world):
    _, agent = saved(world)
    agent.start_unrestored(b"a new beginning")
    world.run(MINUTE + 5)
    run("snapshot app --accept")
    run("pause app")
    assert redeployed(world).data == b"a new beginning"


def test_a_boot_that_missed_the_guard_with_its_disk_intact_is_no_finding(world):
    _, agent = saved(world)
    agent.start_unrestored(b"newer work")
    agent.empty_at_start = []
    world.run(2 * MINUTE)
    assert (world.findings(), world.job("app")["health"]) == ([], "ok")


@pytest.mark.parametrize("revision", [1, 2])
def test_a_rollback_is_told_with_its_age_and_a_crash_loop_tells_it_once(world, revision):
    _, agent = saved(world, revision=revision)
    world.skip(10 * DAY)
    for _ in range(3):
        agent.restart()
        agent.data = b""
        world.run(2 * MINUTE)
    (email,) = world.emails("job restored")
    assert all(words in email.body for words in ("rolled back", "10 days old"))
    assert (agent.data, len(world.events("job.restored"))) == (WORK, 3)


def test_a_restart_that_keeps_its_disk_raises_no_alert(world):
    _, agent = saved(world)
    agent.restart()
    world.run(MINUTE)
    assert (agent.restores, world.events("job.restored")) == (["fill"], [])


def test_a_wiped_disk_with_no_snapshot_is_told(world):
    pod = world.runpod.create_pod(cost="2")
    env = world.service("app", "render", rentals=[pod], snapshot={"paths": ["/data"]})["pod_env"]
    agent = Agent(world, env, pod, WORK)
    world.run(MINUTE)
    agent.restart()
    agent.data = b""
    world.run(10)
    assert "There is no snapshot" in world.emails("started empty")[0].body


def test_a_workload_killed_in_mid_write_warrants_no_pause_and_displaces_nothing(world):
    _, agent = saved(world)
    agent.flaw, agent.data = "killed", b"half a checkpoint"
    for _ in range(4):
        assert "killed while it was writing" in run("pause app", 1).said
    assert [each["clean"] for each in snapshots(world)] == [False] * 3 + [True]
    world.runpod.terminate_pod(agent.rental)
    assert redeployed(world).data == WORK


def test_a_path_that_has_lost_its_content_needs_the_owners_word(world):
    _, agent = saved(world)
    agent.data = b""
    assert "is now empty" in run("pause app", 1).said
    assert "is paused" in run("pause app --accept").said
    assert redeployed(world).data == b""


@pytest.mark.parametrize("volume", [0, 10])
def test_a_resume_can_name_an_older_snapshot(world, volume):
    env, agent = saved(world, volume, launch={"runpod": POD})
    older, agent.data = snapshots(world)[0]["id"], b"ruined"
    run("pause app")
    agents = []
    world.runpod.on_start = lambda pod: agents.append(
        Agent(world, env, pod, b"ruined" * bool(volume))
    )
    assert "list its snapshots" in run("resume app --snapshot nope", 5).said
    assert older in run(f"resume app --snapshot {older}").said
    assert agents[0].data == WORK

    agents[0].restart()
    agents[0].data = b""
    world.run(10)
    assert agents[0].data == WORK


def test_naming_a_snapshot_asks_before_it_erases_a_newer_disk(world):
    env, agent = saved(world, volume=10)
    world.runpod.stop_pod(agent.rental)
    world.passes()
    agents, line = [], f"resume app --snapshot {snapshots(world)[0]['id']}"
    world.runpod.on_start = lambda pod: agents.append(Agent(world, env, pod, b"newer"))
    assert "erases any work there" in run(line, 4).said
    run(line, typed="y\n")
    assert agents[0].data == WORK


def test_a_paused_pod_that_was_worked_on_without_its_agent_is_not_overwritten(world):
    env, agent = saved(world, volume=10)
    run("pause app")
    world.runpod.start_pod(agent.rental)
    world.run(MINUTE)
    world.runpod.stop_pod(agent.rental)
    world.run(MINUTE)
    agents = []
    world.runpod.on_start = lambda pod: agents.append(Agent(world, env, pod, b"newer"))
    run("resume app")
    assert agents[0].data == b"newer"


def test_an_old_pod_that_gets_the_agent_keeps_its_own_files(world):
    env, _ = saved(world)
    pod = world.runpod.create_pod(cost="1", age_seconds=DAY, volume=10)
    world.passes()
    run(f"bind app --rental {pod}")
    agent = Agent(world, env, pod, b"its own")
    world.run(10)
    assert agent.data == b"its own"


def test_a_failed_resume_does_not_erase_a_rental_that_its_owner_has_worked_on(world):
    saved(world)
    run("pause app")
    run("resume app")
    pod = world.pod("app", cost="1")
    world.run(MINUTE)
    world.skip(HOUR)
    world.run(MINUTE)
    assert (world.runpod.is_billing(pod), len(world.emails("URGENT: job resume failed"))) == (
        True,
        1,
    )


@pytest.mark.parametrize("how", ["paused", "lost", "replaced between two passes"])
def test_a_hook_restores_a_rental_that_its_owner_deploys(world, how):
    hook, old = hooked(world)
    run("pause app" if how == "paused" else "snapshot app")
    if how != "paused":
        world.runpod.terminate_pod(old)
        world.run(MINUTE if how == "lost" else 1)
    done, hook.reply = hook.reply, {"state": "running"}
    new = world.runpod.create_pod(cost="2", env=world.call("POST", "/jobs/app/attempts")["pod_env"])
    world.run(MINUTE + 15)
    assert world.job("app")["health"] == "at_risk"
    hook.reply = done
    world.run(MINUTE + 15)
    assert hook.types()[-2:] == ["restore.start", "restore.poll"]
    assert (hook.calls[-1]["data"]["rentals"], world.job("app")["health"]) == ([new], "ok")
    assert len(world.emails("job restored")) == (how != "paused")


@pytest.mark.parametrize("trouble", ["fails", "is down", "comes too late"])
def test_a_hook_that_does_not_restore_is_an_urgent_finding(world, trouble):
    hook, _ = hooked(world)
    run("pause app")
    done, hook.reply = hook.reply, {"state": "failed", "error": "no such backup"}
    hook.faults += [Fault("", Response(503))] * (trouble == "is down")
    world.pod("app", cost="1")
    world.run(0 if trouble == "comes too late" else MINUTE + 5)
    world.skip(HOUR)
    world.run(2 * MINUTE)
    assert world.emails("URGENT: restore failed")
    assert ("restore.start" in hook.types()) == (trouble == "fails")

    hook.faults.clear()
    hook.reply = done | {"reference": "of an empty disk"}
    run("pause app")
    world.pod("app", cost="1")
    world.run(MINUTE + 5)
    assert hook.calls[-1]["data"]["reference"] == "backup-1"
