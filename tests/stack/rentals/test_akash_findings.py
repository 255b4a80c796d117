"""Findings on an Akash account. An hour has 600 blocks, and 1,000,000 uact is $1."""

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import HOUR, MINUTE

PLENTY = 500_000_000


def rental(world, dseq):
    return next(each for each in world.status()["rentals"] if each["id"] == dseq)


def test_the_balance_is_net_of_unsettled_rent(world):
    dseq = world.akash.deploy(deposit=6_000_000, transferred=4_000_000, settled_blocks_ago=5400)
    world.passes()
    expected = {"remaining_usd": "0.60", "runway_seconds": 3600, "rate_usd_per_hour": "0.60"}
    assert rental(world, dseq).items() >= expected.items()


def test_the_first_pass_reports_a_runway_of_ten_minutes(world):
    dseq = world.akash.deploy(deposit=500_000, price=5000)
    world.passes()
    (email,) = world.emails()
    assert "URGENT" in email.subject
    assert f"Deployment {dseq}" in email.body
    assert "10 minutes left" in email.body
    assert "What to do: To deposit $72.00" in email.body


def test_a_warning_well_ahead_then_lost_with_the_reason(world):
    dseq = world.akash.deploy("28337339", deposit=7_500_000)
    world.service(rentals=[dseq])
    world.passes()
    assert (world.job("agent-1")["health"], world.findings()) == ("ok", [])

    world.skip(HOUR)
    world.passes()
    assert "11.5 hours left" in world.emails("low runway")[0].body
    assert world.job("agent-1")["health"] == "at_risk"

    world.skip(11 * HOUR)
    world.passes()
    assert "URGENT" in world.emails("low runway")[-1].subject

    world.skip(HOUR)
    world.run(MINUTE)
    job = world.job("agent-1")
    assert (job["state"], job["health"], job["spent_usd"]) == ("lost", "down", "7.50")
    assert [finding["kind"] for finding in world.findings()] == ["lost"]
    assert "escrow ran dry" in world.emails("lost")[0].body
    assert any("agent-1 should be running" in text for text in world.slack_texts())


def test_with_only_an_inventory(world):
    dseq = world.akash.deploy(
        "28337339", deposit=500_000, price=1, denom="uakt", age_blocks=500_143
    )
    world.akash.withdraw(dseq)
    world.inventory("agents", [dseq])
    world.passes()
    assert "overdrawn, funds -143 uakt" in world.findings("lost")[0]["message"]

    world.inventory("agents", [])
    world.passes()
    assert not world.findings()


def test_an_unrecorded_lease_is_an_orphan_after_30_minutes(world):
    ours, infrastructure = (world.akash.deploy(deposit=PLENTY, age_blocks=9000) for _ in range(2))
    world.configure(agents={"protect": [infrastructure]})
    stray = world.akash.deploy(deposit=PLENTY, age_blocks=290)
    world.inventory("agents", [ours])
    world.passes()
    assert not world.findings()

    world.run(MINUTE)
    (orphan,) = world.findings()
    assert (orphan["kind"], orphan["rental"]) == ("orphan", stray)
    assert "$0.60 an hour, $0.30 so far" in orphan["message"]
    assert world.akash.is_open(stray)


def test_where_nobody_has_said_what_belongs_there_are_no_orphans(world):
    world.akash.deploy(deposit=PLENTY, age_blocks=9000)
    world.passes()
    assert not world.findings()


def test_an_old_deposit_is_locked_and_a_young_one_collects_bids(world):
    old = world.akash.deploy("28370359", deposit=500_000, denom="uakt", price=None, age_blocks=400)
    world.akash.deploy(price=None, age_blocks=30)
    world.passes()
    (locked,) = world.findings()
    assert (locked["kind"], locked["rental"]) == ("locked_deposit", old)
    assert "500000 uakt" in locked["message"]
    assert world.status()["accounts"][0]["rate_usd_per_hour"] == "0.00"
    assert rental(world, old)["billing"] is False


def test_many_simultaneous_closes_are_one_alert(world):
    dseqs = [world.akash.deploy(deposit=10_000_000, price=100) for _ in range(32)]
    for dseq in dseqs:
        world.service(f"agent-{dseq}", rentals=[dseq])
    world.passes()
    for index, dseq in enumerate(dseqs):
        reason = "decommission" if index % 2 else "unstable"
        world.akash.provider_close(dseq, f"lease_closed_reason_{reason}")
    world.run(2 * MINUTE)

    (email,) = world.emails()
    assert "lost on agents (32)" in email.subject
    assert (email.body.count("unstable"), email.body.count("decommission")) == (16, 16)
    assert "Together they lock $320.00" in email.body
    assert len(world.events("job.lost")) == len(world.findings("locked_deposit")) == 32


def test_a_stale_inventory_is_reported(world):
    world.inventory("agents", [])
    world.skip(MINUTE)
    later = world.akash.deploy(deposit=PLENTY)
    world.skip(2 * HOUR)
    world.passes()
    assert {finding["kind"] for finding in world.findings()} == {"stale_inventory", "orphan"}
    assert world.akash.is_open(later)


