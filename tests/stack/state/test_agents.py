"""The guard's side of the agent: its deadline, its silence, and the scope of its token."""

import pytest

from tests.harness.pods import Agent
from tests.harness.world import HOUR, MINUTE
from tests.stack.state.test_pause import PATHS, ask, render, service


def test_a_silent_agent_is_a_finding_and_closes_nothing(world):
    dseq, agent = service(world)
    agent.alive = False
    world.skip(6 * HOUR)
    world.run(MINUTE)
    assert "no sign of life" in world.findings("silent_agent")[0]["message"]
    assert world.akash.is_billing(dseq)


def test_an_agents_complaint_is_a_finding(world):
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


def test_an_agent_with_an_absurd_uptime_still_gets_its_orders(world):
    agent = Agent(world, world.batch()["pod_env"], world.pod())
    assert agent.report(uptime_seconds=2**63 - 1).json()["interval_seconds"] == 120
