"""Promise 5 on Akash: a known rental's escrow is kept funded, and money moves at most once."""

from datetime import UTC, datetime

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import DAY, HOUR, IN_MEMORY, MINUTE, Crash, new_world

TWO_DAYS = 28_800_000  # This assumes 1000 uact a block.
BROADCAST = "POST /cosmos/tx/v1beta1/txs"


def low_lease(world, job="agent-1", deposit=600_000, **rule):
    world.configure(agents={"top_up": rule or {"to": "48h"}})
    dseq = world.akash.deploy(deposit=deposit)
    world.service(job, rentals=[dseq])
    return dseq


def kinds(world):
    return {finding["kind"] for finding in world.findings()}


def test_the_first_pass_funds_a_low_escrow_up_to_its_target(world):
    dseq = low_lease(world)
    world.passes()
    assert world.akash.deposits(dseq) == [TWO_DAYS - 600_000]
    assert not world.emails()
    assert "$28.20" in world.events("deposit.confirmed")[0]["message"]

    world.skip(23 * HOUR)
    world.run(MINUTE)
    assert len(world.akash.deposits(dseq)) == 1
    world.skip(2 * HOUR)
    world.run(MINUTE)
    assert (len(world.akash.deposits(dseq)), world.job("agent-1")["health"]) == (2, "ok")


@pytest.mark.parametrize(("rule", "funded"), [({"to": "48h"}, 6), ({"daily_limit_usd": 100}, 3)])
def test_deposits_that_came_back_do_not_use_up_the_default_daily_limit(world, rule, funded):
    deposited = []
    for number in range(6):
        dseq = low_lease(world, f"agent-{number}", **rule)
        world.passes()
        deposited.append(sum(world.akash.deposits(dseq)))
        world.akash.owner_close(dseq)
        world.run(10)
    assert sum(uact > 28_000_000 for uact in deposited) == funded


def test_arrears_are_paid_on_top(world):
    world.akash.providers_settle = False
    dseq = low_lease(world)
    world.skip(3 * HOUR)
    world.passes()
    assert world.akash.deposits(dseq) == [TWO_DAYS + 1_200_000]


def test_an_account_that_is_overdrawn_at_the_last_moment_gets_nothing(world):
    world.akash.providers_settle = False
    dseq = low_lease(world)
    world.skip(3 * HOUR)

    def overdraw(*_):
        if world.akash.is_open(dseq):
            world.skip(6)
            world.akash.withdraw(dseq)

    world.deployment.before_call = lambda _, call, __: call == "BatchGetItem" and overdraw()
    world.invoke("PollEscrow")
    assert (world.akash.is_open(dseq), world.akash.transactions) == (False, [])


def test_only_what_a_job_the_inventory_or_protect_claims_is_funded(world):
    by_job = low_lease(world, daily_limit_usd=500)
    listed, in_config, noted, stray = (world.akash.deploy(deposit=600_000) for _ in range(4))
    world.inventory("agents", [listed])
    world.configure(agents={"protect": [in_config]})
    world.invoke("ReconcileLeases")
    world.call("PUT", f"/accounts/agents/rentals/{noted}/protection", {"note": "the gateway"})
    world.passes()
    funded = {dseq for dseq in world.akash.dseqs() if world.akash.deposits(dseq)}
    assert funded == {by_job, listed, in_config, noted}
    assert [finding["rental"] for finding in world.findings("low_runway")] == [stray]


@pytest.mark.parametrize(("limit", "spent"), [(100, 80_000_000), (50, 50_000_000)])
def test_short_money_is_shared_fairly(world, limit, spent):
    world.configure(agents={"top_up": {"reserve_usd": 20, "daily_limit_usd": limit}})
    world.akash.set_wallet(100_000_000)
    prices = {world.akash.deploy(deposit=500_000, price=p): p for p in [8333] + [83] * 10}
    orphan = world.akash.deploy(deposit=500_000)
    world.inventory("agents", prices)
    world.passes()
    world.run(3 * MINUTE)

    assert spent * 0.99 < 100_000_000 - world.akash.wallet() <= spent
    hours = [world.akash.remaining(dseq) / price / 600 for dseq, price in prices.items()]
    assert 9 < min(hours) > max(hours) - 1
    assert not world.akash.deposits(orphan)
    assert "What to do: Mint $180.00 or more" in world.emails("shortfall")[0].body


def test_the_daily_limit_starts_afresh_on_the_next_utc_day(world):
    dseq = low_lease(world, daily_limit_usd=12)
    world.passes()
    world.run(2 * MINUTE)
    assert world.akash.deposits(dseq) == [12_000_000]
    world.skip(15 * HOUR)
    world.run(MINUTE)
    assert world.akash.deposits(dseq) == [12_000_000] * 2


