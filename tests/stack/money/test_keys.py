"""A key that no longer works is found before a limit depends on it."""

from botocore.exceptions import ClientError

from leaseguard_local.simulators.runpod import READ_KEY, WRITE_KEY
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import HOUR, MINUTE
from tests.stack.money.test_settlement import check_range, true_cost


def test_an_expired_write_key_is_found_within_15_minutes_and_is_urgent_once_there_is_a_limit(world):
    world.run(MINUTE)
    world.runpod.expire_key(WRITE_KEY)
    world.run(15 * MINUTE)
    assert [finding["urgent"] for finding in world.findings("cannot_close")] == [False]

    assert "cannot close" in world.batch()["warnings"][0]
    world.pod()
    world.run(MINUTE + 5)
    assert world.job()["health"] == "at_risk"
    assert "No limit is kept for render-1" in world.emails("URGENT: cannot close")[0].body

    world.runpod.add_key("rpa_renewed")
    world.secrets["RUNPOD_WRITE_KEY"] = "rpa_renewed"
    world.configure()
    world.run(MINUTE + 5)
    assert (world.findings(), world.job()["health"]) == ([], "ok")


def test_a_close_that_the_key_is_refused_offers_no_command_with_that_key(world):
    world.batch()
    world.pod(age_seconds=62 * MINUTE)
    world.runpod.expire_key(WRITE_KEY)
    world.run(4 * MINUTE + 5)
    (finding,) = world.findings("close_failing")
    assert "curl" not in finding["action"]
    assert "Make a new write_key" in finding["action"]


def test_a_key_that_lacks_the_scope_or_is_of_another_account_is_found_at_the_push(world):
    pod = world.runpod.create_pod()
    world.runpod.add_key("rpa_reads_only", ["pods:read"])
    world.runpod.add_foreign_key("rpa_foreign")
    world.run(MINUTE)
    for key, words in (("rpa_reads_only", "pods:write"), ("rpa_foreign", "another RunPod account")):
        world.secrets["RUNPOD_WRITE_KEY"] = key
        world.configure()
        world.run(MINUTE)
        assert words in world.findings("cannot_close")[0]["message"]
    assert world.runpod.is_billing(pod)


def test_a_passing_failure_is_no_dead_key_but_a_lasting_one_is(world):
    world.runpod.faults.append(Fault("DELETE", Response(503)))
    world.run(5 * MINUTE)
    assert not world.findings()
    world.run(7 * MINUTE)
    assert world.findings("cannot_close")


def test_a_console_key_that_is_refused_is_found(world):
    world.use_console()
    world.passes()
    assert not world.findings("cannot_close")
    world.secrets["CONSOLE_KEY"] = "ac.sk.revoked"
    world.configure()
    world.passes()
    assert "console_key" in world.findings("cannot_close")[0]["action"]


def test_a_signing_key_that_is_disabled_is_found(world):
    def disabled(_function, operation, _parameters):
        if operation == "Sign":
            raise ClientError({"Error": {"Code": "DisabledException"}}, operation)

    world.deployment.before_call = disabled
    world.passes()
    assert "DisabledException" in world.findings("cannot_close")[0]["message"]


def test_with_the_read_key_dead_the_limits_of_a_named_pod_still_hold(world):
    world.run(MINUTE)
    world.runpod.expire_key(READ_KEY)
    world.skip(HOUR)
    pod = world.runpod.create_pod(cost="48")
    world.batch(cap="5", rentals=[pod])
    for _ in range(9):
        world.run(MINUTE)
        check_range(world)
    assert (world.job()["state"], 4.7 < true_cost(world) <= 5) == ("budget_exceeded", True)
    assert "limits still apply unless" in world.emails("URGENT: unreadable")[0].body


def test_a_pod_that_ends_as_the_read_key_dies_is_seen_to_have_ended(world):
    world.batch()
    pod = world.pod()
    world.run(MINUTE)
    world.runpod.expire_key(READ_KEY)
    world.runpod.terminate_pod(pod)
    world.run(3 * MINUTE)
    assert world.job()["state"] == "lost"