def test_a_wallet_that_cannot_refill_its_escrows_is_low(world):
    world.akash.set_wallet(1_200_000)
    world.akash.deploy(deposit=PLENTY)
    world.passes()
    (finding,) = world.findings()
    assert (finding["id"], finding["urgent"]) == ("low_runway:agents:wallet", False)
    assert world.status()["accounts"][0]["runway_seconds"] == 2 * HOUR


def test_a_denom_with_no_price_has_runway_and_no_dollars(world):
    dseq = world.akash.deploy(deposit=PLENTY, denom="uakt")
    world.passes()
    shown = rental(world, dseq)
    assert (shown["rate_usd_per_hour"], shown["remaining_usd"]) == (None, None)
    assert shown["remaining"] == {"amount": str(PLENTY), "denom": "uakt"}
    assert shown["runway_seconds"] == 3_000_000
    assert [finding["kind"] for finding in world.findings()] == ["unpriced"]
    assert world.status()["accounts"][0]["rate_usd_per_hour"] is None


def test_a_reclaimed_lease_still_bills_and_people_get_its_deadline(world):
    dseq = world.akash.deploy(deposit=PLENTY)
    world.akash.reclaim(dseq, 3 * HOUR)
    world.passes()
    assert rental(world, dseq)["billing"] is True
    assert "3 hours left" in world.findings("reclaiming")[0]["message"]


@pytest.mark.parametrize(
    "fault",
    [
        Fault("deployments/list", Response(501, {"code": 12, "message": "Not Implemented"})),
        Fault("leases/list", Response(502, b"<html>Bad gateway</html>")),
        Fault("leases/list", Response(200, {})),
        Fault("deployments/list", Response(200, {"deployments": [], "pagination": {}})),
        Fault("", drop=True),
    ],
)
def test_a_failed_read_concludes_nothing(world, fault):
    dseq = world.akash.deploy(deposit=600_000)
    world.service(rentals=[dseq])
    world.passes()
    world.akash.faults.append(fault)
    world.run(MINUTE)

    agents, render = world.status()["accounts"]
    assert (agents["readable"], agents["rate_usd_per_hour"]) == (False, None)
    assert render["readable"]
    assert rental(world, dseq)["billing"] is None
    assert (world.job("agent-1")["state"], world.job("agent-1")["health"]) == ("running", "unknown")
    assert {finding["kind"] for finding in world.findings()} == {"low_runway", "unreadable"}


def test_a_blip_wakes_nobody_and_an_outage_does_once(world):
    world.akash.lag_blocks = 100
    world.run(2 * MINUTE + 10)
    assert "stale" in world.findings("unreadable")[0]["message"]
    assert not world.emails()
    world.run(4 * MINUTE)
    assert [email.subject for email in world.emails()] == [
        "[leaseguard] URGENT: unreadable on agents"
    ]


def test_a_node_behind_the_last_read_never_revives_a_closed_lease(world):
    dseq = world.akash.deploy(deposit=PLENTY, age_blocks=100)
    world.service(rentals=[dseq])
    world.passes()
    world.skip(30)
    world.akash.owner_close(dseq)
    world.passes()
    world.akash.lag_blocks = 3
    world.passes()
    assert world.job("agent-1")["state"] == "lost"
    assert not world.status()["accounts"][0]["readable"]


@pytest.mark.parametrize("transferred", [0, 1000])
def test_a_node_that_leaves_out_a_lease_proves_no_loss(world, transferred):
    dseq = world.akash.deploy(deposit=50_000_000, transferred=transferred)
    world.service(rentals=[dseq])
    world.passes()
    none = {"leases": [], "pagination": {"next_key": None, "total": "0"}}
    world.akash.faults.append(Fault("leases/list", Response(200, none)))
    world.run(MINUTE + 5)
    job = world.job("agent-1")
    assert (job["state"], job["health"]) == ("running", "unknown")
    world.akash.faults.clear()
    world.run(MINUTE)
    assert world.job("agent-1")["health"] == "ok"


@pytest.mark.parametrize(("close", "alerts"), [("provider_close", 1), ("owner_close", 0)])
def test_people_hear_when_a_job_loses_one_of_its_rentals(world, close, alerts):
    dseqs = [world.akash.deploy(deposit=50_000_000) for _ in range(2)]
    world.service(rentals=dseqs)
    world.passes()
    getattr(world.akash, close)(dseqs[0])
    world.run(2 * MINUTE)
    assert (len(world.emails("rental lost")), world.job("agent-1")["state"]) == (alerts, "running")


def test_a_console_accounts_money_is_its_credit_there(world):
    world.use_console()
    world.akash.set_wallet(0)
    world.akash.deploy(deposit=50_000_000)
    world.console.granted_uact = 1_200_000
    world.passes()
    account = next(each for each in world.status()["accounts"] if each["name"] == "agents")
    assert (account["balance_usd"], account["runway_seconds"]) == ("1.20", 2 * HOUR)
    assert "Console credit" in world.findings("low_runway")[0]["message"]
    assert not any("x-api-key" in r.headers for r in world.console.requests if "balances" in r.path)

    world.console.faults.append(Fault("balances", Response(200, {"data": {}})))
    world.run(MINUTE)
    account = next(each for each in world.status()["accounts"] if each["name"] == "agents")
    assert (account["balance_usd"], account["readable"]) == (None, True)
