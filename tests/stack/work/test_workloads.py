"""What a rental is doing, by its agent or by RunPod's `runtime`, and what follows from that."""

import time

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent
from tests.harness.world import HOUR, MINUTE
from tests.stack.guard.test_passes import written

PATHS = {"paths": ["/data"]}


@pytest.fixture(autouse=True)
def only_runpod(world):
    del world.settings["accounts"]["agents"]
    world.configure(render={"spend": {"email_usd": 5000}})
    world.disabled |= {"PollEscrow", "TryKeys", "WatchSpend"}


def kinds(world):
    return sorted(finding["kind"] for finding in world.findings())


def shown(world):
    return world.job()["workload"], world.job()["health"]


def with_agent(world, pod=None, revision=3, **job):
    env = world.batch(**job)["pod_env"]
    agent = Agent(
        world, env, world.pod(**{"cost": "1"} | (pod or {})), revision=revision, eager=False
    )
    world.run(5)
    return agent


def test_a_pod_that_never_boots_is_told_at_15_minutes_with_its_cost(world):
    world.batch()
    world.pod(cost="20", boots=False)
    world.run(14 * MINUTE + 10)
    assert (shown(world), world.emails()) == (("starting", "ok"), [])
    world.run(MINUTE)
    assert shown(world) == ("starting", "at_risk")
    assert "$20.00 an hour, $5.0" in world.emails("never started")[0].body


def test_telemetry_that_vanishes_is_unknown_and_no_finding(world):
    world.batch()
    pod = world.pod(cost="1")
    world.run(3 * MINUTE)
    assert shown(world) == ("working", "ok")
    world.runpod.set_use(pod, is_shown=False)
    world.run(20 * MINUTE)
    assert (shown(world), kinds(world)) == (("unknown", "ok"), [])


def test_only_the_pod_whose_gpus_and_cpu_all_rest_is_unused_and_that_costs_no_write(world):
    idle, download, half = (world.runpod.create_pod(age_seconds=HOUR, gpus=2) for _ in range(3))
    server = world.runpod.create_pod(age_seconds=HOUR)
    world.service("server", "render", rentals=[server])
    world.run(3 * MINUTE)
    for pod, gpus, cpu in (
        (idle, [0], 0),
        (download, [0], 90),
        (half, [0, 80], 0),
        (server, [0], 0),
    ):
        world.runpod.set_use(pod, *gpus, cpu=cpu)
    world.deployment.calls.clear()
    world.run(55 * MINUTE)
    assert written(world) <= {"reading", "audience", "tally"}
    world.run(20 * MINUTE)
    assert [(each["kind"], each["rental"]) for each in world.findings()] == [("unused", idle)]

    world.runpod.set_use(idle, 70)
    world.run(4 * MINUTE)
    assert (kinds(world), len(world.emails())) == ([], 1)


def test_the_budget_holds_and_the_status_says_which_pods_it_leaves_out(world):
    world.runpod.postpaid = True
    pods = [world.runpod.create_pod(cost=f"0.{n}", age_seconds=HOUR) for n in range(100, 203)]
    world.run(MINUTE + 5)
    world.runpod.requests.clear()
    world.run(11 * MINUTE)
    single = [
        each.path.rpartition("/")[2] for each in world.runpod.requests if "/pods/" in each.path
    ]
    assert (len(single) <= 110, set(single)) == (True, set(pods[3:]))
    rentals = {
        each["id"]: (each["sampled"], each["workload"]) for each in world.status()["rentals"]
    }
    assert rentals == {
        pod: (False, "unknown") if pod in pods[:3] else (True, "working") for pod in pods
    }


def test_a_command_that_has_succeeded_is_saved_is_not_run_again_and_is_told(world):
    agent = with_agent(world, snapshot=PATHS)
    agent.exits(0)
    world.run(30)
    assert world.job()["snapshot"]
    agent.restart()
    world.run(4 * MINUTE)
    assert (shown(world), agent.starts, world.emails()) == (("exited", "at_risk"), 1, [])
    world.run(2 * MINUTE)
    assert [email.subject for email in world.emails()] == ["[leaseguard] exited on render"]


@pytest.mark.parametrize(
    ("on_exit", "job", "volume", "after"),
    [
        ("stop", {}, 10, "EXITED"),
        ("stop", {}, 0, "RUNNING"),
        ("stop", {"snapshot": PATHS}, 0, None),
        ("close", {}, 0, None),
        ("restart", {}, 10, "RUNNING"),
    ],
)
def test_on_exit_erases_only_what_is_saved_or_allowed(world, on_exit, job, volume, after):
    agent = with_agent(world, {"volume": volume}, on_exit=on_exit, **job)
    agent.exits(0)
    world.run(MINUTE)
    assert (world.runpod.status(agent.rental), agent.starts) == (after, 1 + (on_exit == "restart"))
    assert world.job()["state"] == ("running" if after == "RUNNING" else "paused")


