"""The Node agent host's commands, as real processes, against the guard on the virtual clock."""

import re
import time

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import HOUR, MINUTE
from tests.node.host import (
    AGENT,
    DEPOSIT,
    JOB,
    STATE,
    read_until,
)

# Deploying


@pytest.mark.parametrize("program", ["launch.js", "pause.js"])
def test_with_no_arguments_it_says_how_to_run_it(host, program):
    assert f"{program} AGENT" in host.run(program, code=2)
    assert host.gateway.requests == []


def test_a_new_agent_is_deployed_once_under_a_cap_that_pauses(host, world):
    said = host.launch()
    assert "At its limit, the guard saves /data" in said
    assert said.endswith(f"agent-1 is deployed as {host.dseqs[0]}\n")
    assert "is running already" in host.launch()
    job = host.job
    assert (job["cap_usd"], job["at_limit"], job["limit_wins"]) == ("200.00", "pause", False)
    assert host.open == host.dseqs == job["rentals"]


def test_the_cap_erases_nothing_and_no_deploy_passes_it(host, world):
    agent = host.at_work()
    agent.flaw = "fails"
    world.call("PATCH", JOB, {"cap_usd": "0.01"})
    world.run(10 * MINUTE)
    assert host.billing == [agent.rental]

    agent.flaw = None
    world.run(30 * MINUTE)
    assert "raise its cap" in host.launch(code=1)
    assert host.open == []

    world.call("PATCH", JOB, {"cap_usd": "300"})
    host.launch()
    world.run(2 * MINUTE)
    assert (host.agent.data, host.job["cap_usd"]) == (STATE, "300.00")


@pytest.mark.parametrize("state", ["admitted", "running", "lost", "resuming"])
def test_a_job_of_the_released_example_gets_a_snapshot_method(host, world, state):
    world.service(cap_usd="200")
    if state != "admitted":
        dseq = host.akash.deploy(deposit=DEPOSIT)
        world.call("PATCH", JOB, {"expect": {"dseq": dseq}})
        world.run(2 * MINUTE)
    if state in ("lost", "resuming"):
        host.akash.provider_close(dseq)
        world.run(2 * MINUTE)
    if state == "resuming":
        world.call("POST", f"{JOB}/resume", {})
    assert host.job["state"] == state

    host.launch()
    world.run(2 * MINUTE)
    assert "is running already" in host.launch()
    assert host.open == host.billing == ([dseq] if state == "running" else host.dseqs)
    assert host.job["at_limit"] == "pause"


def test_paths_that_the_operator_chose_are_kept(host, world):
    host.at_work()
    world.call("PATCH", JOB, {"snapshot": {"paths": ["/home"]}})
    assert "the guard saves /home" in host.launch()


def test_a_finished_agent_is_not_deployed(host, world):
    host.at_work()
    world.call("POST", f"{JOB}/finish", {"discard": True})
    world.run(MINUTE)
    assert "it is finished" in host.launch(code=1)
    assert host.open == []


# A deploy that times out


@pytest.mark.parametrize("after", [0, 3 * MINUTE, HOUR])
@pytest.mark.parametrize("mishap", ["nothing", "no lease"])
def test_a_retry_goes_ahead_promptly_and_the_deposit_comes_back(host, world, mishap, after):
    assert host.launch(mishap).endswith(f"the guard watches for {host.dseqs[0]}\n")
    if after:
        world.skip(after)
        world.passes()
    began, funds = time.time(), host.akash.wallet()
    host.launch()
    assert time.time() - began <= 95
    world.run(2 * MINUTE)
    assert host.open == host.billing == host.dseqs[1:]
    assert host.akash.wallet() - funds == (DEPOSIT if mishap == "no lease" else 0)
    assert (host.job["state"], world.findings()) == ("running", [])


@pytest.mark.parametrize("last_seen", ["named", "waiting", "ended"])
def test_a_deploy_that_was_live_is_neither_closed_nor_doubled(host, world, last_seen):
    host.launch({"named": "live", "waiting": "no lease", "ended": "nothing"}[last_seen])
    (env,) = host.wallet.envs
    if last_seen != "named":
        world.run(4 * MINUTE)
        if last_seen == "ended":
            host.akash.deploy(env["DSEQ"], deposit=DEPOSIT, price=None)
        host.wallet.lease(env)
    assert host.job["meters"][0]["state"] == last_seen

    assert "is running already" in host.launch()
    world.run(5 * MINUTE)
    assert host.billing == host.dseqs == [env["DSEQ"]]


