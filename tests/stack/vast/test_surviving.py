"""Pauses, launches, outbids, recoveries and moves on Vast.ai."""

from decimal import Decimal

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import DAY, HOUR, MINUTE
from tests.stack.surviving.jobs import LAUNCH, WORK, App

VAST = {"image": "train:1", "gpu": "RTX 4090", "disk_gb": 40, "max_usd_per_hour": "0.60"}
TO_RUNPOD = {"accounts": ["render"]}


def on_vast(world, launch=VAST, **terms):
    app = App(world, "spot", launch=LAUNCH | {"vast": launch}, **terms)
    if "snapshot" not in terms:
        app.until(lambda: app.snapshots)
    return app


def at_work(app):
    return [a.rental for a in app.agents if a.alive and a.starts and a.rental in app.billing]


def test_a_pause_stops_it_and_a_resume_fetches_nothing(world):
    app = on_vast(world)
    app.ask("pause", 2 * MINUTE)
    assert (app.job["state"], world.vast.phase(app.first)) == ("paused", "stopped")
    app.ask("resume", 30)
    assert (app.job["state"], app.agent.data, app.agent.restore["written"]) == ("running", WORK, [])
    assert world.emails() == []


@pytest.mark.parametrize("is_shown", [True, False])
@pytest.mark.parametrize("answer", ["refusal", "none"])
def test_a_start_that_is_queued_is_cancelled(world, answer, is_shown):
    app, vast = on_vast(world), world.vast
    vast.settings.queue_is_shown = is_shown
    app.ask("pause", 2 * MINUTE)
    vast.take_gpus(app.first)
    if answer == "none":
        vast.faults.append(Fault(f"PUT .*{app.first}", Response(502), after_effect=True, times=1))
    app.ask("resume", 6 * MINUTE)
    vast.free_gpus(app.first)
    assert (app.job["state"], app.billing) == ("paused", [])
    assert world.emails("resume failed")


@pytest.mark.parametrize("interruptible", [False, True])
def test_a_launch_rents_the_cheapest_offer_within_all_bounds(world, interruptible):
    app, vast = on_vast(world, VAST | {"interruptible": interruptible}, recover={}), world.vast
    for unfit in ({"per_gb": "0.5"}, {"days": 1}, {"gpu": "GTX 1060"}, {"verified": False}):
        vast.add_offer("0.10", **unfit)
    vast.add_offer("0.10", disk_price=20)
    taken, meant, _ = (vast.add_offer(price) for price in ("0.20", "0.30", "0.40"))
    vast.faults.append(Fault("PUT .*asks", before=lambda: vast.take_offer(taken), times=1))
    vast.destroy(app.first)
    app.until_running_anew()
    (rented,) = map(vast.truth, vast.ids())
    assert (rented.offer.id, rented.label, rented.runtype, app.agent.data) == (
        meant,
        "app",
        "args",
        WORK,
    )
    assert rented.bid == (Decimal("0.1875") if interruptible else None)


@pytest.mark.parametrize("why", ["too dear", "quota"])
def test_with_no_offer_it_goes_to_the_next_account(world, why):
    app = on_vast(world, recover={"accounts": ["spot", "render"]})
    world.vast.add_offer("0.30" if why == "quota" else "0.61")
    world.vast.settings.search_rows_a_day *= why != "quota"
    world.vast.destroy(app.first)
    assert app.until_running_anew() <= 3 * MINUTE
    assert (app.job["account"], world.vast.ids()) == ("render", [])


@pytest.mark.parametrize("says_so", [True, False])
def test_a_create_that_fails_and_rents_is_used_and_not_repeated(world, says_so):
    app, vast = on_vast(world, recover={}), world.vast
    vast.add_offer(), vast.add_offer()
    vast.settings.create_fails_and_rents = says_so
    vast.destroy(app.first)
    app.until_running_anew()
    world.run(6 * MINUTE)
    assert (vast.ids(), app.agent.data) == ([app.agent.rental], WORK)


