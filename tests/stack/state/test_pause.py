"""Promise 2: snapshot, then close."""

from decimal import Decimal

import pytest

from leaseguard.services import aws
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent, loopback, unzipped
from tests.harness.world import DAY, HOUR, MINUTE

PATHS = {"paths": ["/data"], "timeout": "1m"}


def service(world, flaw=None, deposit=50_000_000, job="agent-1", revision=4, **more):
    dseq = world.akash.deploy(deposit=deposit, age_blocks=600)
    env = world.service(job, rentals=[dseq], snapshot=PATHS, **more)["pod_env"]
    agent = Agent(world, env, dseq, flaw=flaw, revision=revision)
    world.passes()
    return dseq, agent


def render(world, flaw=None, minutes_old=60, **more):
    env = world.batch(snapshot=PATHS, **more)["pod_env"]
    pod = world.pod(age_seconds=minutes_old * MINUTE)
    agent = Agent(world, env, pod, flaw=flaw)
    world.passes()
    return pod, agent


def ask(world, what, job="agent-1"):
    return world.call("POST", f"/jobs/{job}/{what}")


def state(world, job="agent-1"):
    return world.job(job)["state"]


def snapshots(world, job="agent-1"):
    return world.call("GET", f"/jobs/{job}/snapshots")["snapshots"]


def test_pause_is_snapshot_close_refund(world):
    dseq, _ = service(world)
    assert [ask(world, "pause")["state"] for _ in range(2)] == ["pausing"] * 2
    world.run(40)
    assert (state(world), world.akash.is_open(dseq), ask(world, "pause")["state"]) == (
        "paused",
        False,
        "paused",
    )

    (snapshot,) = snapshots(world)
    evidence = world.events("job.paused")[0]["evidence"]
    assert evidence["snapshot"] == snapshot["id"]
    assert Decimal(evidence["refund_usd"]) * 10**6 == 50_000_000 - world.akash.spent(dseq)
    url = world.call("GET", f"/jobs/agent-1/snapshots/{snapshot['id']}")["url"]
    assert unzipped(loopback.get(url).content) == b"state"


@pytest.mark.parametrize(
    ("flaw", "words", "revision"),
    [
        ("fails", "out of memory", 4),
        ("hangs", "did not finish", 4),
        ("partial", "S3 lacks one of its packs", 4),
        ("corrupt", "its index is not valid", 4),
        ("short", "another size", 4),
        ("empty", "it is empty", 4),
        ("partial", "1 of its 2 parts", 1),
        ("corrupt", "other checksums", 1),
        ("short", "another size", 1),
    ],
)
def test_a_bad_snapshot_closes_nothing_and_alerts_with_the_cost(world, flaw, words, revision):
    dseq, agent = service(world, flaw, revision=revision)
    ask(world, "pause")
    world.run(20)
    world.skip(3 * MINUTE)
    world.run(MINUTE + 5)
    assert (state(world), world.akash.is_billing(dseq), agent.phase) == ("running", True, "running")
    (email,) = world.emails("snapshot failed")
    assert ("URGENT" in email.subject, words in email.body) == (True, True)
    assert "It costs $0.60 an hour" in email.body
    assert snapshots(world) == []


def test_an_older_snapshots_success_closes_nothing(world):
    dseq, agent = service(world, "hangs")
    ask(world, "pause")
    world.run(20)
    older, agent.alive = agent.snapshot | {"state": "uploaded"}, False
    world.skip(4 * MINUTE)
    world.run(15)
    ask(world, "pause")
    for _ in range(5):
        world.run(2)
        agent.report(snapshot=older)
    assert (state(world), world.akash.is_billing(dseq), snapshots(world)) == ("pausing", True, [])
    assert agent.sign(older["id"], b"late").status_code == 409


def test_a_job_with_no_snapshot_method_cannot_be_paused(world):
    world.service(rentals=[world.akash.deploy()])
    world.passes()
    refusal = world.api.post("/v1/jobs/agent-1/pause")
    assert (refusal.status_code, "no snapshot method" in refusal.text) == (409, True)


def test_finishing_unsaved_state_needs_discard_and_a_paused_job_does_not(world):
    service(world)
    assert world.api.post("/v1/jobs/agent-1/finish").status_code == 409
    ask(world, "pause")
    world.run(40)
    assert ask(world, "finish")["state"] == "finished"


def before(world, state_name, action):
    done = []
    world.workflows.before_state = lambda run: (
        run.state == state_name and not done and done.append(action())
    )
    return done


