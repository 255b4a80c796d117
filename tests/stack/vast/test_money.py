"""Caps, runtimes and reports on Vast.ai, judged by what the simulator has charged."""

from decimal import Decimal

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Agent
from tests.harness.world import DAY, HOUR, MINUTE

CENT, ROUNDING = Decimal("0.01"), Decimal("0.002")


def start(world, cap="5", hourly="6", job="train", instance=None, **terms):
    env = world.batch(job, cap, "spot", **terms)["pod_env"]
    return world.vast.create(hourly, env=env, **{"disk": 40} | (instance or {}))


def spent(world, job="train"):
    return Decimal(world.job(job)["spent_usd"])


def check_range(world, true, job="train"):
    shown = world.job(job)
    assert Decimal(shown["spent_min_usd"]) - ROUNDING <= true
    assert true <= Decimal(shown["spent_max_usd"]) + ROUNDING


def run_checking(world, instance, minutes):
    for _ in range(minutes * 3):
        world.run(20)
        check_range(world, world.vast.running_cost_of(instance))


@pytest.mark.parametrize(("stop_takes", "status_lag"), [(0, 60), (55, 5)])
@pytest.mark.parametrize("phase", ["running", "loading"])
def test_a_cap_stops_an_instance_in_time_and_the_charges_settle_it(
    world, vast, phase, stop_takes, status_lag
):
    vast.settings.stop_takes, vast.settings.status_lag = stop_takes, status_lag
    world.run(25)
    instance = start(world, cap="1", instance={"phase": phase})
    world.run(MINUTE)
    run_checking(world, instance, 15)
    true, (email,) = vast.running_cost_of(instance), world.emails()
    assert (vast.phase(instance), world.job("train")["state"]) == ("stopped", "budget_exceeded")
    assert Decimal("0.7") < true <= 1
    assert abs(spent(world) - true) <= ROUNDING
    assert "was stopped, which kept all its files" in email.body


def test_a_runtime_counts_each_run(world, vast):
    instance = start(world, max_runtime="12m")
    world.run(4 * MINUTE)
    vast.stop(instance)
    world.run(4 * MINUTE)
    vast.start(instance)
    run_checking(world, instance, 10)
    assert not vast.is_billing(instance)
    assert 8 * MINUTE < vast.truth(instance).phases.seconds_in(("running",), 0, 2e9) <= 12 * MINUTE


def test_many_caps_at_once_are_kept_at_the_pace_that_vast_allows(world, vast):
    instances = [start(world, cap="0.7", job=f"job-{number}") for number in range(30)]
    world.run(8 * MINUTE)
    assert max(map(vast.running_cost_of, instances)) <= Decimal("0.7")
    assert not world.findings("close_failing")


def test_a_job_of_many_instances_is_stopped_in_one_call(world, vast):
    env = world.batch("train", "12", "spot")["pod_env"]
    instances = [vast.create("6", env=env) for _ in range(12)]
    world.run(12 * MINUTE)
    assert sum(map(vast.running_cost_of, instances)) <= 12
    assert [str(each) for each in vast.requests].count("PUT /api/v0/instances/") == 1


def test_traffic_counts_against_the_cap_as_soon_as_it_is_reported(world, vast):
    instance = start(world, hourly="0.6")
    world.run(2 * MINUTE)
    vast.transfer(instance, down_gb=300, up_gb=100)
    world.run(2 * MINUTE)
    assert abs(spent(world) - vast.running_cost_of(instance)) < 2 * CENT
    world.skip(80 * MINUTE)
    world.run(25 * MINUTE)
    assert not vast.is_billing(instance)
    assert Decimal("4.9") < vast.running_cost_of(instance) <= 5


def test_traffic_that_no_read_saw_comes_with_the_charges(world, vast):
    instance = start(world)
    world.run(2 * MINUTE)
    vast.transfer(instance, up_gb=123.4)
    vast.destroy(instance)
    world.run(6 * MINUTE)
    assert abs(spent(world) - vast.running_cost_of(instance)) <= ROUNDING