def test_a_launch_that_never_comes_up_is_destroyed(world):
    app, vast = on_vast(world, recover={"max_per_day": 1}), world.vast
    vast.add_offer()
    vast.settings.load_seconds = DAY
    vast.destroy(app.first)
    world.run(25 * MINUTE)
    assert (len(vast.ids(with_gone=True)), vast.ids()) == (2, [])


@pytest.mark.parametrize(
    ("launch", "words"),
    [
        ({"image": "x"}, "gpu: is required"),
        (VAST | {"env": "-e A=1"}, "env"),
        (VAST | {"create": {"price": 9}}, "create.price: is set by the guard"),
    ],
)
def test_a_wrong_launch_is_refused_at_once(world, vast, launch, words):
    body = {"account": "spot", "kind": "service", "launch": {"vast": launch}}
    assert words in world.api.put("/v1/jobs/app", json=body).json()["detail"]


@pytest.mark.parametrize("contract_lags", [False, True])
def test_an_outbid_is_a_loss_that_ends_by_itself_with_the_disk_intact(world, contract_lags):
    app = on_vast(world, instance={"bid": True})
    world.vast.settings.contract_lags, app.agent.data = contract_lags, b"in no snapshot"
    world.vast.outbid(app.first)
    world.run(3 * MINUTE)
    (email,) = world.emails()
    assert ("outbid" in email.body, "kept all its files" in email.body) == (True, True)
    world.vast.free_gpus(app.first)
    world.run(MINUTE)
    assert (app.job["state"], app.agent.starts, app.agent.data) == ("running", 1, b"in no snapshot")


@pytest.mark.parametrize("stop_ends_waiting", [True, False])
@pytest.mark.parametrize("when", ["during the launch", "later"])
def test_an_outbid_instance_that_comes_back_never_works_beside_its_recovery(
    world, when, stop_ends_waiting
):
    app, vast = on_vast(world, instance={"bid": True}, recover=TO_RUNPOD), world.vast
    vast.settings.stop_ends_waiting = stop_ends_waiting
    if when == "during the launch":
        world.runpod.faults.append(Fault("POST .*pods$", before=lambda: vast.free_gpus(app.first)))
    vast.outbid(app.first)
    assert app.until_running_anew() <= 3 * MINUTE
    (pod,) = world.runpod.pod_ids()
    vast.free_gpus(app.first)
    for _ in range(18):
        world.run(10)
        assert at_work(app) == [pod]
    old = next(each for each in reversed(app.agents) if each.rental == app.first)
    assert (old.orders["deadline"]["in_seconds"], old.orders["asks_first"]) == (0, True)
    assert (app.billing, vast.phase(app.first)) == ([pod], "stopped")


def test_an_instance_that_was_left_behind_may_run_once_it_is_protected(world):
    app, vast = on_vast(world, instance={"bid": True}, recover=TO_RUNPOD), world.vast
    vast.outbid(app.first)
    app.until_running_anew()
    world.call("PUT", f"/accounts/spot/rentals/{app.first}/protection", {"note": "copying"})
    vast.free_gpus(app.first)
    world.run(3 * MINUTE)
    assert (vast.is_billing(app.first), app.agent.starts) == (True, 0)
    assert app.agent.orders["deadline"]["in_seconds"] is None


def test_with_no_routine_snapshots_an_outbid_job_waits_for_its_disk(world):
    app = on_vast(world, instance={"bid": True}, recover=TO_RUNPOD, snapshot={"paths": ["/data"]})
    world.vast.outbid(app.first)
    world.run(8 * MINUTE)
    world.vast.free_gpus(app.first)
    world.run(6 * MINUTE)
    assert (app.billing, app.job["state"], app.agent.data) == ([app.first], "running", WORK)


def test_an_outbid_instance_of_a_finished_job_is_stopped_when_it_comes_back(world):
    app = on_vast(world, instance={"bid": True})
    world.vast.outbid(app.first)
    world.run(2 * MINUTE)
    app.ask("finish")
    world.skip(DAY)
    world.vast.free_gpus(app.first)
    world.run(3 * MINUTE)
    assert world.vast.phase(app.first) == "stopped"


