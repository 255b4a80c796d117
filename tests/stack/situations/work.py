"""Situations in which money buys no work, or a policy meets a limit."""

from tests.harness.world import HOUR, MINUTE
from tests.stack.situations.scene import PATHS, WORK, situation


@situation("never_started", stopped=(10, "close"), deleted=(0, "close"))
def an_image_does_not_exist(scene, volume):
    scene.world.runpod.create_pod(cost="1", volume=volume, boots=False, age_seconds=HOUR)
    scene.world.run(4 * MINUTE)


@situation("crash_loop", "close")
def a_container_keeps_restarting(scene):
    scene.world.runpod.create_pod(cost="1", crash_every=20)
    scene.world.run(5 * MINUTE)


@situation("exited", saved=({"snapshot": PATHS}, "pause"), unsaved=({}, "close"))
def a_render_is_done(scene, job):
    scene.env = scene.world.batch("app", **job)["pod_env"]
    agent = scene.boot(scene.world.pod("app", cost="1"), WORK)
    scene.world.run(10)
    agent.exits(0)
    scene.world.run(5 * MINUTE + 10)


def idles(scene, **job):
    pod = scene.world.runpod.create_pod(cost="1", volume=10)
    scene.env = scene.world.batch("app", rentals=[pod], max_runtime="none", **job)["pod_env"]
    agent = scene.boot(pod, WORK, eager=False)
    scene.world.run(5)
    agent.rests(since=2 * HOUR)
    scene.world.runpod.set_use(pod, 0)
    scene.world.run(5)


@situation("unused", saved=({"snapshot": PATHS}, "pause", "snooze"), kept=({}, "close", "snooze"))
def its_gpus_are_quiet(scene, job):
    idles(scene, **job)


@situation("job.paused", "resume")
def it_was_stopped_as_unused(scene):
    idles(scene, unused_after="1h")
    scene.world.run(20 * MINUTE)


@situation("long_running", disk=(10, "close", "protect"), in_use=(0, "protect"))
def a_pod_is_forgotten(scene, volume):
    scene.world.configure(render={"orphans": "off"})
    scene.world.forgotten_pod(volume=volume)
    scene.world.passes()


@situation(
    "job.budget_exceeded",
    disk=(10, "resume", "collect", "finish"),
    none=(0, "amend+attempt", "finish"),
)
def it_has_crashed_too_often(scene, volume):
    scene.env = scene.world.batch("app", max_crashes=1)["pod_env"]
    agent = scene.boot(scene.world.pod("app", cost="1", volume=volume))
    scene.world.run(10)
    agent.exits(137)
    scene.world.run(10)


def under_a_policy(scene, act, volume, minutes, name="dev"):
    scene.world.set_policies({"match": "dev*", "max_runtime": "10m", "act": act})
    scene.world.runpod.create_pod(name=name, cost="1", volume=volume, age_seconds=HOUR)
    scene.world.passes()
    scene.world.skip(minutes * MINUTE)


@situation("near_limit", "extend", "protect")
def a_policy_is_about_to_stop_it(scene):
    under_a_policy(scene, "stop", 10, 8.5)


@situation("over_limit", tell=("tell", "extend", "protect"), no_disk=("stop", "extend", "protect"))
def a_policy_leaves_it_running(scene, act):
    under_a_policy(scene, act, 0, 11)


@situation("job.ended_by_policy")
def a_policy_has_stopped_it(scene):
    under_a_policy(scene, "stop", 10, 9)
    scene.world.run(2 * MINUTE)


@situation("job.misnamed")
def a_limit_in_its_name_is_mistyped(scene):
    under_a_policy(scene, "stop", 10, 0, name="dev-lg-8hrs")


@situation("summary.weekly")
def a_week_is_over(scene):
    scene.world.skip(HOUR)
    scene.world.passes()
    scene.world.skip(7 * 24 * HOUR)
