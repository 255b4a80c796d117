"""Changes to a job: PATCH, release, closing one of its rentals, and collect."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent, unzipped
from tests.harness.world import HOUR, MINUTE
from tests.stack.state.test_resume import POD

gateway = pytest.fixture(logged_in, autouse=True)


def patch(world, **body):
    return world.api.patch("/v1/jobs/render-1", json=body)


def stopped_at_its_cap(world, **job):
    env = world.batch(**job)["pod_env"]
    pod = world.pod(age_seconds=61 * MINUTE, volume=10)
    world.run(2 * MINUTE + 5)
    assert world.job()["state"] == "budget_exceeded"
    return pod, env


def test_a_job_gets_a_snapshot_method_and_a_launch_later(world):
    env = world.service("render-1", "render")["pod_env"]
    Agent(world, env, world.pod(), b"work")
    world.passes()
    assert "`leaseguard amend`" in run("pause render-1", 4).said
    Path("launch.json").write_text(json.dumps({"runpod": POD}))
    run("amend render-1 --snapshot-path /data --launch launch.json --label team=fx")
    run("pause render-1")
    agents = []
    world.runpod.on_start = lambda pod: agents.append(
        Agent(world, world.runpod.env_of(pod), pod, b"")
    )
    run("resume render-1")
    assert (agents[0].data, world.job()["labels"]) == (b"work", {"team": "fx"})
    assert world.service("render-1", "render")["at_stake"] is None  # A repeat undoes nothing.
    run("pause render-1")


def test_none_removes_a_limit_and_null_leaves_it(world):
    env = world.batch(cap="2")["pod_env"]
    agent = Agent(world, env, world.pod())
    world.run(MINUTE)
    assert patch(world, cap_usd=None, max_runtime="none").json()["cap_usd"] == "2.00"
    job = patch(world, cap_usd="None").json()
    assert (job["cap_usd"], job["max_runtime"], job["at_limit"]) == (None, None, None)
    world.run(5 * MINUTE)
    assert (world.runpod.is_billing(agent.rental), agent.orders["deadline"]["in_seconds"]) == (
        True,
        None,
    )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"cap_usd": "lots"}, "cap_usd: "),
        ({"max_runtime": "4"}, "max_runtime: give a duration"),
        ({"snapshot": {"paths": ["data"]}}, "snapshot.paths.0: give an absolute path"),
        ({"snapshot": {"hook": "nope"}}, "snapshot.hook: "),
        ({"release": ["a"], "rentals": ["a"]}, "release: "),
        ({"labels": {f"k{n}": "v" for n in range(9)}}, "labels: "),
    ],
)
def test_a_wrong_change_names_its_field(world, body, words):
    world.batch()
    answer = patch(world, **body)
    assert (answer.status_code, words in answer.json()["detail"]) == (422, True)


def test_a_preview_changes_nothing(world):
    world.batch()
    pod = world.pod(age_seconds=10 * MINUTE)
    world.passes()
    assert "erases all its files" in patch(world, cap_usd="1", preview=True).json()["at_stake"]
    world.run(MINUTE)
    assert (world.job()["cap_usd"], world.runpod.is_billing(pod)) == ("50.00", True)


def test_a_job_moves_to_a_tenant_that_has_room_for_it(world):
    def books(tenant):
        shown = world.call("GET", f"/tenants/{tenant}")
        return Decimal(shown["monthly_cap_usd"]) - Decimal(shown["left_usd"])

    for tenant, cap in (("acme", "60"), ("beta", "60"), ("tiny", "10")):
        world.call("PUT", f"/tenants/{tenant}", {"monthly_cap_usd": cap})
    world.batch()
    world.pod()
    world.passes()
    assert patch(world, tenant="acme").is_success
    assert (books("acme"), patch(world, tenant="tiny").status_code) == (50, 409)
    assert patch(world, tenant="beta").is_success
    assert (books("acme"), books("beta")) == (0, 50)
    assert [
        patch(world, **b).status_code for b in ({"cap_usd": "none"}, {"limit_wins": False})
    ] == [422] * 2


@pytest.mark.parametrize("alone", [True, False])
def test_a_released_pod_runs_on_and_stays_out_of_the_job(world, alone):
    env = world.batch(cap="5")["pod_env"]
    agent = Agent(world, env, world.pod())
    others = [] if alone else [world.pod(cost="1")]
    world.run(MINUTE)
    for _ in range(2):
        run(f"release render-1 --rental {agent.rental}")
    spent = world.job()["meters"][0]["spent_usd"]
    world.run(10 * MINUTE)
    assert world.job()["state"] == ("lost" if alone else "running")
    assert (world.findings("lost"), world.events("job.rental_lost")) == ([], [])
    assert world.job()["meters"][0]["spent_usd"] == spent
    run("finish render-1 --discard --yes")
    world.run(2 * MINUTE)
    assert world.runpod.pod_ids() == [agent.rental]
    assert (agent.orders["deadline"]["in_seconds"], any(map(world.runpod.status, others))) == (
        None,
        False,
    )


def test_a_released_lease_keeps_its_cost_and_can_be_bound_again(world):
    dseq = world.akash.deploy(deposit=10**8, age_blocks=600)
    world.service(rentals=[dseq])
    world.passes()
    run(f"release agent-1 --rental {dseq}")
    assert world.job("agent-1")["spent_usd"] == "0.60"
    world.skip(HOUR)
    run(f"bind agent-1 --rental {dseq}")
    assert (world.job("agent-1")["state"], world.job("agent-1")["spent_usd"]) == ("running", "1.20")


def test_only_a_jobs_own_rental_is_released_or_closed_through_it(world):
    world.batch()
    stranger = world.runpod.create_pod()
    world.passes()
    assert patch(world, release=[stranger]).status_code == 409
    assert world.api.post(f"/v1/jobs/render-1/rentals/{stranger}/close").status_code == 404


def test_a_dead_pod_closes_alone_and_its_replacement_runs_on(world):
    env = world.service("app", "render", snapshot={"paths": ["/data"]})["pod_env"]
    dead, new = (Agent(world, env, world.pod("app")) for _ in range(2))
    world.passes()
    token = world.call("POST", "/tokens", {"name": "host", "scope": "jobs"})["token"]
    path, headers = (
        f"/v1/jobs/app/rentals/{dead.rental}/close",
        {"authorization": f"Bearer {token}"},
    )
    assert "erases all its files" in world.api.post(path, headers=headers).json()["detail"]
    assert world.api.post(path, json={"discard": True}, headers=headers).status_code == 202
    world.run(MINUTE + 5)
    assert (world.runpod.pod_ids(), world.job("app")["health"]) == ([new.rental], "ok")
    assert not world.events("job.rental_lost")


def test_collect_runs_a_stopped_pod_for_a_while_and_tells_nobody(world):
    pod, env = stopped_at_its_cap(world)
    world.run(MINUTE)
    emails, agents = len(world.emails()), []
    world.runpod.on_start = lambda pod: agents.append(Agent(world, env, pod))
    assert "Copy off what you need before" in run("collect render-1").said
    world.run(9 * MINUTE)
    assert (world.runpod.is_billing(pod), agents[0].orders["deadline"]["in_seconds"] > 30) == (
        True,
        True,
    )
    assert "runs until" in world.findings("stopped_disk")[0]["message"]
    world.run(3 * MINUTE)
    assert (world.runpod.status(pod), world.job()["state"]) == ("EXITED", "budget_exceeded")
    assert 57 < world.runpod.running_cost_of(pod) <= 58
    assert [e.subject for e in world.emails()[emails:] if "spent over" not in e.subject] == []


def test_collect_has_the_agent_save_what_a_failed_snapshot_left(world):
    pod, env = stopped_at_its_cap(world, snapshot={"paths": ["/data"]})
    world.runpod.on_start = lambda pod: Agent(world, env, pod, b"partial output")
    run("collect render-1 --for 2m")
    world.run(2 * MINUTE)
    run("snapshots download render-1 -o out.tar.gz")
    assert (unzipped(Path("out.tar.gz").read_bytes()), world.runpod.status(pod)) == (
        b"partial output",
        "EXITED",
    )
    assert world.job()["state"] == "budget_exceeded"


def test_a_collection_that_its_owner_ends_early_is_no_loss(world):
    pod, _ = stopped_at_its_cap(world)
    run("collect render-1")
    world.runpod.stop_pod(pod)
    world.run(MINUTE + 5)
    assert world.job()["state"] == "budget_exceeded"
    world.runpod.start_pod(pod)
    world.run(MINUTE + 5)
    assert not world.runpod.is_billing(pod)


def test_a_collection_can_become_a_resume(world):
    pod, _ = stopped_at_its_cap(world)
    run("collect render-1")
    assert "raise its cap first" in run("resume render-1", 4).said
    run("raise render-1 100")
    run("resume render-1")
    world.run(12 * MINUTE)
    assert world.runpod.is_billing(pod)


def test_a_collection_does_not_pass_its_tenants_cap(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "55"})
    stopped_at_its_cap(world, tenant="acme")
    assert "tenant acme has" in run("collect render-1", 4).said
    run("collect render-1 --for 5m")
    assert "tenant acme has" in run("collect render-1 --for 20m", 4).said


def test_a_deploy_that_lands_after_its_retry_is_told(world):
    world.service(expect={"dseq": "1001"})
    world.run(4 * MINUTE)
    world.call("POST", "/jobs/agent-1/attempts")
    world.call("PATCH", "/jobs/agent-1", {"expect": {"dseq": "1002"}})
    for dseq in ("1002", "1001"):
        world.akash.deploy(dseq, deposit=10**8)
        world.run(MINUTE)
    world.run(3 * MINUTE)
    assert [finding["rental"] for finding in world.findings("extra_rental")] == ["1001"]


def test_a_service_with_two_rentals_that_it_named_has_none_extra(world):
    world.service(rentals=[world.akash.deploy(deposit=10**8) for _ in range(2)])
    world.run(4 * MINUTE)
    assert world.findings() == []


def test_a_collection_shields_no_other_pod(world):
    stopped_at_its_cap(world)
    run("collect render-1")
    other = world.pod()
    world.run(MINUTE + 10)
    assert not world.runpod.is_billing(other)


@pytest.mark.parametrize("call", ["rentals/77/close", "finish"])
def test_a_deployment_that_got_its_lease_since_the_last_pass_is_not_taken_for_empty(world, call):
    world.service(snapshot={"paths": ["/data"]}, expect={"dseq": "77"})
    world.akash.deploy("77", deposit=50_000_000, price=None)
    world.run(61)
    world.akash.add_lease("77", 1000)
    world.run(20)
    answer = world.api.post(f"/v1/jobs/agent-1/{call}")
    assert (answer.status_code, "erases all its files" in answer.text) == (409, True)


@pytest.mark.parametrize("witness", ["agent", "order"])
@pytest.mark.parametrize("call", ["rentals/77/close", "finish"])
def test_a_deployment_is_not_empty_just_because_a_node_leaves_its_lease_out(world, call, witness):
    env = world.service(snapshot={"paths": ["/data"]}, expect={"dseq": "77"})["pod_env"]
    world.akash.deploy("77", deposit=50_000_000)
    for name in ("leases", "orders") if witness == "agent" else ("leases",):
        none = {name: [], "pagination": {"next_key": None, "total": "0"}}
        world.akash.faults.append(Fault(f"{name}/list", Response(200, none)))
    if witness == "agent":
        Agent(world, env, "77", b"work")
    world.run(61)
    answer = world.api.post(f"/v1/jobs/agent-1/{call}")
    assert (answer.status_code, answer.json()["detail"][:8]) == (409, "discard:")


@pytest.mark.parametrize("jobs", ["ab", "aa", "aba"])
@pytest.mark.parametrize("account", ["render", "agents"])
def test_a_rental_that_moves_between_jobs_is_counted_once(world, account, jobs):
    is_pod = account == "render"
    rental = world.runpod.create_pod(cost="0.6") if is_pod else world.akash.deploy(deposit=10**8)
    world.passes()
    for job in jobs:
        run(f"register {job} --account {account} --kind service --cap 100")
        run(f"bind {job} --rental {rental}")
        world.skip(HOUR)
        world.passes()
        run(f"release {job} --rental {rental}")
        world.skip(HOUR)
        world.passes()
    total = sum(float(world.job(job)["spent_usd"]) for job in set(jobs))
    assert total == pytest.approx(0.6 * (2 * len(jobs) - 1), abs=0.02)


def test_amend_asks_before_it_drops_a_path_and_keeps_what_is_not_given(world):
    world.service(snapshot={"paths": ["/data/web"], "timeout": "20m"})
    assert "no longer saves /data/web" in run("amend agent-1 --snapshot-path /pg", 4).said
    run("amend agent-1 --snapshot-path /data")
    assert world.job("agent-1")["snapshot_method"]["timeout"] == "20m"
    run("amend agent-1 --snapshot-timeout 1h")
    assert world.job("agent-1")["snapshot_method"]["paths"] == ["/data"]


def test_a_raise_during_a_collection_says_that_the_pod_still_stops(world):
    stopped_at_its_cap(world)
    run("collect render-1")
    assert "leaseguard resume render-1" in run("raise render-1 500").said


def test_an_attempt_on_a_running_service_says_that_both_will_bill(world):
    world.service(rentals=[world.akash.deploy(deposit=10**8)])
    world.passes()
    assert "will bill beside that" in run("attempt agent-1").said


def test_a_pod_that_is_registered_while_stopped_is_resumed(world):
    pod = world.runpod.create_pod(cost="1", age_seconds=HOUR, volume=50)
    world.runpod.stop_pod(pod)
    world.passes()
    run(f"register ft --account render --cap 10 --rental {pod}")
    run("resume ft")
    assert world.runpod.is_billing(pod)


def test_a_stopped_pod_on_a_network_volume_is_to_be_started_at_runpod(world):
    pod = world.runpod.create_pod(cost="1", network_volume=world.runpod.create_volume(9))
    world.service("ft", account="render", rentals=[pod])
    world.passes()
    world.runpod.stop_pod(pod)
    world.run(MINUTE + 5)
    assert f"start {pod} at RunPod" in world.findings("lost")[0]["action"]


def test_a_monthly_cap_that_no_month_can_reach_has_no_date(world):
    world.service(rentals=[world.akash.deploy(deposit=10**9)], cap_usd="500", limit_wins=True)
    world.passes()
    assert world.job("agent-1")["stops_at"] is None