def test_an_instance_that_returns_just_as_its_job_is_finished_is_not_left_running(world):
    app = on_vast(world, instance={"bid": True})
    world.vast.settings.stop_ends_waiting = False
    world.vast.outbid(app.first)
    world.run(3 * MINUTE)
    app.ask("finish", 10)
    world.vast.free_gpus(app.first)
    world.run(5 * MINUTE)
    assert (world.vast.phase(app.first), world.events("rental.left_running")) == ("stopped", [])


def test_a_finished_job_does_not_count_an_outage_in_which_its_instance_was_stopped(world):
    app, vast = on_vast(world, instance={"bid": True}), world.vast
    vast.settings.stop_ends_waiting = False
    vast.outbid(app.first)
    world.run(3 * MINUTE)
    app.ask("finish", 3 * MINUTE)
    vast.faults.append(Fault("PUT", Response(503)))
    vast.free_gpus(app.first)
    world.run(3 * MINUTE)
    vast.outbid(app.first)
    world.skip(3 * HOUR)
    vast.free_gpus(app.first)
    world.run(2 * MINUTE)
    assert Decimal(app.job["spent_min_usd"]) <= vast.running_cost_of(app.first)


def test_a_pause_does_not_stop_a_run_that_began_after_its_stop_and_in_an_outage(world):
    app, vast = on_vast(world), world.vast
    outage = Fault("GET", Response(503))
    vast.faults.append(Fault("PUT", before=lambda: vast.faults.append(outage), times=1))
    app.ask("pause", MINUTE)
    assert (app.job["state"], vast.phase(app.first)) == ("closing", "stopped")
    vast.start(app.first)
    world.skip(HOUR)
    vast.faults.clear()
    world.run(5 * MINUTE)
    assert (app.job["state"], vast.phase(app.first)) == ("running", "running")


def test_late_traffic_is_counted_once_though_the_instance_returns(world):
    app, vast = on_vast(world, instance={"bid": True}), world.vast
    vast.settings.stop_ends_waiting = False
    vast.outbid(app.first)
    world.run(2 * MINUTE)
    app.ask("finish", 0)
    vast.free_gpus(app.first)
    vast.transfer(app.first, up_gb=10)
    vast.outbid(app.first)
    world.run(10 * MINUTE)
    vast.free_gpus(app.first)
    world.run(10 * MINUTE)
    assert abs(Decimal(app.job["spent_usd"]) - vast.running_cost_of(app.first)) < Decimal("0.005")


def test_a_finished_job_counts_a_return_that_its_owner_has_stopped_before_any_look(world):
    app, vast = on_vast(world, instance={"bid": True}), world.vast
    vast.outbid(app.first)
    world.run(2 * MINUTE)
    app.ask("finish")
    vast.free_gpus(app.first)
    world.run(10 * MINUTE)
    world.disabled |= {"ReconcileLeases"}
    vast.start(app.first)
    world.run(40)
    vast.stop(app.first)
    world.run(30)
    world.passes()
    world.disabled.clear()
    world.run(30)
    most = app.job["spent_max_usd"] or app.job["spent_usd"]
    assert Decimal(most) > vast.running_cost_of(app.first) - Decimal("0.002")


def test_the_end_of_a_contract_becomes_a_clean_move(world):
    app = on_vast(world, instance={"days": 2}, recover={})
    world.vast.add_offer()
    world.skip(DAY - HOUR)
    world.run(5 * MINUTE)
    app.agent.data = b"the very last work"
    world.skip(HOUR)
    app.until_running_anew()
    world.run(3 * MINUTE)
    assert (app.agent.data, app.billing) == (b"the very last work", [app.agent.rental])
    assert "no work was lost" in world.emails("recovered")[0].body
    assert world.emails("reclaiming") == []


def test_to_each_provider_and_back_with_the_same_bytes_and_one_cap(world):
    app, vast = on_vast(world, cap_usd="50"), world.vast
    vast.add_offer()
    for account in ("agents", "render", "spot"):
        app.agent.data = work = f"before {account}".encode()
        app.ask("move", 0, account=account)
        app.until_running_anew()
        assert (app.job["account"], app.agent.data, app.billing) == (
            account,
            work,
            [app.agent.rental],
        )
        world.run(3 * MINUTE)
    app.ask("pause", 8 * MINUTE)
    true = (
        sum(map(vast.running_cost_of, vast.ids()))
        + Decimal(world.akash.spent(app.agents[1].rental)) / 10**6
    )
    true += world.runpod.running_cost_of(app.agents[2].rental)
    assert (abs(Decimal(app.job["spent_usd"]) - true) < Decimal("0.005"), world.emails()) == (
        True,
        [],
    )


