"""A resume gives a new rental with the same bytes, or leaves things as they were."""

import json

import pytest
import yaml

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent, Backend
from tests.harness.world import HOUR, MINUTE, Crash
from tests.unit.test_template import states

SECRET = "hunter2-hunter2"
POD = {
    "image": "render:1",
    "gpu": {"id": "NVIDIA GeForce RTX 4090", "count": 1},
    "env": {"DB": SECRET},
}
SDL = f"""
version: "2.0"
services:
  agent:
    image: agent:1
    env: [DB={SECRET}]
profiles:
  placement:
    dcloud:
      pricing: {{agent: {{denom: uact, amount: 5000}}}}
deployment:
  agent:
    dcloud: {{profile: agent, count: 1}}
"""


def paused(world, provider, launch=True, flaw=None, volume=0, **terms):
    """Returns a paused job, and the list that collects the agents of its later rentals."""
    agents, job = [], {"snapshot": {"paths": ["/data"]}, **terms}
    if provider == "akash":
        world.use_console()
        job |= {"launch": {"akash": {"sdl": SDL, "max_usd_per_hour": "1"}}} if launch else {}
        rental = world.akash.deploy(deposit=50_000_000)

        def env_of(dseq):
            listed = yaml.safe_load(world.console.sdl(dseq))["services"]["agent"]["env"]
            return dict(entry.split("=", 1) for entry in listed)
    else:
        job |= {"launch": {"runpod": POD}} if launch else {}
        rental, env_of = world.runpod.create_pod(volume=volume), world.runpod.env_of
    account = "agents" if provider == "akash" else "render"
    env = world.service("app", account, rentals=[rental], **job)["pod_env"]
    Agent(world, env, rental, b"the same bytes")
    world.passes()
    world.call("POST", "/jobs/app/pause")
    world.run(30)
    assert world.job("app")["state"] == "paused"

    def boot(new):
        agents.append(Agent(world, env if new == rental else env_of(new), new, b"", flaw))

    if provider == "akash":
        world.console.on_lease = boot
    world.runpod.on_start = boot
    return agents


def resume(world, seconds=40):
    assert [world.call("POST", "/jobs/app/resume")["state"] for _ in range(2)] == ["resuming"] * 2
    world.run(seconds)
    return world.job("app")["state"]


def open_rentals(world):
    return [*filter(world.akash.is_open, world.akash.dseqs()), *world.runpod.pod_ids()]


def assert_back_where_it_was(world, words):
    job = world.job("app")
    assert (job["state"], bool(job["snapshot"]), open_rentals(world)) == ("paused", True, [])
    assert words in world.emails("resume failed")[0].body


@pytest.mark.parametrize("provider", ["akash", "runpod"])
def test_the_guard_launches_a_new_rental_with_the_same_bytes(world, provider):
    agents = paused(world, provider)
    assert resume(world) == "running"
    (agent,) = agents
    assert (agent.data, agent.restores, open_rentals(world)) == (
        b"the same bytes",
        ["replace"],
        [agent.rental],
    )

    agent.data = b"newer work"
    agent.restart()
    world.run(15)
    assert (agent.data, agent.restores) == (b"newer work", ["replace", "fill"])
    shown = [
        world.events(),
        world.job("app"),
        [run.history for run in world.workflows.executions.values()],
    ]
    assert SECRET not in json.dumps(shown)


def test_a_stopped_pod_is_started(world):
    agents = paused(world, "runpod", volume=20)
    (pod,) = world.runpod.pod_ids()
    assert resume(world) == "running"
    assert (world.runpod.pod_ids(), world.runpod.is_billing(pod), agents[0].restores) == (
        [pod],
        True,
        ["replace"],
    )


def test_a_stopped_pod_whose_gpu_is_taken_keeps_its_disk(world):
    paused(world, "runpod", volume=20)
    world.runpod.in_stock = False
    assert resume(world) == "paused"
    assert [world.runpod.status(pod) for pod in world.runpod.pod_ids()] == ["EXITED"]


