"""A job goes to another account with its bytes, its cap and its line in the report."""

from decimal import Decimal

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import logged_in, run
from tests.harness.pods import Agent
from tests.harness.world import HOUR, MINUTE
from tests.soak.actors.owner import sdl_of
from tests.stack.state.test_resume import POD
from tests.stack.surviving.jobs import LAUNCH, WORK, App

gateway = pytest.fixture(logged_in)
CENT = Decimal("0.01")


def true_spend(app):
    world, ids = app.world, {agent.rental for agent in app.agents}
    leases = sum(world.akash.spent(each) for each in ids if each.isdecimal()) / 10**6
    return Decimal(leases) + sum(world.runpod.running_cost_of(p) for p in ids if not p.isdecimal())


def move(app, account):
    assert [app.ask("move", 0, account=account)["next_run"] for _ in range(2)] == ["move"] * 2
    app.until_running_anew()


@pytest.mark.parametrize("volume", [0, 10])
def test_to_akash_and_back_with_the_same_bytes_one_cap_and_one_line(world, volume):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "100"})
    app = App(world, volume=volume, cap_usd="50", tenant="acme", limit_wins=True)
    for account in ("agents", "render"):
        world.run(5 * MINUTE)
        app.agent.data = work = f"work before {account}".encode()
        move(app, account)
        assert (app.job["account"], app.billing, app.agent.data) == (
            account,
            [app.agent.rental],
            work,
        )
        assert app.ask("move", 0, account=account)["state"] == "running"

    world.run(2 * MINUTE)
    job, (row,) = app.job, world.call("GET", "/report")["lines"]
    assert abs(Decimal(job["spent_usd"]) - true_spend(app)) < CENT
    assert Decimal(job["spent_min_usd"]) <= true_spend(app) <= Decimal(job["spent_max_usd"])
    assert (row["job"], row["spent_usd"]) == ("app", job["spent_usd"])
    gaps = {each["account"]: each for each in world.call("GET", "/report")["accounts"]}
    on_akash = Decimal(world.akash.spent(app.agents[1].rental)) / 10**6
    assert abs(Decimal(gaps["agents"]["jobs_usd"]) - on_akash) < CENT / 10
    assert abs(Decimal(gaps["render"]["jobs_usd"]) + on_akash - true_spend(app)) < CENT
    assert [meter["account"] for meter in job["meters"]] == ["render", "agents", "render"]
    assert (job["health"], world.emails()) == ("ok", [])
    assert world.runpod.status(app.first) == ("EXITED" if volume else None)


def test_the_cap_counts_what_was_spent_before_the_move(world):
    app = App(
        world, cap_usd="1.20", limit_wins=True, snapshot={"paths": ["/data"], "timeout": "1m"}
    )
    world.skip(HOUR)
    world.passes()
    move(app, "agents")
    app.until(lambda: not app.billing, HOUR)
    assert Decimal(1) < true_spend(app) <= Decimal("1.20")


def test_the_bill_for_the_old_pod_still_reaches_the_job(world):
    app = App(world, cap_usd="50")
    world.skip(HOUR)
    app.lose()
    world.skip(HOUR)
    world.passes()
    app.ask("resume", 60, account="agents")
    app.ask("finish", discard=True)
    for _ in range(3):
        world.skip(9 * HOUR)
        world.passes()
    assert abs(Decimal(app.job["spent_usd"]) - true_spend(app)) < CENT
    gaps = {each["account"]: each for each in world.call("GET", "/report")["accounts"]}
    assert abs(Decimal(gaps["render"]["jobs_usd"]) - world.runpod.running_cost_of(app.first)) < CENT


def test_the_bill_overrules_a_stale_list_for_a_pod_that_was_left_behind(world):
    app = App(world, volume=10, cap_usd="50")
    world.runpod.freeze_list()
    world.runpod.stop_pod(app.first)
    world.run(5 * MINUTE)
    world.runpod.thaw_list()
    world.run(MINUTE)
    app.ask("resume", 60, account="agents", discard=True)
    app.ask("finish", discard=True)
    for _ in range(3):
        world.skip(9 * HOUR)
        world.passes()
    assert abs(Decimal(app.job["spent_usd"]) - true_spend(app)) < CENT / 2


