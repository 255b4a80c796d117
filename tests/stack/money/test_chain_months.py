"""A halt of the chain moves no rent from one month into another."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import HOUR, MINUTE, new_world


def reported(world, month):
    (line,) = world.call("GET", "/report", month=month)["lines"]
    return Decimal(line["spent_usd"])


@pytest.mark.parametrize("halts_after", [3 * HOUR, 7 * HOUR], ids=["over midnight", "after it"])
def test_each_month_keeps_the_rent_of_its_own_blocks(deployment, halts_after):
    with new_world(deployment, start=datetime(2027, 1, 31, 20, tzinfo=UTC)) as world:
        dseq = world.akash.deploy(deposit=20_000_000)
        world.service(rentals=[dseq], cap_usd="5", limit_wins=True)
        world.passes()
        world.skip(min(halts_after, 4 * HOUR - 1))
        january = Decimal(world.akash.spent(dseq)) / 10**6
        world.skip(max(halts_after - 4 * HOUR, 0))
        world.passes()

        world.akash.halt_now(3 * HOUR)
        for _ in range(4):
            world.skip(HOUR)
            world.passes()
            assert abs(reported(world, "2027-01") - january) <= Decimal("0.002")

        world.run(5 * MINUTE)
        whole = Decimal(world.akash.spent(dseq)) / 10**6
        assert abs(reported(world, "2027-02") - (whole - january)) <= Decimal("0.002")
        assert world.akash.is_open(dseq)


def closed_in_arrears(world):
    world.akash.providers_settle = False
    dseq = world.akash.deploy(deposit=500_000, price=1000)
    world.service(rentals=[dseq])
    world.passes()
    world.skip(2 * HOUR)
    world.akash.owner_close(dseq)
    world.passes()
    return dseq


def test_rent_that_a_dry_escrow_never_paid_comes_off_the_month_that_had_counted_it(deployment):
    with new_world(deployment, start=datetime(2027, 1, 31, 23, tzinfo=UTC)) as world:
        closed_in_arrears(world)
        assert (reported(world, "2027-01"), reported(world, "2027-02")) == (Decimal("0.5"), 0)


def test_arrears_that_a_late_deposit_pays_go_to_the_months_of_their_blocks(deployment):
    with new_world(deployment, start=datetime(2027, 1, 31, 23, tzinfo=UTC)) as world:
        dseq = closed_in_arrears(world)
        world.akash.owner_deposit(dseq, 5_000_000)
        world.skip(2 * HOUR)
        world.run(2 * MINUTE)
        assert (reported(world, "2027-01"), reported(world, "2027-02")) == (Decimal("0.6"),) * 2


def test_a_first_read_after_a_halt_leaves_the_last_months_rent_there(deployment):
    with new_world(deployment, start=datetime(2027, 1, 31, 23, 50, tzinfo=UTC)) as world:
        dseq = world.akash.deploy(deposit=20_000_000)
        world.service(rentals=[dseq], cap_usd="5")
        world.skip(5 * MINUTE)
        january = Decimal(world.akash.spent(dseq)) / 10**6
        world.akash.halt_now(10 * MINUTE)
        world.skip(11 * MINUTE)
        world.passes()
        assert abs(reported(world, "2027-01") - january) <= Decimal("0.002")


def test_a_lease_that_no_list_has_shown_is_split_at_the_months_end(deployment):
    with new_world(deployment, start=datetime(2027, 1, 31, 23, 55, tzinfo=UTC)) as world:
        akash = world.akash
        world.service(cap_usd="50")
        akash.faults.append(Fault("", Response(503)))
        dseq = akash.deploy(price=30_000, deposit=20_000_000)
        world.call("PATCH", "/jobs/agent-1", {"rentals": [dseq]})
        world.skip(5 * MINUTE)
        january = Decimal(akash.spent(dseq)) / 10**6
        world.skip(5 * MINUTE)
        akash.provider_close(dseq)

        no_leases = Response(200, {"leases": [], "pagination": {"next_key": None}})
        for faults in ([Fault("leases/list", no_leases)], []):
            akash.faults[:] = faults
            world.passes()
            assert abs(reported(world, "2027-01") - january) <= Decimal("0.002")
            world.skip(MINUTE)
