"""The month's report."""

import csv
import re
from decimal import Decimal

import pytest

from tests.cli.driver import logged_in, run
from tests.harness.world import DAY, HOUR, MINUTE


def gap(report, account="render"):
    return next(each for each in report["accounts"] if each["account"] == account)


def test_a_month_by_tenant_and_job_and_the_gap_that_a_stray_pod_leaves(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "100"})
    world.batch("capped", cap="2", tenant="acme")
    world.batch("idle", cap="7", tenant="acme")
    world.batch("ours", cap="30")
    for job in ("capped", "ours"):
        world.pod(job)
    world.runpod.create_pod(cost="12")
    world.passes()
    world.run(5 * MINUTE)

    report = world.call("GET", "/report", month="2027-01")
    ours, capped, idle = report["lines"]
    assert (ours["tenant"], ours["spent_usd"], ours["stopped_by"]) == (None, "4.00", None)
    assert (capped["cap_usd"], capped["stopped_by"]) == ("2.00", "ticker (cap)")
    assert (idle["spent_usd"], idle["held_usd"]) == ("0.00", "7.00")
    assert [(t["tenant"], t["jobs"], t["spent_usd"]) for t in report["tenants"]] == [
        (None, 1, "4.00"),
        ("acme", 2, capped["spent_usd"]),
    ]
    render = gap(report)
    assert Decimal(render["jobs_usd"]) == 4 + Decimal(capped["spent_usd"])
    assert Decimal(render["provider_usd"]) == Decimal(render["jobs_usd"]) + Decimal(
        render["gap_usd"]
    )
    assert (render["days_covered"], render["days"]) == (1, 12)


def test_days_add_up_and_those_with_unwatched_hours_are_not_covered(world):
    world.runpod.create_pod(cost="1", disk=0)
    for leap in (0, HOUR, 2 * DAY):
        world.skip(leap)
        world.invoke("WatchSpend")
    render = gap(world.call("GET", "/report"))
    assert (render["days_covered"], render["days"]) == (1, 14)
    assert round(Decimal(render["provider_usd"])) == round(Decimal(render["gap_usd"])) == 1 + 10


def test_a_day_is_covered_once_it_is_sampled_to_its_end(world):
    def covered_after(leap):
        world.skip(leap)
        before = gap(world.call("GET", "/report"))["days_covered"]
        world.invoke("WatchSpend")
        return before, gap(world.call("GET", "/report"))["days_covered"]

    assert covered_after(0) == (0, 1)
    assert covered_after(15 * HOUR - 300) == (0, 1)  # The time is now 23:55.
    assert covered_after(DAY) == (1, 2)


def test_what_is_unknown_is_null_and_not_zero(world):
    world.batch()
    for month, days in (("2027-01", 12), ("2026-12", 31), ("9999-12", 0), ("0000-01", 0)):
        render = gap(world.call("GET", "/report", month=month))
        assert (render["provider_usd"], render["gap_usd"]) == (None, None)
        assert (render["days_covered"], render["days"]) == (0, days)


def test_deposits_and_refunds_are_shown_and_are_not_spend(world):
    world.call("PUT", "/tenants/acme", {"monthly_cap_usd": "100"})
    dseq = world.akash.deploy(deposit=5_000_000)
    world.service(rentals=[dseq], tenant="acme", cap_usd="50", limit_wins=True)
    world.passes()
    world.akash.owner_deposit(dseq, 2_000_000)
    world.skip(HOUR)
    world.passes()
    wallet = world.akash.wallet()
    world.call("POST", "/jobs/agent-1/finish")
    world.run(MINUTE)

    refund = Decimal(world.akash.wallet() - wallet) / 10**6
    assert 6 < refund < 7
    report = world.call("GET", "/report")
    for (row,) in (report["lines"], report["tenants"]):
        sums = [Decimal(row[f"{name}_usd"]) for name in ("deposited", "refunded", "spent")]
        assert sums == [7, refund, 7 - refund]


gateway = pytest.fixture(logged_in)


def customers(world):
    for tenant in ("acme", "globex", "idle"):
        world.call("PUT", f"/tenants/{tenant}", {"monthly_cap_usd": "500"})
    jobs = [("a", "acme", "fx"), ("b", "acme", "=cmd"), ("c", "globex", "fx"), ("d", None, None)]
    pods = []
    for job, tenant, team in jobs:
        world.batch(job, tenant=tenant, labels={"team": team} if team else {})
        pods.append(world.pod(job, cost="12", age_seconds=5 * 60))
    world.passes()
    for pod, (job, *_) in zip(pods, jobs, strict=True):
        world.runpod.terminate_pod(pod)
        world.call("POST", f"/jobs/{job}/finish", {})


def test_a_report_by_label_is_one_table_with_its_total(world, gateway):
    customers(world)
    rows = list(csv.DictReader(run("report --by team --csv").out.splitlines()))
    table = run("report").out
    plain = list(csv.DictReader(run("report --csv").out.splitlines()))
    assert [(row["row"], row["value"], row["spent_usd"]) for row in rows] == [
        ("team", "'=cmd", "1.00"),
        ("team", "fx", "2.00"),
        ("team", "", "1.00"),
        ("total", "", "4.00"),
    ]
    assert re.search(
        r"acme +2 +\$2.00\s+globex +1 +\$1.00\s+.none. +1 +\$1.00\s+Total +4 +\$4.00", table
    )
    assert (plain[-1]["total_usd"], plain[-1]["spent_usd"]) == ("4.00", "")
    assert {row["job"]: row["label:team"] for row in plain}["c"] == "fx"


def test_a_report_can_be_of_one_tenant_or_one_label_and_tenants_are_listed(world, gateway):
    customers(world)
    assert "Total: $2.00" in run("report --tenant acme").out
    assert "Total: $1.00" in run("report --tenant acme --label team=fx").out
    assert "No job of this month matches" in run("report --label team=none").out
    assert "NAME=VALUE" in run("report --label fx", 2).err
    assert re.search(r"idle +\$500.00 +\$0.00", run("tenants list").out)