def test_the_job_does_not_pay_for_a_later_run_of_a_pod_that_it_left(world):
    app = App(world, volume=10, cap_usd="50")
    move(app, "agents")
    app.ask("finish", discard=True)
    spent = true_spend(app)
    world.runpod.start_pod(app.first)
    world.skip(HOUR)
    world.runpod.terminate_pod(app.first)
    for _ in range(3):
        world.skip(9 * HOUR)
        world.passes()
    assert abs(Decimal(app.job["spent_usd"]) - spent) < CENT


@pytest.mark.parametrize("failure", ["no bid", "restore", "no agent"])
@pytest.mark.parametrize("volume", [0, 10])
def test_a_failed_move_leaves_the_job_paused_where_it_was(world, failure, volume):
    app = App(world, volume=volume)
    app.flaw = "restore" if failure == "restore" else None
    world.console.bid_prices = [] if failure == "no bid" else world.console.bid_prices
    world.console.on_lease = None if failure == "no agent" else app.boot
    app.ask("move", 3 * MINUTE, account="agents")
    world.skip(HOUR)
    world.run(MINUTE)
    job, (email,) = app.job, world.emails("move failed")
    assert (job["state"], job["account"], job["next_run"]) == ("paused", "render", None)
    assert "Its snapshots are intact" in email.body
    assert not any(map(world.akash.is_open, world.akash.dseqs()))

    app.flaw = None
    app.ask("resume", 60)
    assert (app.job["state"], app.agent.data) == ("running", WORK)
    assert (app.agent.rental == app.first) == bool(volume)


def test_a_rental_that_comes_while_a_move_is_failing_stays_under_the_jobs_limits(world):
    app = App(world, "agents", cap_usd="50")
    app.flaw = "restore"
    world.runpod.faults.append(Fault("DELETE /v2/pods/pod", Response(503)))
    app.ask("move", 0, account="render")
    app.until(lambda: (app.job["account"], app.job["state"]) == ("render", "closing"))
    app.flaw = None
    late = world.runpod.create_pod(cost="1", env=world.runpod.env_of(app.agent.rental))
    world.run(2 * MINUTE)
    world.runpod.faults.clear()
    world.run(3 * MINUTE)
    assert (app.job["account"], app.job["state"], app.billing) == ("render", "running", [late])
    assert abs(Decimal(app.job["spent_usd"]) - true_spend(app)) < 5 * CENT


def test_a_move_whose_snapshot_fails_closes_and_launches_nothing(world):
    app = App(world)
    app.agent.flaw = "fails"
    app.ask("move", MINUTE, account="agents")
    assert "leaseguard move app --account agents" in world.findings("snapshot_failed")[0]["action"]
    app.agent.flaw = None
    app.ask("pause", 2 * MINUTE)
    assert (app.job["state"], len(app.agents)) == ("paused", 1)


def test_a_pod_that_is_started_during_a_move_that_fails_is_counted(world):
    app = App(world, volume=10, cap_usd="50")
    world.console.on_lease = None
    app.ask("move", MINUTE, account="agents")
    world.runpod.start_pod(app.first)
    world.run(2 * MINUTE)
    assert (app.job["state"], app.agent.starts) == ("resuming", 0)
    assert (
        "resuming"
        in world.api.post(
            f"/v1/accounts/render/rentals/{app.first}/close", json={"discard": True}
        ).text
    )

    world.skip(HOUR)
    world.run(3 * MINUTE)
    assert (app.job["state"], app.billing, app.agent.data) == ("running", [app.first], WORK)
    assert Decimal(app.job["spent_usd"]) > world.runpod.running_cost_of(app.first) - 2 * CENT