def test_the_traffic_of_the_last_snapshot_is_foreseen(world, vast):
    method = {"paths": ["/data"], "timeout": "2m"}
    instance = start(world, cap="2", snapshot=method, instance={"per_gb": "0.02"})
    vast.fill_disk(instance, 30)
    agent = Agent(world, vast.env_of(instance), instance)
    upload = agent._upload
    agent._upload = lambda order: vast.transfer(instance, up_gb=30) or upload(order)
    world.run(22 * MINUTE)
    assert (vast.phase(instance), bool(world.job("train")["snapshot"])) == ("stopped", True)
    assert 1 < vast.running_cost_of(instance) <= 2


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_after_an_outage_the_charges_say_how_long_it_ran(world, vast, is_interrupted):
    instance = start(world, cap="100", max_runtime="24h", instance={"bid": True})
    world.run(3 * MINUTE)
    world.skip(HOUR)
    if is_interrupted:
        vast.outbid(instance)
        world.skip(3 * HOUR)
        vast.free_gpus(instance)
    world.skip(HOUR)
    run_checking(world, instance, 2)
    shown = world.job("train")
    assert Decimal(shown["spent_max_usd"]) - Decimal(shown["spent_min_usd"]) < Decimal("0.6")

    vast.stop(instance)
    run_checking(world, instance, 7)
    assert abs(spent(world) - vast.running_cost_of(instance)) <= ROUNDING


def test_charges_that_have_stalled_give_no_money_back(world, vast):
    instance = start(world)
    world.run(20 * MINUTE)
    vast.settings.charges_lag = 25 * MINUTE
    vast.destroy(instance)
    run_checking(world, instance, 8)
    vast.settings.charges_lag = 60
    world.run(3 * MINUTE)
    assert abs(spent(world) - vast.running_cost_of(instance)) <= ROUNDING


def test_an_old_instance_brings_neither_its_past_nor_its_traffic(world, vast):
    instance = vast.create("6", age_seconds=2 * DAY)
    vast.transfer(instance, down_gb=500)
    world.run(2 * MINUTE)
    world.batch("train", "5", "spot", rentals=[instance])
    world.run(10 * MINUTE)
    vast.stop(instance)
    world.run(6 * MINUTE)
    (line,) = world.call("GET", "/report")["lines"]
    assert 1 <= spent(world) < Decimal("1.4")
    assert Decimal(line["earlier_usd"]) > 288


@pytest.mark.parametrize("then", ["runs on", "stops unseen"])
def test_a_released_instance_costs_its_job_nothing_more(world, vast, then):
    instance = start(world)
    world.run(5 * MINUTE)
    world.call("PATCH", "/jobs/train", {"release": [instance]})
    true = vast.running_cost_of(instance)
    world.skip(HOUR)
    if then == "stops unseen":
        vast.stop(instance)
    world.run(6 * MINUTE)
    check_range(world, true)
    assert abs(spent(world) - true) < Decimal("0.2")


def test_traffic_that_shows_only_after_a_release_is_in_the_jobs_range(world, vast):
    instance = start(world, cap="50")
    world.run(5 * MINUTE)
    vast.transfer(instance, up_gb=500)
    world.call("PATCH", "/jobs/train", {"release": [instance]})
    true = vast.running_cost_of(instance)
    world.run(6 * MINUTE)
    check_range(world, true)


def test_the_range_covers_an_instance_that_is_destroyed_during_a_slow_read(world, vast):
    instance = start(world, cap="50", hourly="60")
    world.run(5 * MINUTE + 30)

    def destroy_later():
        world.skip(10)
        vast.destroy(instance)

    vast.faults.append(Fault("GET /api/v1/instances", before=destroy_later, times=1))
    world.run(MINUTE)
    assert world.job("train")["state"] == "lost"
    check_range(world, vast.running_cost_of(instance))


def test_an_instance_with_state_that_an_outage_hid_from_the_finish_is_left_running(world, vast):
    vast.faults.append(Fault("", Response(503)))
    instance = start(world, snapshot={"paths": ["/data"]})
    world.run(2 * MINUTE)
    world.call("POST", "/jobs/train/finish", {})
    world.run(5 * MINUTE)
    vast.faults.clear()
    world.run(4 * MINUTE)
    assert (vast.phase(instance), len(world.events("rental.left_running"))) == ("running", 1)