@pytest.mark.parametrize("limit", [{"cap": "3"}, {"cap": "100", "max_runtime": "5h"}])
def test_with_the_guard_dead_the_escrow_ends_the_job_at_its_limit(world, limit):
    world.configure(agents={"top_up": {"to": "48h"}})
    dseq = world.akash.deploy(deposit=500_000)
    world.batch(account="agents", rentals=[dseq], **{"max_runtime": "100h"} | limit)
    world.passes()
    world.run(2 * MINUTE)
    assert (len(world.akash.deposits(dseq)), world.findings()) == (1, [])

    world.skip(3 * DAY)
    assert not world.akash.is_open(dseq)
    assert 2_990_000 < world.akash.spent(dseq) <= 3_000_000
    world.run(MINUTE)
    assert world.job()["state"] == "budget_exceeded"


def test_a_jobs_escrows_together_never_hold_more_than_its_cap(world):
    world.configure(agents={"top_up": {"to": "48h"}})
    dseqs = [world.akash.deploy(deposit=deposit) for deposit in (500_000, 8_000_000)]
    world.batch(account="agents", cap="10", max_runtime="100h", rentals=dseqs)
    world.passes()
    world.run(3 * MINUTE)
    assert 0 < sum(world.akash.deposits(dseqs[0]) + world.akash.deposits(dseqs[1])) <= 1_500_000


def test_one_rentals_failure_costs_no_other_its_top_up(world):
    first, second = low_lease(world), low_lease(world, "agent-2")
    world.akash.faults.append(
        Fault("simulate", before=lambda: world.akash.owner_close(first), times=1)
    )
    world.passes()
    assert (len(world.akash.deposits(first)), len(world.akash.deposits(second))) == (0, 1)


def test_a_deposit_that_fails_in_its_block_leaves_the_finding_open(world):
    dseq = low_lease(world, daily_limit_usd=30)
    world.akash.fail_next_in_block("sdk", 11, "out of gas")
    world.passes()
    assert (world.akash.deposits(dseq), kinds(world)) == ([], {"low_runway"})
    assert "out of gas" in world.emails("deposit failed")[0].body
    world.run(MINUTE + 20)
    assert (len(world.akash.deposits(dseq)), kinds(world)) == (1, set())


def test_http_200_with_an_error_code_is_no_deposit(world):
    dseq = low_lease(world)
    world.akash.minimum_gas_price = 1
    world.passes()
    world.run(90)
    assert (world.akash.deposits(dseq), kinds(world)) == ([], {"low_runway"})
    assert "code 13" in world.events("deposit.failed")[0]["message"]


@pytest.mark.parametrize("indexed", [True, False])
def test_overlap_a_lost_answer_and_lagging_reads_make_one_deposit(world, indexed):
    world.akash.tx_index = indexed
    dseq = low_lease(world)
    world.skip(3 * MINUTE)
    world.akash.lag_blocks = 19
    world.akash.faults.append(Fault(BROADCAST, drop=True, after_effect=True, times=1))
    world.passes()
    world.invoke("PollEscrow")
    world.run(5 * MINUTE)
    assert len(world.akash.deposits(dseq)) == len(world.events("deposit.confirmed")) == 1


def test_a_transaction_that_never_lands_dies_before_another_is_signed(world):
    dseq = low_lease(world)
    world.akash.mempool_stalled = True
    world.passes()
    assert not world.events("deposit.failed")  # The deposit may still land.
    world.run(MINUTE)
    world.akash.mempool_stalled = False
    world.run(3 * MINUTE)
    assert len(world.akash.deposits(dseq)) == 1
    assert "timeout" in world.events("deposit.failed")[0]["message"]


def interrupt_each_step(deployment, interrupt):
    """Runs `interrupt` at each AWS call between deciding on a deposit and recording it."""
    outcomes = []
    while True:
        with new_world(deployment) as world:
            del world.settings["accounts"]["render"]
            world.disabled = set(deployment.stack.scheduled)
            dseq, steps = low_lease(world), []

            def count(_function, operation, _, world=world, steps=steps):
                if steps or operation == "BatchGetItem":
                    steps.append(operation)
                    if len(steps) == len(outcomes) + 1:
                        interrupt(world)

            world.tolerate_failures, deployment.before_call = True, count
            world.invoke("PollEscrow")
            for pause in (1, MINUTE, MINUTE):
                world.skip(pause)
                world.invoke("PollEscrow")
            outcomes.append(
                (len(world.akash.deposits(dseq)), len(world.events("deposit.confirmed")))
            )
            if steps[: len(outcomes) - 1].count("TransactWriteItems") == 2:
                return outcomes


def crash(_world):
    raise Crash


