"""Policies: limits for pods that nobody registers."""

from decimal import Decimal

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import DAY, HOUR, MINUTE

STOP = {"max_runtime": "10m", "act": "stop"}


@pytest.fixture(autouse=True)
def calm(world):
    world.configure(render={"spend": {"email_usd": 5000}})
    world.disabled |= {"PollEscrow", "TryKeys", "WatchSpend"}


def pod(world, name="dev", **more):
    options = {"cost": "6", "volume": 10, "age_seconds": 3 * HOUR} | more
    return world.runpod.create_pod(name=name, **options)


def jobs(world):
    return world.call("GET", "/jobs")["jobs"]


def subjects(world):
    return [email.subject.removeprefix("[leaseguard] ") for email in world.emails()]


def test_a_push_ends_nothing_at_once_and_each_run_begins_afresh(world):
    dev = pod(world)
    world.set_policies(STOP | {"labels": {"person": "ana"}})
    world.run(10 * MINUTE)
    assert world.runpod.is_billing(dev)
    world.run(2 * MINUTE)
    assert world.runpod.status(dev) == "EXITED"
    assert subjects(world) == ["near limit on render", "job ended by policy on render"]
    assert all('"dev"' in each.body and "person=ana" in each.body for each in world.emails())

    world.skip(12 * HOUR)
    world.runpod.start_pod(dev)
    world.run(9 * MINUTE)
    assert world.runpod.is_billing(dev)
    world.run(MINUTE)
    assert world.runpod.status(dev) == "EXITED"
    for _ in range(4):
        world.skip(3 * HOUR)
        world.passes()
    assert [(job["state"], round(Decimal(job["spent_usd"]), 1)) for job in jobs(world)] == [
        ("finished", 1)
    ] * 2
    assert {event["type"] for event in world.events()}.isdisjoint({"job.lost", "job.over_cap"})


@pytest.mark.parametrize("limit", [{"cap_usd": 1}, {"max_runtime": "3m"}])
def test_however_short_its_limit_a_pod_is_erased_only_after_a_warning(world, limit):
    world.set_policies(limit | {"act": "close"})
    dev = pod(world, cost="48", volume=0, age_seconds=0)
    world.run(4 * MINUTE)
    assert subjects(world) == ["near limit on render"]
    world.run(12 * MINUTE)
    assert world.runpod.is_billing(dev)
    world.run(4 * MINUTE)
    assert world.runpod.status(dev) is None
    assert not world.emails("URGENT")


def test_a_pod_is_not_erased_until_its_warning_has_been_delivered(world):
    world.set_policies({"max_runtime": "1h", "act": "close"})
    dev = pod(world, volume=0)
    world.run(2 * MINUTE)
    world.disabled.add("Notify")
    world.skip(HOUR)
    world.run(20 * MINUTE)
    world.disabled.remove("Notify")
    world.run(15 * MINUTE)
    assert world.runpod.is_billing(dev)
    world.run(4 * MINUTE)
    assert world.runpod.status(dev) is None


def test_once_one_limit_is_raised_the_next_gets_a_warning_of_its_own(world):
    world.set_policies({"max_runtime": "4h", "cap_usd": 7, "act": "close"})
    dev = pod(world, cost="2", volume=0)
    world.run(2 * MINUTE)
    world.skip(170 * MINUTE)
    world.run(2 * MINUTE)
    world.skip(25 * MINUTE)
    world.call("PATCH", f"/jobs/{jobs(world)[0]['id']}", {"cap_usd": 11})
    world.run(2 * MINUTE)
    cap, runtime = (email.body for email in world.emails("near limit"))
    assert ("$7.00 cap" in cap, f"leaseguard extend {dev} 8h" in runtime) == (True, True)


def test_a_cap_holds_by_the_pods_own_meter(world):
    world.set_policies({"cap_usd": 4, "act": "stop"})
    dev = pod(world, cost="48", age_seconds=0)
    world.run(7 * MINUTE)
    assert Decimal("3.7") <= world.runpod.running_cost_of(dev) <= 4


def test_a_pod_that_is_stopped_and_started_between_two_looks_begins_afresh(world):
    world.set_policies(STOP)
    dev = pod(world)
    world.run(9 * MINUTE + 10)
    world.runpod.stop_pod(dev)
    world.skip(5)
    world.runpod.start_pod(dev)
    world.run(8 * MINUTE)
    assert world.runpod.is_billing(dev)
    assert [job["state"] for job in jobs(world)] == ["running", "finished"]


