"""`recover` runs a job again once its rental is proven lost, and never beside another copy."""

from decimal import Decimal

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import logged_in, run
from tests.harness.pods import Backend
from tests.harness.world import DAY, HOUR, MINUTE
from tests.stack.state.test_resume import POD
from tests.stack.surviving.jobs import LAUNCH, WORK, App

gateway = pytest.fixture(logged_in)
BOTH = {"accounts": ["render", "agents"]}


def saved(world, account="render", **terms):
    app = App(world, account, **{"recover": {}} | terms)
    app.until(lambda: app.snapshots)
    return app


def stays_down(app, minutes=3):
    app.world.run(minutes * MINUTE)
    return (app.billing, len(app.agents), app.job["next_run"]) == ([], 1, None)


@pytest.mark.parametrize("account", ["render", "agents"])
def test_a_lost_job_comes_back_by_itself_with_one_notice(world, account):
    app = saved(world, account)
    app.agent.data = b"in no snapshot"
    app.lose()
    assert app.until_running_anew() <= 3 * MINUTE
    world.run(3 * MINUTE)
    (email,), (event,) = world.emails(), world.events("job.recovered")
    assert (app.agent.data, app.billing, app.job["health"]) == (WORK, [app.agent.rental], "ok")
    assert (app.first in email.body, "of work was lost" in email.body) == (True, True)
    assert 0 < event["evidence"]["lost_seconds"] <= 3 * MINUTE
    assert world.findings() == []
    assert account == "render" or not world.akash.is_open(app.first)


def test_with_no_stock_it_goes_to_the_next_account(world):
    app = saved(world, recover=BOTH)
    world.runpod.in_stock = False
    app.lose()
    assert app.until_running_anew() <= 3 * MINUTE
    world.run(2 * MINUTE)
    assert (app.job["account"], app.agent.data, len(world.emails())) == ("agents", WORK, 1)


def test_with_no_stock_anywhere_it_tells_and_keeps_trying(world):
    app = saved(world)
    world.runpod.in_stock = False
    app.lose()
    world.run(8 * MINUTE)
    (email,) = world.emails()
    assert "tries every 5 min" in email.body
    world.runpod.in_stock = True
    app.until_running_anew()
    assert "Recoveries left within a day: 2" in world.events("job.recovered")[0]["message"]


def test_after_an_hour_it_gives_up_and_the_job_is_lost(world):
    app = saved(world)
    world.runpod.in_stock = False
    app.lose()
    world.run(2 * MINUTE)
    world.skip(HOUR)
    assert stays_down(app)
    assert "could not be run again (on render" in world.emails()[-1].body


def test_it_is_recovered_no_more_often_than_allowed(world):
    app = saved(world, recover={"max_per_day": 1})
    for is_allowed in (True, False):
        app.lose()
        world.run(3 * MINUTE)
        assert bool(app.billing) == is_allowed
    assert "max_per_day" in world.findings("lost")[0]["message"]

    app.ask("resume", 60)
    world.skip(DAY)
    app.lose()
    app.until_running_anew()


def test_rentals_that_fail_to_restore_count_too(world):
    app = saved(world, recover={"max_per_day": 2})
    app.flaw = "restore"
    app.lose()
    world.run(14 * MINUTE)
    assert (len(app.agents), app.billing, app.job["next_run"]) == (3, [], None)


def test_a_spent_cap_allows_no_recovery(world):
    app = saved(world, cap_usd="50")
    app.lose()
    world.call("PATCH", "/jobs/app", {"cap_usd": "0.01"})
    assert stays_down(app)
    assert "raise its cap" in world.findings("lost")[0]["message"]


def test_a_spent_tenant_allows_no_recovery(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "50"})
    app = saved(world, cap_usd="40", tenant="acme", limit_wins=True)
    app.lose()
    app.until(lambda: app.job["state"] == "lost")
    world.batch("other", "40", tenant="acme")
    assert stays_down(app)
    assert "tenant acme has" in app.job["reason"]