def test_without_launch_the_job_waits_for_its_owner(world):
    agents = paused(world, "runpod", launch=False)
    assert resume(world, 2 * MINUTE) == "resuming"
    env = world.call("POST", "/jobs/app/attempts")["pod_env"]
    assert env["LEASEGUARD_RESTORE"] == "1"
    world.runpod.create_pod(env=env)
    world.run(70)
    assert (world.job("app")["state"], agents[0].data) == ("running", b"the same bytes")


def test_an_owner_who_never_deploys_leaves_the_job_paused(world):
    paused(world, "runpod", launch=False)
    resume(world)
    world.skip(HOUR)
    world.run(30)
    assert_back_where_it_was(world, "no rental began billing")


def test_no_stock(world):
    paused(world, "runpod")
    world.runpod.in_stock = False
    resume(world)
    assert_back_where_it_was(world, "no longer any instances")


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"bid_prices": []}, "no provider bid $1.00"),
        ({"bid_prices": [1700]}, "no provider bid $1.00"),
        ({"provider_unreachable": True}, "Console answered 502"),
        ({"manifest_not_delivered": True}, "Console answered 503"),
    ],
)
def test_no_bid_that_works(world, setting, words):
    paused(world, "akash")
    vars(world.console).update(setting)
    resume(world, 2 * MINUTE)
    assert_back_where_it_was(world, words)


def test_the_cheapest_bid_under_the_ceiling_wins(world):
    paused(world, "akash")
    world.console.bid_prices, world.console.bid_delay_seconds = [1500, 900, 4000], 20
    resume(world, MINUTE)
    assert world.job("app")["rate_usd_per_hour"] == "0.54"


@pytest.mark.parametrize("provider", ["akash", "runpod"])
def test_a_failed_restore_closes_the_new_rental(world, provider):
    paused(world, provider, flaw="restore")
    resume(world, MINUTE)
    assert_back_where_it_was(world, "no space left")


@pytest.mark.parametrize("lost", [{"drop": True}, {"answer": Response(504, b"")}])
def test_a_pod_whose_answer_is_lost_is_adopted_and_never_launched_twice(world, lost):
    paused(world, "runpod")
    world.runpod.faults.append(Fault("POST /v2/pods$", after_effect=True, **lost))
    assert (resume(world), len(open_rentals(world))) == ("running", 1)


def test_a_deployment_whose_answer_is_lost_is_found_by_its_marker_and_leased(world):
    agents = paused(world, "akash")
    world.console.faults.append(Fault("POST /v1/deployments", drop=True, after_effect=True))
    unrelated = world.akash.deploy(price=None)
    assert (resume(world, MINUTE), agents[0].data) == ("running", b"the same bytes")
    assert (len(open_rentals(world)), world.akash.is_billing(unrelated)) == (2, False)


def test_a_crash_just_after_the_launch_makes_no_second_rental(world):
    paused(world, "runpod")

    def crash(function, *_):
        if function == "Resume" and world.runpod.pod_ids() and not world.failures:
            raise Crash

    world.tolerate_failures, world.deployment.before_call = True, crash
    assert (resume(world), len(world.failures), len(open_rentals(world))) == ("running", 1, 1)


@pytest.mark.parametrize("aborted_at", states("resume"))
def test_an_aborted_resume_is_carried_on_and_launches_once(world, aborted_at):
    hook = world.endpoint(("hooks", "backup"), Backend())
    world.service("app", "render", snapshot={"hook": "backup"}, launch={"runpod": POD})
    old, aborted = world.pod("app"), []
    world.passes()
    world.call("POST", "/jobs/app/pause")
    world.run(10)

    def abort(execution):
        if execution.state == aborted_at and not aborted:
            execution.status = "ABORTED"
            aborted.append(execution)

    # The hold makes it wait to launch, and an unreadable pod makes it wait to confirm.
    world.workflows.before_state = abort
    world.runpod.faults.append(Fault("GET /v2/pods/", Response(400), times=2))
    world.call("POST", "/jobs/app/resume")
    world.call("PUT", "/hold", {"on": True})
    world.run(1)
    world.call("PUT", "/hold", {"on": False})
    world.run(2 * MINUTE)

    (new,) = world.runpod.pod_ids()
    assert (len(aborted), world.job("app")["state"]) == (1, "running")
    assert (world.runpod.all_pod_ids(), hook.types()[-1]) == ([old, new], "restore.start")


