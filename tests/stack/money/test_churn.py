"""Orchestrators that retry quickly, or relaunch past a limit, and the looks that keep up."""

import random
import time
from decimal import Decimal

import pytest

from leaseguard.providers.runpod.reader import RunPod
from tests.harness.pods import Agent
from tests.harness.world import HOUR, MINUTE
from tests.stack.money.test_settlement import check_range, spent, true_cost


def retry(world, lives, *, pause=0, names=True):
    """Retries as the docs prescribe, until the guard refuses."""
    while (answer := world.api.post("/v1/jobs/render-1/attempts")).is_success:
        pod = world.runpod.create_pod(cost="48", env=answer.json()["pod_env"])
        if names:
            world.call("PATCH", "/jobs/render-1", {"rentals": [pod]})
        world.run(lives())
        if world.runpod.is_billing(pod):
            world.runpod.terminate_pod(pod)
        world.run(pause)
    return answer.json()["detail"]


def lists(world):
    return sum(
        request.path == "/v2/pods" and "limit" in request.query and request.query["limit"] != "1"
        for request in world.runpod.requests
    )


def relaunch(world, env, seconds, every=5):
    pods = []
    for _ in range(0, seconds, every):
        if not world.runpod.pod_ids():
            pods.append(world.runpod.create_pod(cost="48", env=env))
        world.run(every)
    return pods


@pytest.mark.parametrize("has_audit_log", [True, False])
def test_a_retry_each_minute_is_refused_within_its_cap(world, has_audit_log):
    world.runpod.has_audit_log = has_audit_log
    world.batch(cap="5")
    world.run(13)
    refusal = retry(world, lambda: 40, pause=20)
    assert 4 < true_cost(world) <= 5
    assert "is uncertain" in refusal
    check_range(world)


@pytest.mark.slow
@pytest.mark.parametrize("names", [True, False])
def test_short_lives_are_counted_within_5_percent_before_any_bill(world, names):
    chance, world.runpod.has_audit_log = random.Random(2), False
    world.batch(cap="20")
    retry(world, lambda: chance.uniform(20, 50), pause=3, names=names)
    assert spent(world) == pytest.approx(true_cost(world), rel=Decimal("0.05"))
    assert true_cost(world) <= 20


@pytest.mark.parametrize("phase", [1, 5, 9])
def test_a_pod_that_is_started_for_40_s_at_a_time_is_stopped_within_its_cap(world, phase):
    world.batch(cap="5")
    pod = world.pod(volume=10)
    world.run(60 + phase)
    while not world.events("job.budget_exceeded"):
        world.runpod.stop_pod(pod)
        world.run(20)
        world.runpod.start_pod(pod)
        world.run(40)
        check_range(world)
    assert 3 < true_cost(world) <= 5


def test_a_tenants_short_jobs_stay_within_its_cap_and_each_is_within_3_s_of_rent(world):
    chance, world.runpod.has_audit_log = random.Random(1), False
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "10"})
    body = {"account": "render", "kind": "batch", "cap_usd": "1", "tenant": "acme"}
    number = 0
    while world.api.put(f"/v1/jobs/{(job := f'j{number}')}", json=body).is_success:
        pod, number = world.pod(job), number + 1
        world.call("PATCH", f"/jobs/{job}", {"rentals": [pod]})
        world.run(chance.uniform(20, 50))
        world.runpod.terminate_pod(pod)
        world.call("POST", f"/jobs/{job}/finish", {})
        assert abs(spent(world, job) - world.runpod.cost_of(pod)) <= Decimal("0.04")
    assert 9 <= true_cost(world) <= 10


def test_saying_that_a_pod_has_ended_stops_its_meter_at_once(world):
    world.runpod.has_audit_log = False
    world.batch()
    pod = world.pod(age_seconds=HOUR / 2)
    world.run(MINUTE + 5)
    world.runpod.terminate_pod(pod)
    job = world.call("PATCH", "/jobs/render-1", {"ended": [pod]})
    assert (job["rate_usd_per_hour"], Decimal(job["spent_max_usd"])) == (
        "0.00",
        round(true_cost(world), 6),
    )


@pytest.mark.slow
def test_a_relaunch_loop_is_paged_within_two_minutes_and_each_pod_ends_within_15_s(world):
    env = world.batch()["pod_env"]
    world.runpod.create_pod(cost="48", env=env, age_seconds=60 * MINUTE + 7)
    world.run(133 + 5)
    pods = relaunch(world, env, 2 * MINUTE)
    (page,) = world.emails("URGENT: relaunching")
    assert "/attempts" in page.body
    assert "an hour" in page.body

    pods += relaunch(world, env, 8 * MINUTE)
    world.run(15)
    assert len(pods) > 30
    assert max(map(world.runpod.cost_of, pods)) <= Decimal("0.20")
    assert len(world.emails("budget exceeded")) <= 2

    world.skip(15 * MINUTE)
    world.run(MINUTE + 5)
    assert world.emails("Resolved: relaunching")