def test_a_resume_whose_traffic_the_cap_cannot_pay_is_refused(world, monkeypatch):
    monkeypatch.setattr("leaseguard.snapshots.rules.traffic._GB", 1)  # Each byte is now a GB.
    world.use_vast("agents", "render")
    app = App(world, cap_usd="2", launch=LAUNCH | {"vast": VAST})
    app.ask("pause")
    assert "traffic of its snapshots" in app.refusal("resume", account="spot")


@pytest.mark.parametrize("call", ["resume", "collect"])
def test_a_refused_start_leaves_an_outbid_instance_waiting_for_its_turn(world, call):
    app = on_vast(world, instance={"bid": True})
    world.vast.outbid(app.first)
    world.run(4 * MINUTE)
    assert "starts by itself" in world.emails("lost")[0].body
    app.ask(call, 6 * MINUTE)
    world.vast.free_gpus(app.first)
    world.run(2 * MINUTE)
    assert (app.job["state"], app.billing) == ("running", [app.first])


@pytest.mark.parametrize("is_bid", [False, True])
def test_a_finish_cancels_a_start_that_its_owner_has_queued(world, vast, is_bid):
    instance = vast.create("6", bid=is_bid, env=world.batch("t", "5", "spot")["pod_env"])
    world.run(2 * MINUTE)
    vast.stop(instance)
    world.run(3 * MINUTE)
    vast.take_gpus(instance)
    vast.start(instance)
    world.call("POST", "/jobs/t/finish")
    world.run(MINUTE)
    vast.free_gpus(instance)
    assert (world.job("t")["state"], vast.phase(instance)) == ("finished", "stopped")


def test_after_its_contract_a_paused_job_resumes_on_a_new_instance(world):
    app = on_vast(world, instance={"days": 2})
    app.ask("pause", 3 * MINUTE)
    world.skip(2 * DAY)
    world.run(2 * MINUTE)
    assert "cannot start again" in world.api.post("/v1/jobs/app/collect").json()["detail"]
    world.vast.add_offer()
    app.ask("resume", 3 * MINUTE)
    assert (app.job["state"], app.agent.data) == ("running", WORK)
    assert world.vast.phase(app.first) == "stopped"


def test_a_job_whose_gpus_are_taken_can_leave_its_instance_behind(world):
    app = on_vast(world)
    app.ask("pause", 3 * MINUTE)
    world.vast.take_gpus(app.first)
    app.ask("resume", 6 * MINUTE)
    assert "leaseguard resume app --new-rentals" in world.emails("resume failed")[0].body
    world.vast.add_offer()
    world.call("POST", "/jobs/app/resume", {"new_rentals": True})
    world.run(3 * MINUTE)
    assert (app.job["state"], app.agent.data) == ("running", WORK)
    assert world.vast.phase(app.first) == "stopped"


def test_a_pause_in_its_first_minute_holds_although_vast_then_shows_it_as_up(world):
    world.vast.settings.stop_takes = 30
    app = on_vast(world, recover={}, snapshot={"paths": ["/data"]})
    world.call("POST", "/jobs/app/pause")
    for _ in range(20):
        world.run(10)
        world.passes()
    assert (app.job["state"], app.billing) == ("paused", [])


def test_the_last_traffic_of_an_instance_that_a_move_leaves_behind_is_the_jobs(world):
    app, vast = on_vast(world, snapshot={"paths": ["/data"]}), world.vast
    world.call("POST", "/jobs/app/move", {"account": "render"})
    app.until(lambda: app.job["account"] == "render")
    vast.transfer(app.first, up_gb=500)  # Its host reports this after the stop.
    world.run(9 * MINUTE)
    assert (app.job["account"], Decimal(app.job["spent_usd"]) > 5) == ("render", True)