@pytest.mark.parametrize("variables", ["old", "fresh"])
def test_a_deploy_to_the_old_account_is_refused_and_does_no_work(world, variables):
    app = App(world)
    move(app, "agents")
    assert "is on agents, and not on render" in app.refusal("attempts")
    answer = app.ask("attempts", 0, account="agents") if variables == "fresh" else app.admission
    world.runpod.create_pod(env=answer["pod_env"])
    world.run(2 * MINUTE)
    rentals = [member["rental"] for member in app.job["members"]]
    assert (app.agent.starts, rentals) == (0, [app.agents[1].rental])


@pytest.mark.parametrize("name", [None, "b"])
def test_each_of_several_pods_keeps_its_own_files_through_moves(world, name):
    app = App(world)
    app.add_pod(name, b"other work")
    for account in ("agents", "render"):
        move(app, account)
        running = [agent for agent in app.agents if agent.rental in app.billing]
        assert sorted(agent.data for agent in running) == [WORK, b"other work"]
        assert (app.job["account"], app.job["health"]) == (account, "ok")


def test_a_member_that_no_service_can_take_fails_the_move_at_once(world):
    app = App(world, launch=LAUNCH | {"akash": LAUNCH["akash"] | {"sdl": sdl_of(["web", "db"])}})
    app.add_pod("b")
    app.ask("move", MINUTE, account="agents")
    assert (app.job["state"], world.akash.dseqs()) == ("paused", [])
    assert "no service for the saved member" in world.emails("move failed")[0].body


def test_a_running_job_leaves_no_unsaved_disk_behind_unasked(world):
    app = App(world, volume=10)
    other = app.add_pod("b", volume=10)
    world.runpod.stop_pod(other)
    world.run(2 * MINUTE)
    assert f"without the files on {other}" in app.refusal("move", account="agents")
    app.ask("pause")
    assert f"without the files on {other}," in app.refusal("resume", account="agents")


def test_a_repeated_registration_does_not_move_it_back(world):
    app = App(world, cap_usd="50", limit_wins=True)
    move(app, "agents")
    body = {"account": "render", "kind": "service", "rentals": [app.first], "cap_usd": "50"}
    from_before = {"snapshot": {"paths": ["/data"], "every": "2m"}, "limit_wins": True}
    again = world.call("PUT", "/jobs/app", body | from_before | {"launch": LAUNCH})
    world.run(MINUTE)
    assert (again["account"], app.billing) == ("agents", [app.agent.rental])


def test_unsaved_files_are_left_behind_only_on_request(world):
    app = App(world, volume=10)
    app.ask("snapshot")
    world.runpod.stop_pod(app.first)
    world.passes()
    assert f"without the files on {app.first}" in app.refusal("resume", account="agents")
    assert "discard" in app.refusal("move", account="agents")
    app.ask("resume", 60, account="agents", discard=True)
    assert (app.job["state"], app.agent.data) == ("running", WORK)
    assert world.runpod.status(app.first) == "EXITED"


def test_a_move_that_could_not_work_pauses_nothing(world):
    app = App(world, launch={"runpod": POD})
    assert "needs launch.akash" in app.refusal("move", account="agents")
    assert "not in the config" in app.refusal("move", account="vast")
    assert "leaseguard move app --account agents" in app.refusal("resume", account="agents")
    assert app.job["state"] == "running"


def test_several_services_do_not_fit_one_pod(world):
    app = App(world, "agents")
    app.agent.member = "web"
    app.agent.restart()
    Agent(world, app.admission["pod_env"], app.first, member="db")
    world.run(15)
    assert "several services" in app.refusal("move", account="render")


def test_the_command_line_waits_for_the_move_and_names_the_disk_that_stays(world, gateway):
    app = App(world, volume=10)
    said = " ".join(run("move app --account agents").said.split())
    assert (app.job["state"], f"close render/{app.first} --discard" in said) == ("running", True)
    run(f"close render/{app.first} --discard --yes")

    run("pause app")
    world.runpod.in_stock = False
    run("resume app --account render", 1)
    assert "paused" in run("move app --account render", 1).err
    world.runpod.in_stock = True
    run("resume app --account render")
    assert (app.job["account"], app.agent.data) == ("render", WORK)