@pytest.mark.parametrize("how", ["silent agent", "provider down", "foreign key"])
def test_silence_alone_starts_no_second_copy(world, how):
    app = saved(world, recover=BOTH)
    app.agent.alive = False
    if how == "provider down":
        world.runpod.faults.append(Fault("", Response(503, {})))
    elif how == "foreign key":
        world.runpod.add_foreign_key("rpa_foreign")
        world.secrets |= {name: "rpa_foreign" for name in world.secrets if "RUNPOD" in name}
        world.configure()
    world.skip(HOUR)
    world.run(5 * MINUTE)
    assert (app.billing, len(app.agents)) == ([app.first], 1)


@pytest.mark.parametrize("how", ["ended", "attempt", "finish", "pause", "close"])
def test_an_end_that_the_owner_meant_is_not_undone(world, how):
    app = saved(world)
    if how == "close":
        app.ask(f"rentals/{app.first}/close", discard=True)
    else:
        app.lose()
    if how == "ended":
        world.call("PATCH", "/jobs/app", {"ended": [app.first]})
    elif how in ("attempt", "finish", "pause"):
        world.passes()
        app.ask("attempts" if how == "attempt" else how)
    assert stays_down(app)


@pytest.mark.parametrize("launches", [False, True])
def test_a_recovery_waits_for_the_launch_that_an_attempt_has_announced(world, launches):
    app = saved(world)
    env = app.ask("attempts", 0)["pod_env"]
    app.lose()
    world.run(3 * MINUTE)
    assert app.billing == []
    if launches:
        world.runpod.create_pod(env=env)
        world.run(2 * MINUTE)
    world.skip(27 * MINUTE)
    world.run(3 * MINUTE)
    assert (app.job["state"], len(app.billing), app.agent.data) == ("running", 1, WORK)
    assert len(world.events("job.recovered")) == (not launches)


def test_a_lease_whose_block_bears_a_time_before_its_attempt_ends_the_wait_for_it(world):
    app = saved(world, "agents")
    app.ask("attempts", 0)
    second = world.akash.deploy(deposit=10**8, age_blocks=1)
    world.call("PATCH", "/jobs/app", {"rentals": [second]})
    for dseq in (app.first, second):
        world.akash.provider_close(dseq)
    app.until_running_anew()


def test_a_deployment_that_its_owner_closes_is_not_recovered(world):
    app = saved(world, "agents")
    world.akash.owner_close(app.first)
    assert stays_down(app)


def test_a_close_that_the_provider_forestalls_is_not_undone(world):
    app = saved(world, "agents")
    world.console.faults.append(Fault("DELETE", Response(503, {}), times=1, before=app.lose))
    app.ask(f"rentals/{app.first}/close", discard=True)
    assert stays_down(app)


def test_a_batch_whose_work_is_done_is_not_run_again(world):
    app = saved(world, kind="batch", cap_usd="50")
    app.agent.exits(0)
    world.run(20)
    app.lose()
    assert stays_down(app)


def test_a_replacement_that_comes_first_is_taken_and_none_is_added(world):
    app = saved(world)
    app.lose()
    world.passes()
    own = world.runpod.create_pod(env=app.admission["pod_env"])
    world.run(3 * MINUTE)
    assert (app.billing, app.agent.data) == ([own], WORK)


def test_the_owner_may_not_deploy_beside_the_guards_launch(world):
    app = saved(world)
    world.runpod.on_start = None
    app.lose()
    app.until(lambda: app.job["state"] == "resuming")
    assert "deploy none" in app.refusal("attempts")


def test_a_late_retry_is_refused_until_the_owner_knows_of_the_recovery(world):
    app = saved(world, kind="batch", cap_usd="50")
    app.lose()
    app.until_running_anew()
    assert f"leaseguard bind app --rental {app.agent.rental}" in app.refusal("attempts")
    world.call("PATCH", "/jobs/app", {"rentals": [app.agent.rental]})
    assert app.ask("attempts", 0)["pod_env"]


