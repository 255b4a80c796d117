"""Situations in which a job's state is lost or at risk."""

from tests.harness.pods import Backend
from tests.harness.world import DAY, HOUR, MINUTE
from tests.stack.situations.scene import PATHS, WORK, situation
from tests.stack.state.test_resume import POD, SDL

# Losses


@situation(
    "lost",
    own_wallet=({"account": "agents"}, "attempt", "finish"),
    no_snapshot=({"saved": False}, "attempt", "finish"),
    launch=({"launch": {"runpod": POD}}, "resume", "finish"),
    stopped=({"pod": {"volume": 10}}, "resume", "finish"),
    no_room=({"cap_usd": "0.2", "pod": {"age_seconds": 300}}, "raise+attempt", "finish"),
)
def a_service_is_lost(scene, how):
    rental, world = scene.service(**how).rental, scene.world
    if rental.isdecimal():
        world.akash.provider_close(rental)
    else:
        (world.runpod.stop_pod if how.get("pod") == {"volume": 10} else world.runpod.terminate_pod)(
            rental
        )
    world.skip(2 * MINUTE)


@situation("lost")
def an_inventory_id_is_lost(scene):
    scene.world.inventory("agents", [dseq := scene.world.akash.deploy(deposit=10**8)])
    scene.world.passes()
    scene.world.akash.provider_close(dseq)


@situation("lost")
def a_group_is_lost(scene):
    scene.world.akash.add_lease(dseq := scene.world.akash.deploy(deposit=10**8), 300)
    scene.world.skip(MINUTE)
    scene.world.akash.provider_close(dseq, gseq=1)


@situation("rental.lost")
def an_unregistered_lease_is_lost(scene):
    dseq = scene.world.akash.deploy(deposit=10**8)
    scene.world.passes()
    scene.world.akash.provider_close(dseq)


@situation("job.rental_lost")
def one_of_two_is_lost(scene):
    dseqs = [scene.world.akash.deploy(deposit=10**8) for _ in range(2)]
    scene.world.service("app", rentals=dseqs)
    scene.world.passes()
    scene.world.akash.provider_close(dseqs[0])


@situation("job.running")
def a_lost_service_starts_empty(scene):
    scene.world.runpod.terminate_pod(scene.service(saved=False).rental)
    scene.world.passes()
    scene.world.pod("app", cost="1")


@situation("reclaiming", own_wallet=(False, "snapshot"), console=(True, "snapshot", "pause+resume"))
def a_provider_gives_notice(scene, can_launch):
    world, job = scene.world, {}
    if can_launch:
        world.use_console()
        job = {"launch": {"akash": {"sdl": SDL, "max_usd_per_hour": "1"}}}
    world.akash.reclaim(scene.service("agents", **job).rental, DAY)
    world.passes()
    world.run(30)
    if can_launch:
        world.console.on_lease = scene.boot


# Snapshots, restores and agents


@situation(
    "snapshot_failed",
    pause=(("pause", "fails"), "pause"),
    snapshot=(("snapshot", "fails"), "snapshot"),
    emptied=(("pause", "empty"), "pause", "pause"),
)
def a_snapshot_fails(scene, how):
    agent = scene.service()
    agent.flaw = how[1]
    scene.ask(how[0])
    return lambda: setattr(agent, "flaw", None)


@situation("snapshot_failed", "pause", "raise")
def a_snapshot_fails_before_a_hard_limit(scene):
    scene.env = scene.world.batch("app", snapshot=PATHS)["pod_env"]
    agent = scene.boot(scene.world.pod("app", age_seconds=58 * MINUTE), WORK, flaw="fails")
    scene.world.passes()
    scene.world.run(20)
    return lambda: setattr(agent, "flaw", None)


@situation("cannot_save", "snapshot")
def a_pod_has_no_agent(scene):
    scene.env = scene.world.service("app", "render", snapshot=PATHS)["pod_env"]
    pod = scene.world.pod("app", cost="1")
    scene.world.skip(20 * MINUTE)
    return lambda: (scene.boot(pod, WORK), scene.world.run(1))


@situation("restore_failed", "close")
def a_restore_fails(scene):
    scene.service()
    scene.ask("pause")
    scene.world.runpod.on_start = lambda pod: scene.boot(pod, flaw="restore")
    scene.world.pod("app", cost="1")
    scene.world.passes()
    scene.world.run(3)


@situation("restore_failed", "snapshot")
def a_member_never_comes(scene):
    scene.service()
    scene.ask("pause")
    scene.world.runpod.on_start = None
    pod = scene.world.pod("app", cost="1")
    scene.world.skip(20 * MINUTE)

    def bring_an_agent():
        scene.boot(pod, WORK)
        scene.world.run(1)

    return bring_an_agent


