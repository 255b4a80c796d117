"""What an agent is told when it boots, or lingers, at an awkward moment of a resume."""

import pytest

from tests.harness.pods import Agent
from tests.harness.world import MINUTE
from tests.stack.state.test_pause import before
from tests.stack.state.test_resume import assert_back_where_it_was, paused, resume


def paused_pod(world):
    """Returns a pod that a pause has stopped, and the boot that saved it."""
    pod = world.runpod.create_pod(volume=20)
    env = world.service("app", "render", rentals=[pod], snapshot={"paths": ["/data"]})["pod_env"]
    dying = Agent(world, env, pod, b"hours of work")
    world.passes()
    world.call("POST", "/jobs/app/pause")
    world.run(30)
    assert world.job("app")["state"] == "paused"
    return pod, env, dying


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("phase", ["held", "running"])
def test_a_late_report_from_a_stopped_pod_does_not_cost_it_its_restore(world, phase, resumed):
    pod, env, dying = paused_pod(world)
    if resumed:
        assert (resume(world, 1), world.runpod.is_billing(pod)) == ("resuming", True)
    assert dying.report(phase=phase).json()["hold"]
    assert Agent(world, env, pod).report().json()["restore"]["mode"] == "replace"


def test_a_workload_that_starts_unrestored_fails_the_resume_and_spoils_no_later_one(world):
    pod, env, _ = paused_pod(world)
    resume(world, 5)
    hasty = Agent(world, env, pod)
    hasty.alive = False
    for _ in range(2):
        hasty.report(phase="running", uptime_seconds=2)
    world.run(20)
    assert (world.job("app")["state"], world.runpod.is_billing(pod)) == ("paused", False)
    assert "started before it was restored" in world.emails("resume failed")[0].body

    resume(world, 1)
    agent = Agent(world, env, pod, b"what the empty start wrote")
    world.run(20)
    assert (world.job("app")["state"], agent.data) == ("running", b"hours of work")


def test_an_unrestored_workload_that_no_pass_has_seen_yet_is_closed_all_the_same(world):
    agents = paused(world, "runpod", launch=False)
    resume(world, 10)
    world.runpod.create_pod(env=world.call("POST", "/jobs/app/attempts")["pod_env"])
    agents[0].phase = "running"
    agents[0].report(uptime_seconds=6)
    world.run(2 * MINUTE)
    assert_back_where_it_was(world, "started before it was restored")


def test_a_boot_that_believes_its_deadline_has_come_still_gets_its_restore(world):
    pod, env, _ = paused_pod(world)
    resume(world, 5)
    assert Agent(world, env, pod).report(phase="ending").json()["restore"]["mode"] == "replace"


@pytest.mark.parametrize(("provider", "volume"), [("akash", 0), ("runpod", 0), ("runpod", 20)])
def test_a_restore_that_works_after_its_resume_has_failed_starts_nothing(world, provider, volume):
    agents = paused(world, provider, flaw="restore", volume=volume)
    answers = before(world, "Close", lambda: agents[0].report(phase="held", restore=None))
    assert resume(world) == "paused"
    answers.append(agents[0].report(phase="held", restore=None))
    assert [answer.json()["hold"] for answer in answers] == [True, True]
    agents[0].restart()
    assert agents[0].report().json()["restore"]["mode"] == "replace"