@pytest.mark.parametrize(
    ("act", "more", "status", "told"),
    [
        ("tell", {}, "RUNNING", "over limit"),
        ("stop", {"volume": 0}, "RUNNING", "over limit"),
        ("close", {"volume": 0}, None, "job ended by policy"),
        ("close", {}, "EXITED", "job ended by policy"),
        ("close", {"locked": True}, "RUNNING", "over limit"),
    ],
)
def test_each_act_erases_only_what_it_may(world, act, more, status, told):
    world.set_policies(STOP | {"act": act})
    dev = pod(world, **more)
    world.run((19 if status is None else 13) * MINUTE)
    assert (world.runpod.status(dev), subjects(world)[-1]) == (status, f"{told} on render")


def test_a_name_overrides_the_limits_and_the_first_match_wins(world):
    world.set_policies({"name": "ana", "match": "ANA-*"}, STOP)
    names = ["ana-1", "x lg-keep", "x_LG-1h", "lg-0.5usd", "flg-1h"]
    pods = [pod(world, name) for name in names]
    world.run(8 * MINUTE)
    assert [world.runpod.is_billing(each) for each in pods] == [True, True, True, False, True]
    world.run(5 * MINUTE)
    assert [world.runpod.is_billing(each) for each in pods] == [True, True, True, False, False]


@pytest.mark.parametrize("how", ["rename", "protect", "push", "register", "inventory", "extend"])
def test_a_change_of_mind_in_the_last_seconds_holds(world, how):
    world.set_policies(STOP)
    dev = pod(world)
    world.run(10 * MINUTE + 30)
    assert world.events("job.armed")
    if how == "rename":
        world.runpod.rename_pod(dev, "dev-lg-keep")
    elif how == "protect":
        assert not world.call("PUT", f"/accounts/render/rentals/{dev}/protection", {"note": "x"})[
            "caveat"
        ]
    elif how == "push":
        world.set_policies()
    elif how == "register":
        world.batch(rentals=[dev], by_hand=True)
    elif how == "inventory":
        world.inventory("render", [dev])
    else:
        world.call("PATCH", f"/jobs/{jobs(world)[0]['id']}", {"max_runtime": "1h"})
    world.run(4 * MINUTE)
    assert world.runpod.is_billing(dev)


def test_a_stricter_policy_counts_from_its_own_push(world):
    world.set_policies({"max_runtime": "5m"})
    dev = pod(world)
    world.run(8 * MINUTE)
    world.set_policies({"max_runtime": "5m", "act": "stop"})
    world.run(5 * MINUTE)
    assert world.runpod.is_billing(dev)
    world.run(2 * MINUTE)
    assert not world.runpod.is_billing(dev)


def test_it_takes_nothing_that_a_job_has_or_is_about_to_name(world):
    world.set_policies(STOP)
    world.batch()
    marked, named = world.pod(cost="1"), pod(world, age_seconds=0)
    world.run(90)
    world.call("PATCH", "/jobs/render-1", {"rentals": [named]})
    world.run(12 * MINUTE)
    assert [(job["id"], job["rentals"]) for job in jobs(world)] == [("render-1", [marked, named])]


def test_its_rentals_are_no_orphans_and_it_switches_none_on(world):
    world.configure(render={"orphans": "close"})
    world.set_policies({"match": "dev*", "cap_usd": 500})
    pod(world), pod(world, "other", cost="1")
    world.run(3 * MINUTE)
    assert world.findings() == []
    world.batch()
    world.run(MINUTE)
    assert ['"other"' in each["message"] for each in world.findings("orphan")] == [True]


def test_a_lease_under_a_policy_gets_no_top_up_and_is_closed_at_its_cap(world):
    world.disabled.discard("PollEscrow")
    world.configure(agents={"top_up": {"to": "48h"}})
    dseq = world.akash.deploy(deposit=20_000_000, price="10000", age_blocks=600)
    before = world.akash.spent(dseq)
    world.set_policies({"account": "agents", "cap_usd": 2, "act": "close"})
    world.run(23 * MINUTE)
    assert (world.akash.deposits(dseq), world.akash.is_open(dseq)) == ([], False)
    # It is first seen after a minute.
    assert 1.9 < (world.akash.spent(dseq) - before) / 10**6 <= 2.1


@pytest.mark.parametrize(("count", "act", "volume"), [(11, "stop", 10), (2, "close", 0)])
def test_the_brake_holds_many_ends_until_it_is_released(world, count, act, volume):
    world.set_policies(STOP | {"act": act})
    pods = [pod(world, cost="1", volume=volume) for _ in range(count)]
    world.run(13 * MINUTE)
    assert all(map(world.runpod.is_billing, pods))
    assert world.emails("brake")
    world.call("DELETE", "/accounts/render/brake")
    world.run((3 if volume else 18) * MINUTE)
    assert not any(map(world.runpod.is_billing, pods))
    assert not world.findings("brake")