def test_a_restart_between_snapshot_and_close_is_never_closed_over(world):
    dseq, agent = service(world)
    done = before(world, "Claim", lambda: (agent.restart(), agent.report()))
    ask(world, "pause")
    world.run(40)
    assert (len(done), state(world), world.akash.is_billing(dseq)) == (1, "running", True)


def test_a_restart_after_the_guard_commits_to_close_stays_frozen(world):
    _, agent = service(world)

    def restart():
        agent.alive = False
        agent.restart()
        return agent.report().json()["hold"]

    done = before(world, "Close", restart)
    ask(world, "pause")
    world.run(40)
    assert (done, state(world)) == ([True], "paused")
    assert agent.report(phase="restoring").json()["hold"]


@pytest.mark.parametrize("start", [service, render])
def test_a_container_that_outlives_its_close_stays_frozen(world, start):
    _, agent = start(world)
    (job,) = (each["id"] for each in world.call("GET", "/jobs")["jobs"])
    ask(world, "pause", job)
    world.run(40)
    assert (state(world, job), agent.report().json()["hold"]) == ("paused", True)
    ask(world, "resume", job)
    assert agent.report().json()["hold"]  # Otherwise two copies would run from one snapshot.


def test_a_paused_pod_that_is_started_by_hand_is_not_frozen(world):
    env = world.batch(snapshot=PATHS)["pod_env"]
    pod = world.pod(volume=10)
    agent = Agent(world, env, pod)
    world.passes()
    ask(world, "pause", "render-1")
    world.run(40)
    agent.restart()  # No pass has seen it billing yet.
    assert (state(world, "render-1"), agent.report().json()["hold"]) == ("paused", False)


def test_an_empty_snapshot_never_replaces_a_good_one(world):
    _, agent = service(world)
    ask(world, "snapshot")
    world.run(20)
    good, agent.flaw = snapshots(world), "empty"
    ask(world, "pause")
    world.run(20)
    assert (len(good), snapshots(world), state(world)) == (1, good, "running")


@pytest.mark.parametrize("moment", ["after its upload", "at the claim"])
def test_no_close_without_fresh_proof_that_the_workload_is_frozen(world, moment):
    dseq, agent = service(world)

    def fall_silent(run):
        if (
            moment == "after its upload"
            and run.state == "Verify"
            and agent.snapshot
            and agent.alive
        ):
            agent.report()
            agent.alive = False
        if moment == "at the claim" and run.state == "Claim":
            agent.alive = False
            world.skip(30)

    world.workflows.before_state = fall_silent
    ask(world, "pause")
    world.run(50)
    world.skip(3 * MINUTE)
    world.run(15)
    assert (state(world), world.akash.is_billing(dseq), len(snapshots(world))) == (
        "running",
        True,
        1,
    )


def test_a_rental_that_joins_during_a_pause_is_not_closed_unsaved(world):
    pod, _ = render(world, minutes_old=1)
    done = before(world, "Claim", lambda: (world.pod(), world.invoke("ReconcileLeases")))
    ask(world, "pause", "render-1")
    world.run(40)
    assert (world.runpod.is_billing(pod), world.runpod.is_billing(done[0][0])) == (True, True)


@pytest.mark.parametrize("aborted_at", ["Snapshot", "WaitForSnapshot", "Verify", "Claim", "Close"])
def test_an_aborted_pause_is_carried_on(world, aborted_at):
    dseq, _ = service(world)
    done = before(
        world, aborted_at, lambda: setattr(world.workflows.running()[0], "status", "ABORTED")
    )
    ask(world, "pause")
    world.run(100)
    assert (len(done), state(world), world.akash.is_open(dseq), len(snapshots(world))) == (
        1,
        "paused",
        False,
        1,
    )


def test_a_limit_starts_the_pause_early_enough_to_finish_within_it(world):
    pod, _ = render(world)
    world.run(2 * MINUTE)
    assert (state(world, "render-1"), len(snapshots(world, "render-1"))) == ("budget_exceeded", 1)
    assert 49 < world.runpod.cost_of(pod) < 50
    assert world.api.post("/v1/jobs/render-1/resume").status_code == 409


@pytest.mark.parametrize("flaw", ["fails", "hangs"])
def test_a_hard_limit_wins_over_a_failing_snapshot(world, flaw):
    pod, _ = render(world, flaw)
    world.run(3 * MINUTE)
    assert Decimal("49.7") < world.runpod.cost_of(pod) <= 50
    assert (
        "what it wrote to /data was not saved" in world.events("job.budget_exceeded")[0]["message"]
    )


