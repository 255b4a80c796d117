"""The Node agent host's webhook, which deploys when the guard asks."""

import httpx
import pytest

from tests.harness.world import HOUR, MINUTE
from tests.node.host import (
    AGENT,
    COMMAND,
    JOB,
    STATE,
    Listener,
    read_until,
)


def test_with_no_command_the_webhook_only_keeps_records(installed, host, world):
    with host.running(installed / "webhook.js") as process:
        webhook = Listener(world, process)
        host.at_work()
        host.lose()
        assert httpx.post(webhook.url, json={"type": "job.running"}).status_code == 400
        for type_ in ("job.running", "job.running", "job.lost"):
            webhook.send(webhook.events(type_)[0])
        assert read_until(process, "down").endswith("headers\nagent-1 is up\nagent-1 is down\n")
    assert len(host.dseqs) == 1


def test_a_lost_agent_is_redeployed_from_a_routine_snapshot_and_its_deposit_comes_back(
    webhook, host, world
):
    lost = host.at_work()
    world.run(10 * MINUTE)
    funds, locked = host.akash.wallet(), host.akash.remaining(lost.rental)
    host.lose()
    assert "restarts from its snapshot" in webhook.hear("job.resuming")
    world.run(2 * MINUTE)
    assert (host.agent.data, host.open) == (STATE, host.dseqs[1:])
    assert host.akash.wallet() - funds == locked > 0
    assert len(world.emails("recovered")) == 1


def test_a_resume_by_a_person_is_deployed(webhook, host, world):
    host.at_work()
    host.run("pause.js", AGENT)
    world.call("POST", f"{JOB}/resume", {})
    world.run(5)
    webhook.hear("job.resuming")
    world.run(2 * MINUTE)
    assert (host.agent.data, host.job["state"]) == (STATE, "running")


def test_events_are_answered_during_a_deploy_and_make_only_one(webhook, host, world):
    host.at_work()
    host.lose()
    (lost,), (resuming,) = webhook.events("job.lost"), webhook.events("job.resuming")
    again = resuming | {"data": resuming["data"] | {"id": "9999"}}
    with host.wallet.lock:  # The deploy hangs for as long as the test has this lock.
        for event in (lost, lost, resuming, resuming, again):
            webhook.send(event)
    said = [webhook.outcome() for _ in range(2)]
    assert ["is deployed" in each for each in said] == [True, False]
    assert len(host.dseqs) == 2


def test_a_restarted_webhook_does_not_deploy_for_the_same_event(installed, webhook, host):
    host.at_work()
    host.lose()
    webhook.hear("job.resuming")
    host.world.run(2 * MINUTE)
    with host.running(installed / "webhook.js", *COMMAND) as webhook.process:
        webhook.url = webhook.process.stdout.readline().split()[-1]
        assert "is left running" in webhook.hear("job.resuming")
    assert len(host.dseqs) == 2


@pytest.mark.parametrize("since", ["paused", "finished", "closed", "released"])
def test_neither_old_events_nor_an_owners_own_ending_redeploy(webhook, host, world, since):
    host.at_work()
    host.lose()
    dseq = host.at_work().rental
    calls = {
        "paused": ("POST", f"{JOB}/pause", {}),
        "finished": ("POST", f"{JOB}/finish", {"discard": True}),
        "closed": ("POST", f"{JOB}/rentals/{dseq}/close", {"discard": True}),
        "released": ("PATCH", JOB, {"release": [dseq]}),
    }
    world.call(*calls[since])
    world.run(2 * MINUTE)
    (resuming,) = webhook.events("job.resuming")
    webhook.send(resuming)
    assert "is left" in webhook.outcome()
    assert len(host.dseqs) == 2


def test_jobs_that_are_no_agents_are_left_alone(webhook, host, world):
    world.service("elsewhere", account="render")
    world.batch(AGENT, account="agents")
    world.skip(HOUR)
    world.run(2 * MINUTE)
    for job in ("elsewhere", AGENT):
        world.call("POST", f"/jobs/{job}/resume", {})
    world.run(5)
    for event in (call for call in webhook.backend.calls if call["type"] == "job.resuming"):
        webhook.send(event)
    assert "agent-1 is left resuming" in webhook.outcome()
    assert [str(request).rpartition("/")[2] for request in host.gateway.requests] == [AGENT]


def test_a_deploy_that_keeps_failing_is_given_up_and_a_person_is_told(webhook, host, world):
    host.at_work()
    host.save()
    host.lose()
    host.wallet.mishaps += ["no lease"] * 3
    assert "not tried again" in webhook.hear("job.resuming")
    world.run(10 * MINUTE)
    assert (len(host.dseqs), host.open) == (4, host.dseqs[-1:])
    assert world.emails("lost")
    assert (host.at_work().restores, host.open) == (["replace"], host.dseqs[-1:])


def test_an_agent_that_keeps_being_lost_is_given_up(webhook, host, world):
    host.at_work()
    for _ in range(3):
        host.lose()
        assert "is deployed" in webhook.hear("job.resuming")
        world.run(2 * MINUTE)
    host.lose()
    assert (len(webhook.events("job.resuming")), host.job["state"]) == (3, "lost")