def test_four_pods_may_be_stopped_on_one_evening(world):
    world.set_policies(STOP)
    pods = [pod(world) for _ in range(4)]
    world.run(12 * MINUTE)
    assert not any(map(world.runpod.is_billing, pods))


@pytest.mark.parametrize(
    ("trouble", "is_stopped"),
    [
        (None, True),
        ("a busy CPU", False),
        ("no CPU figure", False),
        ("flicker", False),
        ("no answer", False),
    ],
)
def test_unused_after_stops_a_pod_only_on_whole_evidence(world, trouble, is_stopped):
    world.set_policies({"unused_after": "30m", "act": "stop"})
    dev, cpu = pod(world, cost="1"), {"a busy CPU": 6, "no CPU figure": None}.get(trouble, 0)
    for minute in range(36):
        world.runpod.set_use(dev, 0, cpu=cpu, is_shown=trouble != "flicker" or minute % 4 > 0)
        if trouble == "no answer" and minute == 26:
            world.runpod.faults.append(Fault(f"GET /v2/pods/{dev}", Response(400)))
        world.run(MINUTE)
    assert world.runpod.is_billing(dev) != is_stopped


def test_an_account_that_turns_quiet_at_once_sets_the_brake(world):
    world.set_policies({"unused_after": "30m", "act": "stop"})
    pods = [pod(world, cost="1") for _ in range(3)]
    for each in pods:
        world.runpod.set_use(each, 0)
    world.run(40 * MINUTE)
    assert (all(map(world.runpod.is_billing, pods)), len(world.findings("brake"))) == (True, 1)


def test_a_loss_of_credit_is_told_though_the_job_is_never_lost(world):
    world.set_policies({"cap_usd": 500})
    pod(world)
    world.run(2 * MINUTE)
    world.runpod.set_balance("0.01")
    world.skip(10 * MINUTE)
    world.passes()
    assert "erased all its files" in world.emails("rental lost")[0].body


def test_dropping_the_account_finishes_its_policys_jobs(world):
    world.set_policies(STOP)
    dev = pod(world)
    world.run(2 * MINUTE)
    del world.settings["accounts"]["render"]
    world.set_policies()
    world.skip(DAY)
    world.passes()
    assert ([job["state"] for job in jobs(world)], world.runpod.is_billing(dev)) == (
        ["finished"],
        True,
    )


@pytest.mark.parametrize("pushed", [{"max_runtime": "20m"}, {"max_runtime": "5m"}, {"name": "new"}])
def test_a_push_takes_back_no_extension(world, pushed):
    dev = pod(world)
    world.set_policies(STOP)
    world.run(3 * MINUTE)
    world.call("PATCH", f"/jobs/{jobs(world)[0]['id']}", {"max_runtime": "72h"})
    world.set_policies(STOP | pushed)
    world.run(3 * MINUTE)
    world.skip(HOUR)
    world.run(MINUTE)
    assert world.runpod.is_billing(dev)
    assert [job["max_runtime"] for job in jobs(world) if job["state"] == "running"] == ["72h"]


def test_a_pod_that_a_policy_cannot_stop_is_told_of_once_a_day(world):
    world.set_policies(STOP)
    world.runpod.create_pod(name="dev", age_seconds=HOUR)
    world.run(13 * MINUTE)
    for _ in range(4):
        world.skip(HOUR)
        world.passes()
    assert subjects(world) == ["over limit on render"]
    assert "copy its files off" in world.emails()[0].body


def test_a_pod_that_its_name_keeps_is_still_told_as_long_running(world):
    world.set_policies(STOP)
    world.forgotten_pod(name="dev-lg-keep", volume=10)
    world.run(3 * MINUTE)
    assert [finding["kind"] for finding in world.findings()] == ["long_running"]


def test_the_advised_cap_lasts_for_the_advised_runtime(world):
    world.set_policies({"max_runtime": "12h", "cap_usd": 40, "act": "stop"})
    pod(world, cost="3.29")
    world.run(3 * MINUTE)
    world.skip(11.5 * HOUR)
    world.passes()
    (finding,) = world.findings("near_limit")
    steps = {step["do"]: step for step in finding["remedies"][0]["steps"]}
    assert (steps["extend"]["runtime"], Decimal(steps["raise"]["usd"]) >= 79) == ("24h", True)


def test_a_pod_that_cannot_be_read_is_not_stopped_since_it_may_have_begun_afresh(world):
    dev = pod(world)
    world.set_policies(STOP)
    world.run(9 * MINUTE)
    world.runpod.faults.append(Fault("GET /v2/pods", Response(400)))
    world.runpod.stop_pod(dev)
    world.run(5)
    world.runpod.start_pod(dev)
    world.run(4 * MINUTE)
    assert world.runpod.is_billing(dev)
    assert "URGENT: over limit on render" in subjects(world)