def test_a_cap_raised_during_the_pause_calls_it_off(world):
    pod, agent = render(world)
    before(world, "Claim", lambda: world.call("PATCH", "/jobs/render-1", {"cap_usd": "100"}))
    world.run(3 * MINUTE)
    assert (state(world, "render-1"), world.runpod.is_billing(pod), agent.phase) == (
        "running",
        True,
        "running",
    )


def test_at_a_soft_cap_a_failing_snapshot_stays_funded_and_pages(world):
    world.configure(agents={"top_up": {"daily_limit_usd": 10}})
    dseq, agent = service(world, "fails", deposit=650_000, cap_usd="0.62")
    world.run(4 * MINUTE)
    assert (world.akash.is_billing(dseq), world.akash.deposits(dseq)) == (True, [10_000_000])
    assert "URGENT" in world.emails("snapshot failed")[0].subject

    agent.flaw = None
    world.skip(10 * MINUTE)
    world.run(MINUTE)
    assert (state(world), world.akash.is_open(dseq)) == ("budget_exceeded", False)


@pytest.mark.parametrize("threat", ["escrow", "reclaim"])
def test_a_rescue_saves_a_job_that_is_about_to_be_lost(world, threat):
    dseq, agent = service(world, deposit=1_200_000 if threat == "escrow" else 50_000_000)
    assert snapshots(world) == []
    if threat == "reclaim":
        world.akash.reclaim(dseq, DAY)
    world.skip(35 * MINUTE)
    world.run(3 * MINUTE)
    assert ([each["cause"] for each in snapshots(world)], agent.phase) == (["rescue"], "running")


def test_a_rescue_covers_runpod_credit_too(world):
    render(world, minutes_old=1, cap="500")
    world.runpod.set_balance(20)
    world.run(90)
    assert [each["cause"] for each in snapshots(world, "render-1")] == ["rescue"]


@pytest.mark.parametrize("revision", [1, 4])
def test_the_sweep_keeps_the_newest_snapshots_and_clears_the_rest(world, revision):
    _, agent = service(world, deposit=10**10, revision=revision)
    for number, flaw in enumerate((None, None, None, None, "hangs")):
        agent.flaw, agent.data = flaw, b"state %d" % number
        ask(world, "snapshot")
        world.run(15)
    world.skip(400 * DAY)
    world.run(1)
    world.invoke("SweepBucket")

    def in_bucket():
        s3, where = (
            aws.client("s3"),
            {"Bucket": world.deployment.stack.resources["Bucket"], "Prefix": "snapshots/"},
        )
        kept = s3.list_objects_v2(**where).get("Contents", []) + s3.list_multipart_uploads(
            **where
        ).get("Uploads", [])
        return {each["Key"].split("/")[2] for each in kept}

    assert in_bucket() == {each["id"] for each in snapshots(world)}
    assert len(in_bucket()) == 3
    world.call("POST", "/jobs/agent-1/finish", {"discard": True})
    world.run(20)
    for days, left in ((29, 3), (2, 0)):
        world.skip(days * DAY)
        world.invoke("SweepBucket")
        assert len(in_bucket()) == len(snapshots(world)) == left


def test_an_escrow_that_ends_with_its_hard_limit_needs_no_rescue(world):
    dseq = world.akash.deploy(deposit=600_000, age_blocks=400)
    job = world.batch(account="agents", cap="0.60", rentals=[dseq], snapshot={"paths": ["/data"]})
    Agent(world, job["pod_env"], dseq)
    world.run(3 * MINUTE)
    assert not world.events("job.rescue")


def test_a_close_that_comes_hours_late_spares_a_pod_that_was_started_again(world):
    pod, agent = render(world, minutes_old=1, cap="500")
    world.runpod.faults.append(Fault("DELETE", Response(503, {})))
    world.call("POST", "/jobs/render-1/pause")
    world.run(100)
    while world.workflows.running()[-1].state != "Recheck":
        world.run(0.05)
    agent.alive = False
    world.runpod.stop_pod(pod)
    world.skip(HOUR)
    world.runpod.start_pod(pod)
    world.runpod.faults.clear()
    world.disabled.add("ReconcileLeases")
    world.run(MINUTE)
    assert world.runpod.is_billing(pod)
