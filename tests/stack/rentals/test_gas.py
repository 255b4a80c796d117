"""Closes on Akash succeed even if gas is expensive or low, or if one of them fails."""

import pytest

from tests.harness.world import MINUTE


def finish_all(world, count):
    dseqs = [world.akash.deploy(deposit=5_000_000) for _ in range(count)]
    world.service(rentals=dseqs)
    world.passes()
    world.call("POST", "/jobs/agent-1/finish", {"discard": True})
    return dseqs


def still_open(world, dseqs):
    return [dseq for dseq in dseqs if world.akash.is_open(dseq)]


@pytest.mark.parametrize(("growth", "failures"), [(1.9, 0), (4, 2)])
def test_a_close_that_takes_more_gas_than_its_simulation_lands(world, growth, failures):
    world.akash.set_gas_growth(growth)
    dseqs = finish_all(world, 1)
    world.run(2 * MINUTE)
    assert still_open(world, dseqs) == []
    assert [each.code for each in world.akash.transactions] == [*[11] * failures, 0]


@pytest.mark.parametrize("places", [[0], [11], [3, 4]])
def test_a_close_that_panics_holds_up_no_other(world, places):
    dseqs = finish_all(world, 12)
    for place in places:
        world.akash.panic_on_close(dseqs[place])
    world.run(3 * MINUTE)
    assert still_open(world, dseqs) == [dseqs[place] for place in places]
    assert "negative decimal" in world.findings("close_failing")[0]["message"]


def test_as_many_are_closed_as_the_gas_pays_for_and_the_warning_comes_first(world):
    world.akash.set_wallet(210_000, "uakt", owner=world.address)
    dseqs = finish_all(world, 40)
    assert "To send it 2 AKT" in world.findings("low_gas")[0]["action"]
    world.run(MINUTE)
    assert len(still_open(world, dseqs)) <= 16


def test_a_periodic_fee_grant_is_not_taken_for_an_unlimited_one(world):
    world.akash.set_wallet(10**8, "uakt")
    world.akash.grant_fees(world.address, 1000, is_periodic=True)
    dseqs = finish_all(world, 1)
    world.run(MINUTE)
    assert still_open(world, dseqs) == []