def test_a_job_finished_during_its_launch_leaves_no_pod(world):
    paused(world, "runpod")

    def finish():
        world.call("POST", "/jobs/app/finish")
        world.skip(2)

    world.runpod.faults.append(Fault("POST /v2/pods$", before=finish))
    assert (resume(world, 80), open_rentals(world)) == ("finished", [])


def test_a_job_stopped_at_its_cap_resumes_after_a_raise(world):
    world.batch("app")
    pod = world.pod("app", age_seconds=61 * MINUTE, volume=10)
    world.run(2 * MINUTE)
    assert world.api.post("/v1/jobs/app/resume").status_code == 409
    world.call("PATCH", "/jobs/app", {"cap_usd": "52"})
    assert resume(world, 45) == "running"
    world.run(3 * MINUTE)
    assert 51.7 < world.runpod.running_cost_of(pod) <= 52


def test_a_lost_job_resumes_from_its_rescue_by_hook(world):
    hook = world.endpoint(("hooks", "backup"), Backend())
    dseq = world.akash.deploy(deposit=200_000)
    world.service("app", rentals=[dseq], snapshot={"hook": "backup"})
    world.run(3 * MINUTE)
    world.skip(HOUR)
    world.passes()
    assert (world.job("app")["state"], resume(world)) == ("lost", "resuming")
    world.call("PATCH", "/jobs/app", {"rentals": [world.akash.deploy(deposit=50_000_000)]})
    world.run(90)
    assert (world.job("app")["state"], hook.types()) == (
        "running",
        ["snapshot.start", "restore.start"],
    )
    assert hook.calls[-1]["data"]["reference"] == "backup-1"


def test_a_wrong_launch_is_refused_at_registration_without_quoting_it(world):
    world.use_console()
    for launch in (
        {"akash": {"sdl": f"services: [{SECRET}", "max_usd_per_hour": 1}},
        {"akash": {"sdl": f"DB: {SECRET}", "max_usd_per_hour": 1}},
        {"runpod": POD},
    ):
        answer = world.api.put(
            "/v1/jobs/app", json={"account": "agents", "kind": "service", "launch": launch}
        )
        assert (answer.status_code, answer.json()["detail"][:6], SECRET in answer.text) == (
            422,
            "launch",
            False,
        )


@pytest.mark.parametrize("aborted", [False, True])
def test_a_launch_is_not_given_up_before_a_read_shows_that_nothing_came_of_it(world, aborted):
    paused(world, "runpod")
    world.runpod.faults += [
        Fault("POST /v2/pods$", drop=True, after_effect=True),
        Fault("GET", Response(400)),
    ]
    world.call("POST", "/jobs/app/resume")
    world.run(4 * MINUTE + 30)
    for execution in world.workflows.running() if aborted else ():
        execution.status = "ABORTED"
    world.run(MINUTE + 10)
    assert world.job("app")["state"] == "resuming"
    world.runpod.faults.clear()
    world.run(MINUTE)
    assert (world.job("app")["state"], len(world.runpod.pod_ids())) == ("running", 1)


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
    world.run(70)
    assert [world.runpod.is_billing(pod) for pod in (earlier, *pods)] == [False] + [
        all_in_stock
    ] * 3
    assert world.job()["state"] == ("running" if all_in_stock else "budget_exceeded")