def test_a_stop_on_exit_keeps_a_pod_whose_snapshot_fails_until_its_cap(world):
    agent = with_agent(
        world, {"cost": "48", "age_seconds": 50 * MINUTE}, on_exit="stop", snapshot=PATHS
    )
    agent.flaw = "fails"
    agent.exits(0)
    world.run(5 * MINUTE)
    assert world.runpod.is_billing(agent.rental)
    world.run(8 * MINUTE)
    assert (world.job()["state"], world.runpod.running_cost_of(agent.rental) <= 50) == (
        "budget_exceeded",
        True,
    )


def test_only_the_pod_that_is_done_is_stopped_and_a_resume_runs_it_again(world):
    first = with_agent(world, {"volume": 10}, on_exit="stop")
    second = Agent(
        world,
        first.env,
        world.pod(cost="1", volume=10),
    )
    world.run(5)
    first.exits(0)
    world.run(MINUTE)
    assert [world.runpod.is_billing(each.rental) for each in (first, second)] == [False, True]
    second.exits(0)
    world.run(MINUTE)

    agents = {each.rental: each for each in (first, second)}
    world.runpod.on_start = lambda pod: agents[pod].restart()
    world.call("POST", "/jobs/render-1/collect", {"for": "2m"})
    world.run(4 * MINUTE)
    assert (first.starts, second.starts, world.job()["state"]) == (1, 1, "paused")
    world.call("POST", "/jobs/render-1/resume")
    world.run(MINUTE)
    assert (first.starts, second.starts, world.job()["state"]) == (2, 2, "running")


def test_a_resume_after_a_limit_does_not_run_finished_work_again(world):
    done = with_agent(world, {"volume": 10}, max_runtime="3m")
    busy = Agent(world, done.env, world.pod(cost="1", volume=10))
    world.run(5)
    done.exits(0)
    world.run(4 * MINUTE)
    world.runpod.on_start = lambda pod: (done if pod == done.rental else busy).restart()
    world.call("PATCH", "/jobs/render-1", {"max_runtime": "1h"})
    world.call("POST", "/jobs/render-1/resume")
    world.run(MINUTE)
    assert (done.starts, busy.starts, world.job()["state"]) == (1, 2, "running")


def out_of_memory(world, how, **job):
    """A render at $0.80 a minute fails after every 90 seconds."""
    env = world.batch(**job)["pod_env"]
    pod = world.pod(crash_every=90, volume=10)
    if how != "no agent":
        agent = Agent(world, env, pod, revision=3 if how == "agent" else 1, eager=False)
        crash = (lambda: agent.exits(137)) if how == "agent" else agent.restart
        for at in range(120, 900, 90):
            world.timeline.after(at, lambda: world.runpod.is_billing(pod) and crash())
    return pod


@pytest.mark.parametrize("how", ["agent", "old agent", "no agent"])
def test_a_crash_loop_pages(world, how):
    pod = out_of_memory(world, how)
    world.run(5 * MINUTE + 10)
    assert [email.subject for email in world.emails()] == [
        "[leaseguard] URGENT: crash loop on render"
    ]
    assert (shown(world), world.runpod.is_billing(pod)) == (("crashing", "at_risk"), True)


@pytest.mark.parametrize("offset", [0, 25, 50])
@pytest.mark.parametrize("how", ["agent", "old agent", "no agent"])
def test_max_crashes_ends_a_loop_for_under_5_dollars(world, how, offset):
    world.run(offset)
    pod = out_of_memory(world, how, max_crashes=3)
    world.run(8 * MINUTE)
    assert 4 <= world.runpod.running_cost_of(pod) < 5
    assert (world.runpod.status(pod), world.job()["state"]) == ("EXITED", "budget_exceeded")
    assert [email.subject for email in world.emails()] == [
        "[leaseguard] job budget exceeded on render"
    ]
    assert world.api.post("/v1/jobs/render-1/attempts").status_code == 409


def test_replicas_that_share_a_name_are_no_crash_loop(world):
    first = with_agent(world, max_crashes=3)
    Agent(world, first.env, first.rental)
    world.run(10 * MINUTE)
    assert (kinds(world), world.runpod.is_billing(first.rental)) == ([], True)


def resting(world, **job):
    agent = with_agent(world, {"volume": 10}, unused_after="30m", **job)
    agent.rests(since=20 * MINUTE)
    world.runpod.set_use(agent.rental, 0)
    return agent