def test_a_stopped_pod_that_is_started_again_and_again_past_its_runtime_is_relaunching(world):
    world.batch(max_runtime="10m")
    pod = world.pod(volume=10, age_seconds=10 * MINUTE)
    for _ in range(4):
        world.run(MINUTE + 5)
        world.runpod.start_pod(pod)
    assert "leaseguard extend" in world.findings("relaunching")[0]["action"]


@pytest.mark.parametrize("is_readable", [True, False])
def test_the_agent_of_a_pod_past_the_limit_starts_no_workload_and_ends_it(world, is_readable):
    env = world.batch()["pod_env"]
    world.runpod.create_pod(cost="48", env=env, age_seconds=63 * MINUTE)
    world.run(MINUTE + 10)
    if not is_readable:
        world.runpod.expire_key(world.secrets["RUNPOD_READ_KEY"])
    agent = Agent(world, env, world.runpod.create_pod(cost="48", env=env))
    agent.alive = False
    orders = agent.report().json()
    ending = "terminate" if is_readable else "stop"  # A pod that cannot be read may have a disk.
    assert (orders["hold"], orders["deadline"]) == (True, {"in_seconds": 0, "ending": ending})


def test_a_pods_token_binds_no_pod_that_lacks_its_mark(world):
    env, stranger = world.batch()["pod_env"], world.runpod.create_pod()
    Agent(world, env, stranger).report()
    assert world.job()["rentals"] == []


def test_a_quiet_job_gets_no_extra_look(world):
    world.batch()
    world.pod(cost="1")
    world.run(20 * MINUTE)
    assert not world.workflows.rounds


def test_fast_looks_take_one_call_each_and_end_half_an_hour_after_the_churn(world):
    world.batch()
    pod = world.pod()
    world.run(MINUTE + 5)
    world.runpod.terminate_pod(pod)
    world.run(MINUTE)
    world.disabled |= {"PollEscrow", "WatchSpend", "TryKeys"}
    world.runpod.requests.clear()
    world.run(2 * MINUTE)
    assert (lists(world), len(world.runpod.requests)) == (12, 16)

    world.skip(28 * MINUTE)
    world.run(2 * MINUTE)
    world.runpod.requests.clear()
    world.run(2 * MINUTE)
    assert lists(world) == 2


def test_looks_come_faster_still_while_a_jobs_margin_nears_what_is_taken_on_trust(world):
    world.batch(cap="20")
    pod = world.pod()
    world.run(2 * MINUTE - 5)
    world.runpod.terminate_pod(pod)
    world.run(2 * MINUTE)
    world.disabled |= {"PollEscrow", "WatchSpend", "TryKeys"}
    world.runpod.requests.clear()
    world.run(2 * MINUTE)
    assert lists(world) == 20


def test_fast_looks_leave_a_quarter_of_the_quota_alone(world):
    world.runpod.quotas = (180, 100, 86400)
    world.configure(render={"look_every": "10s"})
    world.disabled |= {"PollEscrow", "WatchSpend"}
    world.run(12 * MINUTE)
    world.runpod.requests.clear()
    world.run(2 * MINUTE)
    assert (lists(world), world.status()["accounts"][1]["readable"]) == (2, True)


@pytest.mark.parametrize("phase", [1, 14, 46])
def test_look_every_tells_of_a_silent_close_within_that_time(world, phase):
    world.configure(agents={"look_every": "15s"})
    dseq = world.akash.deploy(deposit=10**8)
    world.service(rentals=[dseq])
    world.run(2 * MINUTE + phase)
    world.akash.provider_close(dseq)
    world.run(25)
    assert world.emails("lost")


def test_looks_go_on_until_a_late_pass_takes_over(world):
    world.configure(render={"look_every": "15s"})
    world.passes()
    world.disabled.add("ReconcileLeases")
    world.run(4 * MINUTE)
    assert len(world.workflows.rounds) == 1
    assert [state for state, _ in world.workflows.rounds[0].history].count("Look") == 8


def test_a_pass_ends_the_round_before_it(world):
    world.configure(render={"look_every": "15s"})
    world.run(3 * MINUTE)
    assert [state for state, _ in world.workflows.rounds[0].history].count("Look") <= 5


def test_jobs_that_begin_to_churn_share_one_round_of_looks(world):
    for number in range(5):
        world.batch(f"render-{number}")
        world.call("POST", f"/jobs/render-{number}/attempts")
        world.run(11)
    assert len(world.workflows.rounds) <= 2


def test_a_pass_that_a_look_overtakes_still_takes_in_what_only_it_reads(world, monkeypatch):
    world.configure(render={"look_every": "10s"})
    world.passes()
    world.disabled.add("ReconcileLeases")
    volume, slow_look = world.runpod.create_volume(10), RunPod.look

    def look(self):
        view = slow_look(self)
        time.sleep(25)
        return view

    monkeypatch.setattr(RunPod, "look", look)
    world.skip(1)
    world.timeline.after(0, lambda: world.invoke("ReconcileLeases"))
    world.run(30)
    assert volume in [each["id"] for each in world.call("GET", "/status")["rentals"]]