def test_a_lease_that_comes_just_before_the_close_is_left_alone(host, world):
    def lease():
        host.wallet.lease(host.wallet.envs[0])
        world.passes()

    host.launch("no lease")
    host.gateway.faults.append(Fault("POST .*/close", before=lease))
    assert "is running already" in host.launch()
    world.run(2 * MINUTE)
    assert host.billing == host.dseqs == host.dseqs[:1]


def test_while_the_guard_is_blind_a_retry_closes_and_deploys_nothing(host, world):
    host.launch("no lease")
    world.run(2 * MINUTE)
    host.akash.faults.append(Fault("GET ", Response(503)))
    assert "may be live" in host.launch(code=1)
    assert host.open == host.dseqs == host.dseqs[:1]


def test_a_deploy_that_lands_after_its_retry_is_told(host, world):
    host.launch("nothing")
    host.at_work()
    late = host.akash.deploy(host.dseqs[0], deposit=DEPOSIT)
    world.run(4 * MINUTE)
    assert [finding["rental"] for finding in world.findings("extra_rental")] == [late]
    assert "is running already" in host.launch()
    assert host.billing == host.dseqs


def test_a_command_that_hangs_is_killed_with_its_children(host):
    host.environment["DEPLOY_TIMEOUT_SECONDS"] = "0.5"
    # The child keeps the pipe open, so its output would be read if it outlived the command.
    said = host.run("launch.js", AGENT, "sh", "-c", "(sleep 5; echo leased) & wait", code=1)
    assert ("it took over 0.5 s" in said, "leased" in said) == (True, False)


def test_a_command_that_is_missing_is_named(host):
    assert "no-such-command ENOENT" in host.run("launch.js", AGENT, "no-such-command", code=1)


def test_a_deploy_under_way_blocks_another_until_it_is_interrupted(host):
    script = "echo deploying; sleep 60; echo leased"
    with host.running("launch.js", AGENT, "sh", "-c", script) as first:
        read_until(first, "^deploying")
        assert f"process {first.pid} is deploying it" in host.launch(code=1)
        first.terminate()
        assert (first.stdout.read(), first.wait()) == ("", 1)
    host.launch()
    assert len(host.billing) == 1


# Pausing and resuming


@pytest.mark.parametrize("asks_first", [False, True])
def test_a_paused_agent_comes_back_with_its_bytes(host, world, asks_first):
    host.at_work()
    assert "agent-1 is paused" in host.run("pause.js", AGENT)
    assert host.open == []
    world.run(10 * MINUTE)
    if asks_first:
        assert world.call("POST", f"{JOB}/resume", {})["awaits_deploy"]
    assert "which is 10 min old" in host.launch()
    world.run(2 * MINUTE)
    assert (host.agent.data, host.job["state"], host.job["health"]) == (STATE, "running", "ok")


@pytest.mark.parametrize("mishap", ["nothing", "no lease", "live"])
def test_a_resume_survives_a_deploy_that_times_out(host, world, mishap):
    host.at_work()
    host.run("pause.js", AGENT)
    world.call("POST", f"{JOB}/resume", {})
    host.launch(mishap)
    host.launch()
    world.run(2 * MINUTE)
    assert (host.agent.data, host.job["state"], host.open) == (STATE, "running", host.billing)


def test_a_pause_whose_snapshot_fails_says_that_the_agent_runs_on(host):
    agent = host.at_work()
    agent.flaw = "fails"
    assert re.search("still running: .*out of memory", host.run("pause.js", AGENT, code=1))
    assert host.billing == [agent.rental]


def test_a_pause_that_cannot_close_is_not_called_paused(host):
    agent = host.at_work()
    host.akash.mempool_stalled = True
    assert "may still bill" in host.run("pause.js", AGENT, code=1)
    assert "it is closing" in host.launch(code=1)
    assert host.billing == [agent.rental]
