"""Jobs with several rentals, pods in odd states, and accounts that change under the guard."""

import pytest

from tests.harness.pods import Agent, Backend
from tests.harness.world import DAY, HOUR, MINUTE


def test_a_pod_in_error_is_stopped_at_its_cap_with_its_disk(world):
    world.runpod.spend_limit = None
    world.batch()
    pod = world.pod(age_seconds=61 * MINUTE, status="ERROR", volume=10)
    world.run(2 * MINUTE)
    assert (world.runpod.status(pod), world.job()["state"]) == ("EXITED", "budget_exceeded")
    assert world.runpod.running_cost_of(pod) <= 50


@pytest.mark.parametrize(("close", "alerts"), [("provider_close", 1), ("owner_close", 0)])
def test_people_hear_when_a_job_loses_one_of_its_rentals(world, close, alerts):
    dseqs = [world.akash.deploy(deposit=50_000_000) for _ in range(2)]
    world.service(rentals=dseqs)
    world.passes()
    getattr(world.akash, close)(dseqs[0])
    world.run(2 * MINUTE)
    assert (len(world.emails("rental lost")), world.job("agent-1")["state"]) == (alerts, "running")


@pytest.mark.parametrize("all_in_stock", [True, False])
def test_a_resume_starts_every_pod_that_the_limit_stopped_or_none(world, all_in_stock):
    world.batch()
    earlier = world.pod(volume=10)
    world.passes()
    world.runpod.stop_pod(earlier)
    pods = [world.pod(cost="16", age_seconds=61 * MINUTE, volume=10) for _ in range(3)]
    world.run(2 * MINUTE)
    world.call("PATCH", "/jobs/render-1", {"cap_usd": "100"})
    world.runpod.on_start = lambda _: setattr(world.runpod, "in_stock", all_in_stock)
    world.call("POST", "/jobs/render-1/resume")
    world.run(20)
    assert [world.runpod.is_billing(pod) for pod in (earlier, *pods)] == [False] + [
        all_in_stock
    ] * 3
    assert world.job()["state"] == ("running" if all_in_stock else "budget_exceeded")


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
    world.run(20)
    assert (world.job()["reason"], "restore.start" in hook.types()) == (
        "it is billing again",
        False,
    )


def test_an_escrow_that_ends_with_its_hard_limit_needs_no_rescue(world):
    dseq = world.akash.deploy(deposit=600_000, age_blocks=400)
    job = world.batch(account="agents", cap="0.60", rentals=[dseq], snapshot={"paths": ["/data"]})
    Agent(world, job["pod_env"], dseq)
    world.run(3 * MINUTE)
    assert not world.events("job.rescue")


def test_an_account_that_is_dropped_stops_reminding(world):
    world.runpod.create_pod(status="EXITED", volume=10)
    world.passes()
    del world.settings["accounts"]["render"]
    world.configure()
    world.passes()
    world.skip(3 * DAY)
    world.run(2 * MINUTE)
    assert len(world.emails()) == 1


def test_a_person_can_write_off_what_the_new_key_will_never_see(world):
    pod = world.runpod.create_pod()
    world.passes()
    world.runpod.add_foreign_key("foreign")
    world.secrets["RUNPOD_READ_KEY"] = "foreign"
    world.configure()
    world.batch()
    world.skip(HOUR)
    world.passes()
    assert world.job()["state"] == "lost"

    path = f"/v1/accounts/render/rentals/{pod}/close"
    assert world.api.post(path, json={"discard": True}).status_code == 409  # it may be running
    assert world.api.post(path, json={"write_off": True}).status_code == 202
    world.passes()
    assert (world.findings("unreadable"), world.runpod.is_billing(pod)) == ([], True)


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


def test_a_notice_that_is_taken_back_leaves_an_event(world):
    world.configure(agents={"locked_deposits": "close"})
    dseq = world.akash.deploy(price=None, age_blocks=400)
    world.passes()
    world.call("PUT", "/hold", {"on": True})
    world.passes()
    assert [event["rental"] for event in world.events("finding.eased")] == [dseq]