@pytest.mark.parametrize("interrupt", [crash, lambda world: world.invoke("PollEscrow")])
@pytest.mark.slow
def test_a_crash_or_a_second_pass_at_any_point_gives_exactly_one_deposit(deployment, interrupt):
    outcomes = interrupt_each_step(deployment, interrupt)
    assert len(outcomes) > 5
    assert set(outcomes) == {(1, 1)}


def test_the_owner_can_pay_the_gas(world):
    world.akash.set_wallet(0, "uakt", owner=world.address)
    world.akash.set_wallet(5_000_000, "uakt")
    world.akash.grant_fees(world.address)
    dseq = low_lease(world)
    world.passes()
    assert (len(world.akash.deposits(dseq)), kinds(world)) == (1, set())
    assert world.akash.wallet("uakt") < 5_000_000


@pytest.mark.parametrize(
    ("trouble", "finding", "words"),
    [
        (lambda w: w.akash.revoke(w.address, "close"), "cannot_close:agents:grant", "missing"),
        (
            lambda w: w.akash.grant_close(w.address, expires_in=3 * DAY),
            "grant:agents:close",
            "3 days left",
        ),
        (
            lambda w: w.akash.grant_deposit(w.address, 2_000_000),
            "grant:agents:deposit",
            "$2.00 is left",
        ),
        (
            lambda w: w.akash.set_wallet(90_000, "uakt", owner=w.address),
            "low_gas:agents:gas",
            "90000 uakt",
        ),
        (
            lambda w: w.akash.set_wallet(900, "uakt", owner=w.address),
            "cannot_close:agents:gas",
            "900 uakt",
        ),
    ],
)
def test_what_would_keep_the_key_from_acting_is_a_finding(world, trouble, finding, words):
    low_lease(world, deposit=100_000_000)
    trouble(world)
    world.passes()
    (found,) = world.findings()
    assert (found["id"], words in found["message"]) == (finding, True)


def test_a_node_that_asks_for_absurd_gas_gets_no_signature(world):
    low_lease(world)
    greedy = Response(200, {"gas_info": {"gas_used": "300000000"}})
    world.akash.faults.append(Fault("simulate", greedy))
    world.passes()
    assert ("PollEscrow", "Sign") not in {call[:2] for call in world.deployment.calls}
    assert "top_up_failing" in kinds(world)


def test_a_rental_that_a_capped_job_expects_is_not_funded_past_that_cap_before_it_is_bound(world):
    world.configure(agents={"top_up": {"to": "48h"}})
    world.batch(account="agents", cap="3", max_runtime="99h", expect={"manifest_hash": "ab" * 32})
    dseq = world.akash.deploy(deposit=500_000, manifest_hash=b"\xab" * 32)
    world.inventory("agents", [dseq])
    world.run(3 * MINUTE)
    assert 2_490_000 < sum(world.akash.deposits(dseq)) <= 2_500_000


@pytest.mark.skipif(not IN_MEMORY, reason="MiniStack's index cannot lag")
def test_a_lagging_index_lets_no_top_up_pass_a_hard_cap(world):
    dseq = world.akash.deploy(deposit=600_000)
    world.inventory("agents", [dseq])
    world.passes()
    world.deployment.table.freeze_index()
    world.batch(cap="1", account="agents", rentals=[dseq])
    world.configure(agents={"top_up": {"to": "48h"}})
    world.passes()
    assert sum(world.akash.deposits(dseq)) <= 400_000


def forty_leases(world, **rule):
    world.configure(agents={"top_up": rule or {"to": "48h"}})
    world.akash.set_wallet(1000 * 10**6)
    world.akash.grant_deposit(world.address, 2000 * 10**6)
    dseqs = [world.akash.deploy(deposit=5_000_000, price=300) for _ in range(40)]  # $0.18 an hour
    world.inventory("agents", dseqs)
    return dseqs


def live_through(world, dseqs, hours):
    """Returns the first time at which an escrow has run dry, if any does."""
    for _ in range(0, hours, 3):
        world.invoke("PollEscrow")
        world.skip(3 * HOUR)
        if any(world.akash.remaining(dseq) <= 0 for dseq in dseqs):
            return datetime.now(UTC)
    return None


@pytest.mark.slow
def test_the_default_daily_limit_follows_the_rent(world):
    assert live_through(world, forty_leases(world), hours=96) is None


@pytest.mark.slow
def test_a_daily_limit_under_the_rent_is_urgent_at_once_and_gives_the_day(world):
    dseqs = forty_leases(world, daily_limit_usd=100)
    world.passes()
    (finding,) = (each for each in world.findings() if each["id"].endswith("daily_limit"))
    assert finding["urgent"]
    assert f"until {live_through(world, dseqs, hours=168):%Y-%m-%d}" in finding["message"]
