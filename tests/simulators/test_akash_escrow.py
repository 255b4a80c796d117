from decimal import Decimal

import pytest

from leaseguard_local.simulators.akash import Rejected
from tests.simulators.test_akash_client import HEIGHT, START, running_chain


@pytest.fixture
def world():
    with running_chain() as running:
        yield running


def amount(coins):
    return Decimal(coins[0]["amount"])


def states(http, dseq):
    """Returns the states of the deployment, its escrow, and its first group, lease and payment."""
    info, lease = http.info(dseq), http.leases(dseq)[0]
    return (
        info["deployment"]["state"],
        info["escrow_account"]["state"]["state"],
        info["groups"][0]["state"],
        lease["lease"]["state"],
        lease["escrow_payment"]["state"]["state"],
    )


def test_funds_stay_stale_until_a_withdrawal(world):
    chain, http, _ = world
    dseq = chain.deploy(deposit=6_000_000, transferred=4_000_000, settled_blocks_ago=5400)
    assert amount(http.escrow(dseq)["funds"]) == 6_000_000
    assert (chain.remaining(dseq), chain.spent(dseq)) == (600_000, 9_400_000)
    chain.withdraw(dseq)
    escrow = http.escrow(dseq)
    assert (amount(escrow["funds"]), amount(escrow["transferred"])) == (600_000, 9_400_000)
    assert escrow["settled_at"] == str(HEIGHT)


def test_rent_rounds_down_for_each_payment(world):
    chain, http, clock = world
    dseq = chain.deploy(deposit=10**12, price="4.826603")
    chain.add_lease(dseq, "0.9")
    clock.shift(6)
    assert chain.remaining(dseq) == 10**12 - 4
    assert [each["lease"]["id"]["gseq"] for each in http.leases(dseq)] == [1, 2]
    assert http.leases(dseq)[0]["lease"]["price"]["amount"] == "4.826603000000000000"


def test_a_deposit_does_not_settle_and_old_deposits_are_spent_first(world):
    chain, http, _ = world
    dseq = chain.deploy(deposit=1000, age_blocks=3)
    chain.owner_deposit(dseq, 5000)
    assert http.escrow(dseq)["settled_at"] == str(HEIGHT - 3)
    chain.withdraw(dseq)
    assert [amount([each["balance"]]) for each in http.escrow(dseq)["deposits"]] == [3000]
    assert chain.deposits(dseq) == [5000]


def test_a_top_up_in_akt_buys_no_time(world):
    chain, http, _ = world
    dseq = chain.deploy()
    chain.owner_deposit(dseq, 7, "uakt")
    assert [coin["denom"] for coin in http.escrow(dseq)["funds"]] == ["uact", "uakt"]
    assert chain.remaining(dseq) == 5_000_000


@pytest.mark.parametrize(("age", "survives"), [(10, True), (11, False)])
def test_only_a_shortfall_overdraws(world, age, survives):
    chain, _, _ = world
    dseq = chain.deploy(deposit=10_000, age_blocks=age)
    chain.withdraw(dseq)
    assert chain.is_open(dseq) is survives


def test_the_provider_settles_ten_minutes_after_zero_however_far_the_clock_jumps(world):
    chain, http, clock = world
    dseq = chain.deploy(deposit=600_000)
    clock.shift(365 * 86_400)
    assert states(http, dseq) == (
        "closed",
        "overdrawn",
        "insufficient_funds",
        "insufficient_funds",
        "overdrawn",
    )
    assert amount(http.escrow(dseq)["funds"]) == -100_000
    assert amount([http.leases(dseq)[0]["escrow_payment"]["state"]["unsettled"]]) == 100_000
    assert (chain.closed_by(dseq), chain.closed_at(dseq)) == ("overdraft", START + 4200)
    assert chain.spent(dseq) == 600_000


def test_a_deposit_after_zero_rescues_the_lease_and_pays_the_arrears(world):
    chain, _, clock = world
    dseq = chain.deploy(deposit=600_000)
    clock.shift(3900)
    chain.owner_deposit(dseq, 600_000)
    clock.shift(600)
    assert chain.is_billing(dseq)
    assert chain.remaining(dseq) == 450_000


def test_an_empty_account_stays_open_while_its_provider_is_down(world):
    chain, http, clock = world
    chain.providers_settle = False
    dseq = chain.deploy(deposit=600_000)
    clock.shift(7200)
    chain.providers_settle = True
    assert states(http, dseq) == ("active", "open", "open", "active", "open")
    assert chain.remaining(dseq) == -600_000
    clock.shift(60)
    assert chain.closed_at(dseq) == START + 7206


def test_a_provider_s_close_leaves_the_deposit_locked(world):
    chain, http, clock = world
    dseq = chain.deploy(age_blocks=1000)
    chain.provider_close(dseq)
    clock.shift(86_400)
    assert states(http, dseq) == ("active", "open", "paused", "closed", "closed")
    assert (chain.remaining(dseq), chain.wallet(), chain.is_billing(dseq)) == (4_000_000, 0, False)
    chain.add_lease(dseq, 5)
    assert [each["lease"]["id"]["oseq"] for each in http.leases(dseq)] == [1, 2]


def test_one_group_s_lease_can_close_alone(world):
    chain, http, _ = world
    dseq = chain.deploy()
    chain.add_lease(dseq, 5)
    chain.provider_close(dseq, gseq=2)
    assert [each["lease"]["state"] for each in http.leases(dseq)] == ["active", "closed"]


def test_the_owner_s_close_refunds_rounded_down_and_only_once(world):
    chain, http, _ = world
    dseq = chain.deploy(deposit="5000.9", age_blocks=2)
    chain.owner_close(dseq)
    assert states(http, dseq) == ("closed",) * 5
    assert (chain.wallet(), chain.closed_by(dseq)) == (3000, "owner")
    with pytest.raises(Rejected, match="Deployment closed"):
        chain.owner_close(dseq)


def test_the_owner_s_close_past_zero_ends_overdrawn(world):
    chain, http, _ = world
    dseq = chain.deploy(deposit=1000, age_blocks=2)
    chain.owner_close(dseq)
    assert (http.escrow(dseq)["state"], chain.closed_by(dseq)) == ("overdrawn", "owner")


@pytest.mark.parametrize(
    ("blocks_ago", "payment", "spent"), [(0, "open", 10_000), (1, "closed", 1000)]
)
def test_a_lease_closed_in_the_block_of_its_settlement_bills_on(world, blocks_ago, payment, spent):
    chain, http, clock = world
    dseq = chain.deploy(settled_blocks_ago=blocks_ago)
    chain.owner_close_lease(dseq)
    clock.shift(60)
    assert states(http, dseq) == ("active", "open", "open", "closed", payment)
    assert chain.spent(dseq) == spent


def test_a_reclaiming_lease_bills_and_cannot_close_before_its_deadline(world):
    chain, http, clock = world
    dseq = chain.deploy()
    chain.reclaim(dseq, 3600)
    lease = http.leases(dseq)[0]["lease"]
    assert (lease["state"], lease["reclamation"]["deadline"]) == ("reclaiming", str(START + 3600))
    with pytest.raises(Rejected, match="window"):
        chain.provider_close(dseq)
    clock.shift(3600)
    chain.provider_close(dseq)
    assert chain.spent(dseq) == 600_000


def test_a_dseq_is_used_once(world):
    chain, _, _ = world
    chain.deploy(str(HEIGHT))
    with pytest.raises(Rejected, match="exists"):
        chain.deploy(str(HEIGHT))
    assert chain.deploy() == str(HEIGHT + 1)