def test_a_resume_that_fails_leaves_the_recovery_to_go_on(world):
    app = saved(world)
    world.runpod.in_stock = False
    app.lose()
    world.run(3 * MINUTE)
    app.ask("resume")
    world.runpod.in_stock = True
    app.until_running_anew()
    assert app.agent.data == WORK


def test_crashes_count_across_recoveries(world):
    app = saved(world, kind="batch", cap_usd="50", max_crashes=3)
    for _ in range(2):
        app.agent.exits(1)
        world.run(20)
    app.lose()
    app.until_running_anew()
    app.agent.exits(1)
    world.run(20)
    app.lose()
    world.run(3 * MINUTE)
    assert (app.billing, "failed 3 times" in app.job["reason"]) == ([], True)


def test_the_only_copy_of_the_work_is_not_left_behind(world):
    app = App(world, volume=10, recover=BOTH, snapshot={"paths": ["/data"]})
    world.runpod.stop_pod(app.first)
    app.agent.alive, world.runpod.in_stock = False, False
    world.run(4 * MINUTE)
    assert (app.billing, len(world.emails("recovery delayed"))) == ([], 1)
    world.runpod.in_stock = True
    app.until_running_anew()
    assert app.billing == [app.first]


def test_the_notice_names_a_member_that_does_not_come_back(world):
    app = App(world, recover={})
    second = app.add_pod("b")
    world.runpod.terminate_pod(second)
    world.run(4 * MINUTE)
    world.runpod.terminate_pod(app.first)
    app.until_running_anew()
    assert "without member b" in world.events("job.recovered")[0]["message"]


def test_the_notice_names_a_network_volume_that_the_launch_does_not_mount(world):
    volume = world.runpod.create_volume(50)
    pod = world.runpod.create_pod(network_volume=volume)
    world.service("app", "render", rentals=[pod], launch={"runpod": POD}, recover={})
    world.run(MINUTE)
    world.runpod.terminate_pod(pod)
    world.run(4 * MINUTE)
    assert f"no longer mounts network volume {volume}" in world.emails("recovered")[0].body


@pytest.mark.parametrize("recover", [{}, {"accounts": ["agents"]}])
def test_a_stopped_pod_is_started_with_its_newer_disk(world, recover):
    app = saved(world, volume=10, recover=recover)
    world.runpod.stop_pod(app.first)
    app.agent.alive = False
    world.runpod.on_start = lambda pod: app.boot(pod, b"newer than the snapshot")
    app.until_running_anew()
    assert (app.billing, app.agent.data) == ([app.first], b"newer than the snapshot")
    assert "the volume disk that it had" in world.events("job.recovered")[0]["message"]


def test_a_stopped_pod_that_was_left_behind_never_works_again(world):
    app = saved(world, volume=10, recover=BOTH)
    world.runpod.stop_pod(app.first)
    app.agent.alive, world.runpod.in_stock = False, False
    app.until_running_anew()
    new = app.agent
    assert (app.job["account"], new.data) == ("agents", WORK)
    assert "Its old disk may hold that work" in world.events("job.recovered")[0]["message"]

    world.runpod.in_stock = True
    world.runpod.start_pod(app.first)
    spent = Decimal(app.job["spent_usd"])
    world.run(2 * MINUTE)
    assert (app.agent.rental, app.agent.starts, new.phase) == (app.first, 0, "running")
    assert Decimal(app.job["spent_usd"]) - spent < Decimal("0.03")


def test_under_the_hold_it_waits_and_tells(world):
    app = saved(world)
    world.call("PUT", "/hold", {"on": True})
    app.lose()
    world.run(13 * MINUTE)
    assert (app.billing, len(world.emails("lost"))) == ([], 1)
    world.call("PUT", "/hold", {"on": False})
    app.until_running_anew()


def test_a_reclaim_becomes_a_clean_move(world):
    app = saved(world, "agents")
    app.agent.data = b"the very last work"
    world.akash.reclaim(app.first, DAY)
    app.until_running_anew()
    world.run(2 * MINUTE)
    (email,) = world.emails()
    assert (app.agent.data, world.akash.is_open(app.first)) == (b"the very last work", False)
    assert "no work was lost" in email.body


