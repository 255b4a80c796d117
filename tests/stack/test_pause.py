"""Promise 2: snapshot, then close."""

from decimal import Decimal

import httpx
import pytest

from leaseguard.services import aws
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent, Backend
from tests.harness.world import DAY, HOUR, MINUTE

PATHS = {"paths": ["/data"], "timeout": "1m"}


def service(world, flaw=None, deposit=50_000_000, job="agent-1", **more):
    dseq = world.akash.deploy(deposit=deposit, age_blocks=600)
    env = world.service(job, rentals=[dseq], snapshot=PATHS, **more)["pod_env"]
    agent = Agent(world, env, dseq, flaw=flaw)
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


def test_scenario_b_pause_is_snapshot_close_refund(world):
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
    assert httpx.get(url).content == b"state"


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ("fails", "out of memory"),
        ("hangs", "did not finish"),
        ("partial", "1 of its 2 parts"),
        ("corrupt", "other checksums"),
        ("short", "another size"),
        ("empty", "it is empty"),
    ],
)
def test_scenario_b_a_bad_snapshot_closes_nothing_and_alerts_with_the_cost(world, flaw, words):
    dseq, agent = service(world, flaw)
    ask(world, "pause")
    world.run(20)
    world.skip(3 * MINUTE)
    world.run(MINUTE + 5)
    assert (state(world), world.akash.is_billing(dseq), agent.phase) == ("running", True, "running")
    (email,) = world.emails("snapshot failed")
    assert ("URGENT" in email.subject, words in email.body) == (True, True)
    assert "It costs $0.60 an hour" in email.body
    assert snapshots(world) == []


def test_scenario_10_an_older_attempts_success_closes_nothing(world):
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


def test_scenario_22_a_restart_between_snapshot_and_close_is_never_closed_over(world):
    dseq, agent = service(world)
    done = before(world, "Claim", lambda: (agent.restart(), agent.report()))
    ask(world, "pause")
    world.run(40)
    assert (len(done), state(world), world.akash.is_billing(dseq)) == (1, "running", True)


def test_scenario_22_a_restart_after_the_point_of_no_return_stays_held(world):
    _, agent = service(world)
    done = before(world, "Close", lambda: (agent.restart(), agent.report().json()["hold"]))
    ask(world, "pause")
    world.run(40)
    assert (done[0][1], state(world)) == (True, "paused")


def test_scenario_22_an_empty_snapshot_never_replaces_a_good_one(world):
    _, agent = service(world)
    ask(world, "snapshot")
    world.run(20)
    good, agent.flaw = snapshots(world), "empty"
    ask(world, "pause")
    world.run(20)
    assert (len(good), snapshots(world), state(world)) == (1, good, "running")


@pytest.mark.parametrize("moment", ["after its upload", "at the claim"])
def test_no_close_without_a_fresh_word_that_the_workload_is_held(world, moment):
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
def test_scenario_19_an_aborted_pause_is_carried_on(world, aborted_at):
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
def test_scenario_21_a_hard_limit_wins_over_a_failing_snapshot(world, flaw):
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


def test_scenario_20_at_a_soft_cap_a_failing_snapshot_stays_funded_and_pages(world):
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


def test_the_sweep_keeps_the_newest_snapshots_and_clears_the_rest(world):
    _, agent = service(world, deposit=10**10)
    for flaw in (None, None, None, None, "hangs"):
        agent.flaw = flaw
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


def test_scenario_7_a_silent_agent_is_a_finding_and_closes_nothing(world):
    dseq, agent = service(world)
    agent.alive = False
    world.skip(6 * HOUR)
    world.run(MINUTE)
    assert "no sign of life" in world.findings("silent_agent")[0]["message"]
    assert world.akash.is_billing(dseq)


def test_scenario_4_an_agents_complaint_is_a_finding(world):
    _, agent = render(world, minutes_old=1)
    agent.alive = False
    agent.report(complaints=["no CA certificates"])
    world.passes()
    assert "no CA certificates" in world.findings("agent_unfit")[0]["message"]


def test_the_agents_deadline_follows_the_limit_and_the_hold(world):
    _, agent = render(world, minutes_old=30)

    def deadline():
        return agent.report().json()["deadline"]["in_seconds"]

    assert deadline() == pytest.approx(32.5 * MINUTE + 20)
    world.call("PATCH", "/jobs/render-1", {"max_runtime": "40m"})
    assert deadline() == pytest.approx(10 * MINUTE + 20)
    world.call("PUT", "/hold", {"on": True})
    assert deadline() == 15 * MINUTE
    assert agent.report(rental="somebodyelses1").json()["deadline"] is None


def test_a_soft_limit_has_no_deadline_in_the_pod(world):
    _, agent = render(world, minutes_old=30, limit_wins=False)
    assert agent.report().json()["deadline"]["in_seconds"] is None
    assert "LEASEGUARD_BUDGET_USD" not in world.batch(snapshot=PATHS, limit_wins=False)["pod_env"]


def test_a_pods_token_reaches_nothing_of_another_job(world):
    victim, theirs = service(world, "hangs")
    _, intruder = service(world, job="agent-2")
    ask(world, "snapshot")
    world.run(15)
    intruder.rental, intruder.boot = victim, theirs.boot
    orders = intruder.report(snapshot=theirs.snapshot | {"state": "failed"}).json()
    assert (orders["snapshot"], orders["restore"], orders["hold"]) == (None, None, False)
    assert intruder.sign(theirs.snapshot["id"], b"evil").status_code == 409
    assert (
        world.job("agent-1")["snapshot_error"],
        world.job("agent-2")["rentals"] != [victim],
    ) == (None, True)
    for request in ("GET /v1/jobs/agent-1", "GET /v1/status", "POST /v1/jobs/agent-1/finish"):
        assert world.api.request(*request.split(), headers=intruder.headers).status_code == 403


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
def test_scenario_10_a_hook_that_proves_nothing_closes_nothing(world, reply):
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


def test_an_agent_with_an_absurd_uptime_still_gets_its_orders(world):
    agent = Agent(world, world.batch()["pod_env"], world.pod())
    assert agent.report(uptime_seconds=2**63 - 1).json()["interval_seconds"] == 120


def test_an_escrow_that_ends_with_its_hard_limit_needs_no_rescue(world):
    dseq = world.akash.deploy(deposit=600_000, age_blocks=400)
    job = world.batch(account="agents", cap="0.60", rentals=[dseq], snapshot={"paths": ["/data"]})
    Agent(world, job["pod_env"], dseq)
    world.run(3 * MINUTE)
    assert not world.events("job.rescue")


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