def test_nothing_counts_while_its_host_is_offline_and_no_copy_is_started(world, vast):
    instance = start(world)
    world.run(3 * MINUTE)
    vast.set_offline(instance)
    run_checking(world, instance, 5)
    assert (len(world.emails("host offline")), world.job("train")["state"]) == (1, "running")
    vast.set_offline(instance, False)
    run_checking(world, instance, 4)
    assert (world.findings(), spent(world) < Decimal("0.9")) == ([], True)


@pytest.mark.parametrize("after", [1, 90])
def test_an_instance_that_starts_itself_past_its_limit_is_relaunching(world, vast, after):
    instance = start(world, cap="0.5")
    while vast.is_billing(instance):
        world.run(1)
    world.run(after)
    vast.start(instance)
    world.run(3 * MINUTE)
    (finding,) = world.findings("relaunching")
    assert (vast.is_billing(instance), "can also start itself" in finding["action"]) == (
        False,
        True,
    )
    assert world.emails("URGENT")


def test_the_spend_alert_and_the_report_go_by_the_charges(world, vast):
    brief = vast.create("600", label="brief", age_seconds=6 * MINUTE)
    vast.destroy(brief)
    vast.create("100", age_seconds=8 * HOUR, phase="stopped", disk=10)
    world.run(7 * MINUTE)
    (email,), (account,) = world.emails("has spent"), world.call("GET", "/report")["accounts"]
    assert ("has spent $60.0" in email.body, brief in email.body) == (True, True)
    assert 60 < Decimal(account["provider_usd"]) < Decimal("60.1")


def test_runway_goes_by_the_credit_and_zero_is_a_loss(world, vast):
    instance = start(world, cap="50")
    vast.set_credit(1)
    world.run(2 * MINUTE)
    assert "only until they are deleted for the debt" in world.emails("URGENT: low runway")[0].body
    world.run(15 * MINUTE)
    assert (vast.phase(instance), "ran out of credit" in world.job("train")["reason"]) == (
        "stopped",
        True,
    )
    assert Decimal(world.status()["accounts"][0]["balance_usd"]) < 0


def test_quotes_cost_few_rows_of_the_search_quota_and_passes_none(world, vast):
    for price in range(1, 20):
        vast.add_offer(price)
    asked = {"account": "spot", "work": {"frames": 60}, "signature": "s", "gpu": "RTX_4090"}
    asked |= {"fallback_seconds_per_unit": 60}
    quotes = [world.call("POST", "/quotes", asked) for _ in range(3)]
    world.run(6 * MINUTE)
    assert all(5 <= Decimal(quote["rate_usd_per_hour"]) < Decimal("5.01") for quote in quotes)
    assert sum("bundles" in each.path for each in vast.requests) == 1
    assert "no offer" in world.api.post("/v1/quotes", json=asked | {"gpu": "H999"}).text


def outbid_repeatedly(world, instance, up, down, times):
    for _ in range(times):
        world.run(up)
        if not world.vast.is_billing(instance):
            return
        world.vast.outbid(instance)
        world.run(down)
        world.vast.free_gpus(instance)


def minutes_run(world, instance):
    return world.vast.truth(instance).phases.seconds_in(("running",), 0, 2e9) / 60


@pytest.mark.slow
def test_the_doubt_of_many_short_outbids_does_not_use_up_a_cap(world, vast):
    instance = start(world, cap="5", instance={"bid": True})
    outbid_repeatedly(world, instance, 250, 170, 14)
    assert world.job("train")["state"] == "budget_exceeded"
    assert Decimal("4.3") < vast.running_cost_of(instance) <= 5


@pytest.mark.slow
def test_nor_does_it_use_up_a_runtime(world, vast):
    instance = start(world, cap="50", max_runtime="1h", instance={"bid": True})
    outbid_repeatedly(world, instance, 7 * MINUTE, 7 * MINUTE, 10)
    assert 55 < minutes_run(world, instance) <= 60


