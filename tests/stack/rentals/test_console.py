"""Console is slow, ignores a deposit, and funds a lease until its runtime limit."""

import pytest

from leaseguard.providers.akash.console.runtime_limits import RuntimeLimit
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import DAY, HOUR, MINUTE, Crash
from tests.stack.guard.test_alarms import fail
from tests.stack.state.test_resume import open_rentals, paused, resume

SETTINGS = "/v2/deployment-settings"


def launched(world, runtime="3h", limit_wins=True):
    paused(world, "akash", max_runtime=runtime, limit_wins=limit_wins)
    world.console.first_deposit_usd = 500
    assert resume(world, 2 * MINUTE) == "running"
    (dseq,) = open_rentals(world)
    return dseq


def test_a_console_that_takes_most_of_a_minute_for_each_write_is_waited_for(world):
    agents = paused(world, "akash")
    world.console.faults.append(Fault("^(POST|DELETE)", delay_seconds=55))
    assert (resume(world, 3 * MINUTE), agents[0].data) == ("running", b"the same bytes")
    world.call("POST", "/jobs/app/pause")
    world.run(2 * MINUTE)
    writes = [request.method for request in world.console.requests if request.method != "GET"]
    assert writes == ["DELETE", "POST", "POST", "DELETE"]
    assert (world.job("app")["state"], world.events("job.close_failed")) == ("paused", [])


@pytest.mark.parametrize("took_effect", [True, False])
@pytest.mark.parametrize("lost", [{"drop": True}, {"answer": Response(504, b"")}])
def test_a_lease_whose_answer_is_lost_is_finished_once(world, lost, took_effect):
    agents = paused(world, "akash")
    world.console.bid_prices = [900, 1000]
    world.console.faults.append(Fault("POST /v1/leases", after_effect=took_effect, times=2, **lost))
    assert (resume(world, 2 * MINUTE), len(agents), len(open_rentals(world))) == ("running", 1, 1)


def test_a_step_that_dies_between_the_deployment_and_its_lease_is_finished(world):
    def die():
        raise Crash

    agents = paused(world, "akash")
    world.tolerate_failures = True
    world.console.faults.append(Fault("GET /v1/bids", before=die, times=1))
    assert (resume(world, MINUTE), len(agents), len(open_rentals(world))) == ("running", 1, 1)


def test_a_hard_limit_holds_within_the_hour_while_the_guard_is_dead(world):
    dseq = launched(world)
    world.tolerate_failures = True
    fail(world, *world.deployment.stack.scheduled, "Api", "Pause")
    world.skip(3 * HOUR)
    world.run(5 * MINUTE)
    assert world.akash.is_billing(dseq)
    world.skip(HOUR)
    world.run(MINUTE)
    assert world.akash.closed_by(dseq) == "runtime limit"


def test_a_limit_that_waits_for_a_snapshot_gets_none(world):
    launched(world, limit_wins=False)
    assert not [request for request in world.console.requests if SETTINGS in request.path]


def test_consoles_limit_follows_an_extension_in_steps_and_is_forgotten_with_its_lease(world):
    dseq = launched(world)
    world.call("PATCH", "/jobs/app", {"max_runtime": "200h"})
    world.run(MINUTE)
    assert world.console.runtime_limits == {dseq: 201}
    world.console.requests.clear()
    world.run(3 * MINUTE)
    assert not [request for request in world.console.requests if SETTINGS in request.path]

    world.call("POST", "/jobs/app/pause")
    world.run(2 * MINUTE)
    assert not world.deployment.stack.guard.table.under(RuntimeLimit, "agents")


@pytest.mark.parametrize("change", [{"limit_wins": False}, {"max_runtime": "none"}, "release"])
def test_consoles_limit_is_removed_with_the_hard_limit(world, change):
    dseq = launched(world)
    world.call("PATCH", "/jobs/app", {"release": [dseq]} if change == "release" else change)
    world.run(MINUTE)
    assert world.console.runtime_limits == {dseq: None}


def test_an_old_lease_gets_no_first_step_which_would_close_it(world):
    dseq = launched(world, "100h", limit_wins=False)
    world.skip(3 * DAY)
    world.call("PATCH", "/jobs/app", {"limit_wins": True})
    world.run(3 * MINUTE)
    assert (world.console.runtime_limits, world.akash.is_billing(dseq)) == ({}, True)


def test_a_limit_that_cannot_be_moved_is_paged_before_it_closes_the_lease(world):
    dseq = launched(world)
    world.console.faults.append(Fault(SETTINGS, Response(500)))
    world.call("PATCH", "/jobs/app", {"max_runtime": "20h"})
    world.run(MINUTE + 5)
    assert f"Console will close deployment {dseq}" in world.emails("URGENT: early close")[0].body

    world.console.faults.clear()
    world.run(MINUTE)
    assert (world.console.runtime_limits, world.findings("early_close")) == ({dseq: 21}, [])


def test_the_hold_cannot_stop_consoles_limit_so_that_is_paged(world):
    launched(world)
    world.call("PUT", "/hold", {"on": True})
    world.run(MINUTE + 5)
    assert "because the hold is on" in world.emails("URGENT: early close")[0].body


def test_a_first_step_whose_answer_is_lost_is_not_forgotten(world):
    paused(world, "akash", max_runtime="100h", limit_wins=True)
    world.console.first_deposit_usd = 500
    world.console.faults.append(Fault("PATCH", drop=True, after_effect=True, times=1))
    world.console.faults.append(Fault(SETTINGS, Response(500), skip=1))
    resume(world, 3 * MINUTE)
    world.skip(30 * HOUR)
    world.run(MINUTE)
    assert (list(world.console.runtime_limits.values()), len(world.findings("early_close"))) == (
        [48],
        1,
    )