@situation("restore_failed", "pause+attempt", "snapshot")
def a_hook_fails_to_restore(scene):
    hook = scene.world.endpoint(("hooks", "backup"), Backend())
    scene.world.service("app", "render", snapshot={"hook": "backup"})
    scene.world.pod("app", cost="1")
    scene.world.passes()
    scene.ask("pause")
    done, hook.reply = hook.reply, {"state": "failed", "error": "no such backup"}
    scene.world.pod("app", cost="1")
    scene.world.passes()
    scene.world.run(5)
    return lambda: setattr(hook, "reply", done)


@situation(
    "empty_start",
    deleted=({}, "pause+attempt", "snapshot"),
    stopped=({"volume": 10}, "pause+resume", "snapshot"),
)
def a_workload_starts_empty(scene, pod):
    scene.service(pod=pod).start_unrestored(b"fresh install")
    scene.world.run(1)


@situation("job.started_empty", "snapshot")
def a_restart_wipes_what_was_never_saved(scene):
    agent = scene.service(saved=False)
    scene.world.run(1)
    agent.restart()
    agent.data = b""
    scene.world.run(1)
    return lambda: setattr(agent, "data", WORK)


@situation("job.member_added", "snapshot")
def a_pod_joins_with_files_of_its_own(scene):
    scene.service()
    scene.ask("snapshot")
    scene.world.runpod.on_start = None
    pod = scene.world.pod("app", cost="1", age_seconds=HOUR)
    scene.world.passes()
    scene.boot(pod, b"another shard")
    scene.world.run(1)


@situation("job.restored")
def a_restart_rolls_back(scene):
    agent = scene.service()
    agent.restart()
    agent.data = b""
    scene.world.run(1)


@situation(
    "job.resume_failed", launch=({"launch": {"runpod": POD}}, "resume"), owner=({}, "attempt")
)
def a_resume_fails(scene, job):
    scene.service(**job)
    scene.ask("pause")
    scene.world.runpod.in_stock = False
    scene.ask("resume", 10)
    scene.world.skip(HOUR)
    scene.world.run(25)
    return lambda: setattr(scene.world.runpod, "in_stock", True)


@situation("silent_agent")
def a_host_goes_dark_and_is_replaced(scene):
    scene.service().alive = False
    scene.world.skip(HOUR)
    scene.world.pod("app", cost="1")
    scene.world.run(1)


@situation("agent_unfit")
def an_agent_complains(scene):
    agent = scene.service(saved=False)
    agent.alive = False
    agent.report(complaints=["RunPod refuses RUNPOD_API_KEY"])


@situation("snapshot_failed", past=(False, "pause", "raise"), raised=(True, "snapshot"))
def a_snapshot_fails_at_a_soft_cap(scene, is_raised):
    agent = scene.service(cap_usd="0.2", pod={"age_seconds": 300})
    agent.flaw = "fails"
    scene.world.run(3 * MINUTE)
    if is_raised:
        scene.world.call("PATCH", "/jobs/app", {"cap_usd": 100})
        scene.world.skip(HOUR + MINUTE)  # The reminder has the new advice.
    return lambda: setattr(agent, "flaw", None)


# Routine snapshots, recoveries and moves


@situation("stale_snapshot", failing=("fails",), emptied=("empty", "snapshot"))
def routine_snapshots_stop(scene, flaw):
    agent = scene.service()
    scene.world.call("PATCH", "/jobs/app", {"snapshot": PATHS | {"every": "15s"}})
    agent.flaw = flaw
    scene.world.run(2 * MINUTE)


def lose_with_recover(scene, in_stock):
    rental = scene.service(launch={"runpod": POD}, recover={}).rental
    scene.world.runpod.in_stock = in_stock
    scene.world.runpod.terminate_pod(rental)
    scene.world.run(2 * MINUTE)


@situation("job.recovered")
def a_lost_job_is_recovered(scene):
    lose_with_recover(scene, in_stock=True)


@situation("job.recovery_delayed")
def a_recovery_finds_no_stock(scene):
    lose_with_recover(scene, in_stock=False)


@situation("job.move_failed", "resume")
def a_move_finds_no_bid(scene):
    scene.world.use_console()
    scene.world.console.bid_prices = []
    scene.service(launch={"runpod": POD, "akash": {"sdl": SDL, "max_usd_per_hour": "1"}})
    scene.world.call("POST", "/jobs/app/move", {"account": "agents"})
    scene.world.run(3 * MINUTE)