@pytest.mark.parametrize("why", ["not asked for", "snapshot fails"])
def test_a_reclaim_closes_nothing_otherwise(world, why):
    app = saved(world, "agents", recover=None if why == "not asked for" else {})
    app.agent.flaw = "fails" if why == "snapshot fails" else None
    world.akash.reclaim(app.first, DAY)
    world.run(4 * MINUTE)
    assert app.billing == [app.first]
    assert any("is being taken back" in email.body for email in world.emails())


def test_a_reclaim_whose_snapshot_failed_is_tried_again(world):
    app = saved(world, "agents")
    app.agent.flaw = "fails"
    world.akash.reclaim(app.first, DAY)
    world.run(3 * MINUTE)
    assert "owner asked" not in world.findings("snapshot_failed")[0]["message"]
    app.agent.flaw = None
    app.until_running_anew()
    assert (app.agent.data, world.akash.is_open(app.first)) == (WORK, False)


def test_a_job_that_a_reclaim_leaves_paused_is_a_finding(world):
    app = saved(world, "agents")
    world.console.bid_prices = []
    world.akash.reclaim(app.first, DAY)
    world.run(3 * MINUTE)
    world.skip(HOUR)
    assert stays_down(app, 4)
    assert "could not be run again" in world.findings("lost")[0]["message"]
    assert world.emails("lost")


def test_a_batch_whose_work_is_done_is_saved_and_not_moved(world):
    app = saved(world, "agents", kind="batch", cap_usd="50")
    app.agent.exits(0)
    world.akash.reclaim(app.first, DAY)
    world.run(3 * MINUTE)
    assert (len(app.agents), app.agent.starts, app.snapshots[0]["files"]) == (1, 1, 1)
    assert "would run it again" in app.refusal("move", account="render")


def test_on_an_own_wallet_the_webhook_asks_the_backend(world):
    backend = world.endpoint(("alerts", "webhook"), Backend())
    app = saved(world, "agents", console=False)
    app.lose()
    app.until(lambda: "job.resuming" in backend.types())
    evidence = next(c for c in backend.calls if c["type"] == "job.resuming")["data"]["evidence"]
    assert (evidence["way"], evidence["cause"]) == ("owner", "loss")

    env, dseq = app.ask("attempts", 0)["pod_env"], world.akash.deploy(deposit=10**8)
    world.call("PATCH", "/jobs/app", {"rentals": [dseq]})
    app.boot(dseq, env=env)
    world.run(2 * MINUTE)
    assert (app.job["state"], app.agent.data, len(world.emails())) == ("running", WORK, 1)


def test_a_backend_that_does_not_deploy_is_reported(world):
    world.endpoint(("alerts", "webhook"), Backend())
    app = saved(world, "agents", console=False)
    app.lose()
    world.run(13 * MINUTE)
    (email,) = world.emails()
    assert "has asked your backend" in email.body


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"account": "render"}, "needs launch.runpod"),
        ({"account": "agents"}, "set alerts.webhook"),
        ({"account": "render", "recover": {"accounts": ["rendr"]}}, "not in the config"),
        ({"account": "render", "recover": True}, "give {} for the defaults"),
        ({"account": "render", "recover": {"max_per_day": 0}}, "max_per_day"),
    ],
)
def test_a_recovery_that_could_not_work_is_refused_at_once(world, terms, words):
    answer = world.api.put("/v1/jobs/app", json={"kind": "service", "recover": {}} | terms)
    assert words in answer.json()["detail"]


def test_the_command_line_sets_and_removes_it(world, gateway):
    app = App(world, launch=LAUNCH)
    run("amend app --recover-on agents --recover-on render --yes")
    assert "(at most 5 a day)" in " ".join(run("amend app --recover-per-day 5 --yes").out.split())
    assert app.job["recover"] == {"max_per_day": 5, "accounts": ["agents", "render"]}
    assert "run it again on agents or render" in " ".join(run("why app").out.split())
    run("amend app --no-recover --yes")
    app.lose()
    assert stays_down(app)