@pytest.mark.parametrize("job", [{}, {"snapshot": PATHS}], ids=["stop", "pause"])
def test_unused_after_acts_15_minutes_after_its_warning(world, job):
    agent = resting(world, **job)
    world.run(2 * MINUTE)
    assert "the guard ends it at" in world.emails("unused")[0].body
    warned_at = time.time() - MINUTE
    world.run(20 * MINUTE)
    assert (world.runpod.status(agent.rental), world.job()["state"]) == ("EXITED", "paused")
    assert world.runpod.ended_at(agent.rental) >= warned_at + 15 * MINUTE
    assert (bool(world.job()["snapshot"]), len(world.emails())) == (bool(job), 2)


@pytest.mark.parametrize("cause", ["work", "snooze", "silence", "nobody hears", "RunPod disagrees"])
def test_unused_after_does_not_act(world, cause):
    if cause == "nobody hears":
        world.disabled.add("Notify")
    agent = resting(world)
    world.run(14 * MINUTE)
    if cause == "work":
        agent.works()
    elif cause == "snooze":
        world.call("POST", f"/findings/unused:render:{agent.rental}/snooze", {})
    elif cause == "silence":
        agent.alive = False
    elif cause == "RunPod disagrees":
        world.runpod.set_use(agent.rental, 60)
    world.run(12 * MINUTE)
    assert world.runpod.is_billing(agent.rental)


def test_a_stop_that_is_stuck_is_called_off_once_the_pod_is_in_use(world):
    agent = resting(world)
    world.runpod.faults.append(Fault("^POST ", Response(500)))
    world.run(22 * MINUTE)
    assert world.job()["state"] == "closing"
    agent.works()
    world.run(MINUTE + 5)
    world.runpod.faults.clear()
    world.run(3 * MINUTE)
    assert (world.job()["state"], world.runpod.is_billing(agent.rental)) == ("running", True)


def test_a_resume_onto_a_pod_that_never_boots_fails(world):
    world.batch()
    pod = world.pod(cost="1", volume=10)
    world.passes()
    world.runpod.stop_pod(pod)
    world.passes()
    world.runpod.boot_seconds = HOUR
    world.call("POST", "/jobs/render-1/resume")
    world.run(14 * MINUTE)
    assert world.job()["state"] == "resuming"
    world.run(2 * MINUTE)
    assert (world.job()["state"], world.runpod.status(pod)) == ("lost", "EXITED")
    assert "did not come up within 15 minutes" in world.emails("resume failed")[0].body


def test_max_crashes_ends_only_the_pod_that_fails(world):
    bad = with_agent(world, {}, max_crashes=2)
    good = Agent(world, bad.env, world.pod(cost="1"))
    for _ in range(2):
        world.run(20)
        bad.exits(137)
    world.run(MINUTE)
    assert [world.runpod.is_billing(each.rental) for each in (bad, good)] == [False, True]
    (email,) = world.emails()
    assert (bad.rental in email.body, world.job()["state"]) == (True, "running")


def test_max_crashes_counts_failures_across_retries(world):
    agent, answers = with_agent(world, {}, max_crashes=3), []
    for _ in range(3):
        world.run(20)
        agent.exits(137)
        world.run(2)
        world.runpod.terminate_pod(agent.rental)
        answers.append(world.api.post("/v1/jobs/render-1/attempts").status_code)
        agent = Agent(world, agent.env, world.pod(cost="1"))
    assert answers == [200, 200, 409]
    world.call("PATCH", "/jobs/render-1", {"max_crashes": 3})
    world.call("POST", "/jobs/render-1/attempts")


def test_a_close_on_exit_keeps_a_pod_whose_snapshot_fails(world):
    agent = with_agent(world, {}, on_exit="close", snapshot=PATHS)
    agent.flaw = "fails"
    agent.exits(0)
    world.run(10 * MINUTE)
    assert world.runpod.is_billing(agent.rental)


def test_a_finished_pod_that_is_started_by_hand_does_not_run_again(world):
    agent = with_agent(world, {"volume": 10}, on_exit="stop")
    agent.exits(0)
    world.run(MINUTE)
    world.runpod.start_pod(agent.rental)
    agent.restart()
    world.run(MINUTE)
    assert agent.starts == 1


def test_a_finished_pod_shows_as_exited_and_is_stopped_once_it_is_unused(world):
    agent = resting(world)
    agent.exits(0)
    world.run(7 * MINUTE)
    assert [rental["workload"] for rental in world.status()["rentals"]] == ["exited"]
    world.run(19 * MINUTE)
    assert world.runpod.status(agent.rental) == "EXITED"


def test_a_snooze_outlasts_some_use(world):
    agent = resting(world)
    world.run(14 * MINUTE)
    world.call("POST", f"/findings/unused:render:{agent.rental}/snooze", {})
    agent.works()
    world.run(3 * MINUTE)
    agent.rests(HOUR)
    world.run(20 * MINUTE)
    assert (world.runpod.is_billing(agent.rental), len(world.emails())) == (True, 1)