def test_a_stop_that_bills_on_for_a_while_is_settled_exactly(world, vast):
    vast.settings.stop_takes = 30
    instance = start(world, cap="1")
    world.run(20 * MINUTE)
    shown = world.job("train")
    assert shown["spent_min_usd"] == shown["spent_usd"]
    assert abs(spent(world) - vast.running_cost_of(instance)) <= ROUNDING


def test_a_gap_in_the_passes_pages_nobody_about_a_job_that_rests_at_its_cap(world, vast):
    start(world, cap="1")
    world.run(20 * MINUTE)
    world.skip(10 * MINUTE)
    world.run(6 * MINUTE)
    assert not world.emails("URGENT")


def test_a_policys_cap_counts_the_first_download(world, vast):
    world.set_policies({"account": "spot", "match": "*", "cap_usd": 3, "act": "stop"})
    world.run(125)
    instance = vast.create("0.4", per_gb="0.04")
    vast.transfer(instance, down_gb=120)
    world.run(6 * MINUTE)
    assert vast.phase(instance) == "stopped"


def test_a_policys_limits_carry_across_outbids(world, vast):
    world.set_policies({"account": "spot", "match": "*", "cap_usd": 2, "act": "stop"})
    instance = vast.create("6", bid=True)
    outbid_repeatedly(world, instance, 12 * MINUTE, 6 * MINUTE, 3)
    assert vast.phase(instance) == "stopped"
    assert Decimal("1.4") < vast.running_cost_of(instance) <= 2
    assert not world.emails("lost")


def test_a_policys_job_finishes_when_its_outbid_instance_is_destroyed(world, vast):
    world.set_policies({"account": "spot", "match": "*", "cap_usd": 2, "act": "stop"})
    instance = vast.create("6", bid=True)
    world.run(4 * MINUTE)
    vast.outbid(instance)
    world.run(3 * MINUTE)
    (job,) = world.call("GET", "/jobs")["jobs"]
    vast.destroy(instance)
    world.run(2 * MINUTE)
    assert world.job(job["id"])["state"] == "finished"


def test_the_runway_follows_steady_traffic(world, vast):
    instance = vast.create("0.4", per_gb="0.04")
    vast.set_credit(30)
    for _ in range(15):
        world.run(MINUTE)
        vast.transfer(instance, down_gb=3)
    assert world.emails("low runway")


def test_one_download_is_no_emergency(world, vast):
    instance = vast.create("0.4", per_gb="0.04")
    vast.set_credit(30)
    world.run(2 * MINUTE)
    vast.transfer(instance, down_gb=100)
    world.run(5 * MINUTE)
    assert not world.emails("URGENT")


def test_a_limit_that_wins_says_what_it_would_erase_after_a_move(world, vast):
    assert "erases all" in world.batch("a", "5", "spot", limit_wins=True)["at_stake"]
    assert "erases" not in world.batch("b", "5", "spot", limit_wins=False)["at_stake"]


def test_a_run_that_is_stopped_before_it_shows_as_up_stays_within_its_range(world, vast):
    vast.settings.stop_takes = 50
    instance = start(world)
    world.passes()
    world.call("POST", f"/jobs/train/rentals/{instance}/close")
    run_checking(world, instance, 8)
    assert abs(spent(world) - vast.running_cost_of(instance)) <= ROUNDING


def test_traffic_that_shows_only_after_the_finish_is_still_the_jobs(world, vast):
    instance = start(world)
    world.run(3 * MINUTE)
    world.call("POST", "/jobs/train/finish")
    world.run(40)
    vast.transfer(instance, up_gb=100)  # Its host reports this after the stop.
    world.run(8 * MINUTE)
    assert abs(spent(world) - vast.running_cost_of(instance)) <= ROUNDING


def test_a_stop_bounds_no_run_if_the_guard_goes_down_before_it_shows(world, vast):
    instance = start(world, cap="1")
    while vast.is_billing(instance):
        world.run(10)
    vast.start(instance)
    world.skip(HOUR)
    vast.destroy(instance)
    world.passes()
    check_range(world, vast.running_cost_of(instance))
