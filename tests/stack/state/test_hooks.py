"""Snapshots and restores by the owner's hook."""

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Backend
from tests.harness.world import MINUTE
from tests.stack.state.test_pause import ask, snapshots, state
from tests.stack.state.test_resume import resume


def hooked(world):
    hook = world.endpoint(("hooks", "backup"), Backend())
    dseq = world.akash.deploy(deposit=50_000_000)
    world.service(rentals=[dseq], snapshot={"hook": "backup", "timeout": "1m"})
    world.passes()
    return dseq, hook


def test_a_hook_is_started_then_polled(world):
    dseq, hook = hooked(world)
    done, hook.reply = hook.reply, {"state": "running"}
    ask(world, "pause")
    world.run(10)
    assert world.akash.is_billing(dseq)
    hook.reply = done
    world.run(25)
    assert (state(world), hook.types()) == ("paused", ["snapshot.start", "snapshot.poll"])
    assert snapshots(world)[0]["reference"] == "backup-1"


@pytest.mark.parametrize(
    "reply",
    [
        {"state": "failed", "error": "disk full"},
        {"state": "running"},
        {"state": "done"},
        {"state": "done", "reference": "x", "bytes": 9, "files": 4, "files_expected": 6},
        {"state": "done", "reference": "x", "bytes": 9, "attempt": "an-older-one"},
    ],
)
def test_a_hook_that_proves_nothing_closes_nothing(world, reply):
    dseq, hook = hooked(world)
    hook.reply = reply
    ask(world, "pause")
    world.run(70)
    assert (state(world), world.akash.is_billing(dseq)) == ("running", True)
    assert hook.types()[-1] == "snapshot.release"


def test_a_release_is_sent_until_the_hook_takes_it(world):
    _, hook = hooked(world)
    hook.faults.append(Fault("", Response(503)))
    ask(world, "pause")
    world.run(2 * MINUTE)
    hook.faults.clear()
    world.run(30)
    assert (hook.types(), world.workflows.running()) == (["snapshot.release"], [])


def test_a_release_that_is_never_taken_holds_up_no_rescue(world):
    dseq, hook = hooked(world)
    hook.reply = {"state": "failed"}
    hook.faults.append(Fault("", Response(404), skip=1))
    ask(world, "pause")
    world.run(10)
    world.akash.reclaim(dseq, 3600)
    world.run(2 * MINUTE)
    assert (world.events("job.released"), len(world.events("job.rescue"))) == ([], 1)


def test_a_pause_does_not_close_a_run_that_began_after_its_snapshot(world):
    world.endpoint(("hooks", "backup"), Backend())
    world.batch(snapshot={"hook": "backup"})
    pod = world.pod(volume=10)
    world.passes()
    world.workflows.before_state = lambda run: (
        run.state == "Confirm" and not world.runpod.is_billing(pod) and world.runpod.start_pod(pod)
    )
    world.call("POST", "/jobs/render-1/pause")
    world.run(30)
    stops = [request for request in world.runpod.requests if request.method == "POST"]
    assert (len(stops), world.job()["state"]) == (1, "running")


def test_a_pause_does_not_close_a_deployment_that_may_have_got_its_lease(world):
    world.endpoint(("hooks", "backup"), Backend())
    saved, bidding = world.akash.deploy(deposit=50_000_000), world.akash.deploy(price=None)
    world.service(rentals=[saved, bidding], snapshot={"hook": "backup"})
    world.passes()
    world.akash.add_lease(bidding, 10)
    world.call("POST", "/jobs/agent-1/pause")
    world.run(30)
    assert (world.akash.is_open(saved), world.akash.is_billing(bidding)) == (False, True)


def test_a_hook_is_not_asked_to_put_an_old_snapshot_over_a_newer_disk(world):
    hook = world.endpoint(("hooks", "backup"), Backend())
    world.batch(snapshot={"hook": "backup", "timeout": "30s"})
    world.pod(age_seconds=60 * MINUTE, volume=10)
    world.passes()
    world.call("POST", "/jobs/render-1/snapshot")
    world.run(10)
    hook.reply = {"state": "failed"}
    world.run(3 * MINUTE)
    world.call("PATCH", "/jobs/render-1", {"cap_usd": "100"})
    world.call("POST", "/jobs/render-1/resume")
    world.run(50)
    assert (world.job()["reason"], "restore.start" in hook.types()) == (
        "its container has come up",
        False,
    )


def test_a_freeze_that_a_hard_limit_cut_short_is_released_when_the_job_runs_again(world):
    hook = world.endpoint(("hooks", "backup"), Backend())
    hook.reply = {"state": "running"}
    world.batch(snapshot={"hook": "backup"})
    world.pod(age_seconds=60 * MINUTE, volume=10)
    world.run(4 * MINUTE)
    assert (world.job()["state"], hook.types()[-1]) == ("budget_exceeded", "snapshot.poll")
    world.call("PATCH", "/jobs/render-1", {"cap_usd": "100"})
    world.call("POST", "/jobs/render-1/resume")
    world.run(50)
    assert (world.job()["state"], hook.types()[-1]) == ("running", "snapshot.release")
    assert hook.calls[-1]["data"]["attempt"] == hook.calls[0]["data"]["attempt"]


@pytest.mark.parametrize("by_hand", [True, False])
def test_the_freeze_of_a_pause_ends_with_a_restore(world, by_hand):
    hook = world.endpoint(("hooks", "backup"), Backend())
    pod = world.runpod.create_pod(volume=20)
    world.service("app", "render", rentals=[pod], snapshot={"hook": "backup"})
    world.passes()
    world.call("POST", "/jobs/app/pause")
    world.run(30)
    if by_hand:
        world.runpod.start_pod(pod)
    else:
        resume(world, 0)
    world.run(MINUTE)
    assert (world.job("app")["state"], hook.types()[-1]) == ("running", "restore.start")
