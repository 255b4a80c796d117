"""Promise 1: only a rule that the owner switched on closes a leak, and only when it is sure."""

import pytest

from tests.harness.world import DAY, HOUR, MINUTE

PLENTY = 500_000_000


def leases(world, count):
    return [world.akash.deploy(deposit=PLENTY, price=100, age_blocks=9000) for _ in range(count)]


def one_orphan(world):
    world.configure(agents={"orphans": "close"})
    *ours, orphan = leases(world, 4)
    world.inventory("agents", ours)
    return ours, orphan


def sit_out_the_notice(world):
    world.run(2 * MINUTE + 10)
    world.skip(9 * MINUTE)
    world.run(MINUTE + 30)


def open_count(world):
    return sum(map(world.akash.is_open, world.akash.dseqs()))


def test_notice_then_recheck_then_close_with_the_evidence(world):
    ours, orphan = one_orphan(world)
    world.run(2 * MINUTE)
    assert "will close it 10 minutes after this notice" in world.emails("orphan")[0].body
    world.skip(7 * MINUTE)
    world.run(MINUTE)
    assert world.akash.is_open(orphan)
    world.run(3 * MINUTE)

    assert [dseq for dseq in world.akash.dseqs() if world.akash.is_open(dseq)] == ours
    evidence = world.events("rental.closing")[0]["evidence"]
    assert evidence["people_told_at"] < world.events("rental.closing")[0]["at"]
    assert (evidence["seen"]["id"], bool(evidence["inventory_as_of"])) == (orphan, True)
    assert "was refunded" in world.emails("rental closed")[0].body


def test_a_locked_deposit_is_refunded_and_a_young_one_left(world):
    world.configure(agents={"locked_deposits": "close"})
    old = world.akash.deploy("28370359", deposit=500_000, denom="uakt", price=None, age_blocks=400)
    young = world.akash.deploy(price=None, age_blocks=30)
    sit_out_the_notice(world)
    assert (world.akash.is_open(old), world.akash.is_open(young)) == (False, True)
    assert world.akash.wallet("uakt") == 500_000
    assert "500000 uakt was refunded" in world.emails("rental closed")[0].body


def test_by_default_nothing_is_closed(world):
    world.inventory("agents", leases(world, 4)[1:])
    world.akash.deploy(price=None, age_blocks=400)
    sit_out_the_notice(world)
    assert open_count(world) == 5


def test_nothing_closes_before_people_were_told(world):
    _, orphan = one_orphan(world)
    world.disabled.add("Notify")
    sit_out_the_notice(world)
    world.disabled.clear()
    world.run(3 * MINUTE)
    assert world.akash.is_open(orphan)
    sit_out_the_notice(world)
    assert not world.akash.is_open(orphan)


RESCUES = {
    "inventory": lambda world, ours, dseq: world.inventory("agents", [*ours, dseq]),
    "job": lambda world, _, dseq: world.service(rentals=[dseq]),
    "config": lambda world, _, dseq: world.configure(agents={"protect": [dseq]}),
    "rule off": lambda world, *_: world.configure(agents={"orphans": "report"}),
    "note": lambda world, _, dseq: world.call(
        "PUT", f"/accounts/agents/rentals/{dseq}/protection", {"note": "the gateway"}
    ),
}


@pytest.mark.parametrize("rescue", RESCUES)
def test_an_orphan_that_is_accounted_for_at_the_last_moment_is_not_closed(world, rescue):
    (ours, orphan), rescued = one_orphan(world), []

    def step_in(execution):
        if execution.state == "Claim" and not rescued:
            rescued.append(RESCUES[rescue](world, ours, orphan))

    world.workflows.before_state = step_in
    sit_out_the_notice(world)
    assert (len(rescued), world.akash.is_open(orphan)) == (1, True)


def test_a_lease_made_at_the_last_moment_saves_a_locked_deposit(world):
    world.configure(agents={"locked_deposits": "close"})
    dseq = world.akash.deploy(deposit=PLENTY, price=None, age_blocks=400)
    world.workflows.before_state = lambda run: (
        run.state == "Claim" and world.akash.add_lease(dseq, 10)
    )
    sit_out_the_notice(world)
    assert world.akash.is_billing(dseq)


def test_a_lease_newer_than_the_inventory_is_never_closed(world):
    world.configure(agents={"orphans": "close", "inventory_stale_after": "30d"})
    world.inventory("agents", leases(world, 3))
    world.skip(MINUTE)
    later = world.akash.deploy(deposit=PLENTY)
    world.skip(DAY)
    sit_out_the_notice(world)
    assert (world.akash.is_open(later), len(world.findings("orphan"))) == (True, 1)


@pytest.mark.parametrize(
    ("healthy", "listed"), [(30, 0), (30, 3), (3, 0), (3, 1), (1, 0), (100, 89)]
)
def test_a_wrong_inventory_sets_the_brake(world, healthy, listed):
    world.configure(agents={"orphans": "close"})
    world.akash.set_wallet(10**12)
    world.inventory("agents", leases(world, healthy)[:listed])
    sit_out_the_notice(world)
    assert open_count(world) == healthy
    assert len(world.emails("brake")) == len(world.emails("orphan")) == 1


def test_a_person_releases_the_brake_for_the_leaks_they_saw(world):
    world.configure(agents={"orphans": "close"})
    leases(world, 3)
    world.inventory("agents", [])
    world.run(2 * MINUTE)
    world.call("DELETE", "/accounts/agents/brake")
    sit_out_the_notice(world)
    assert open_count(world) == 0
    assert "token" in world.events("brake.released")[0]["evidence"]["by"]

    leases(world, 2)
    sit_out_the_notice(world)
    assert (open_count(world), len(world.findings("brake"))) == (2, 1)


def test_an_account_cannot_be_emptied_one_rental_at_a_time(world):
    world.configure(agents={"orphans": "close"})
    dseqs = leases(world, 3)
    for kept in (2, 1, 0):
        world.inventory("agents", dseqs[:kept])
        sit_out_the_notice(world)
    assert open_count(world) == 2


def test_the_brake_mutes_no_alert_and_suspends_no_cap(world):
    world.configure(agents={"locked_deposits": "close"})
    dseqs = leases(world, 32)
    world.inventory("agents", dseqs)
    world.passes()
    for dseq in dseqs:
        world.akash.provider_close(dseq)
    capped = world.akash.deploy(deposit=PLENTY, price=80_000, age_blocks=600)
    world.batch(account="agents", rentals=[capped])
    world.run(3 * MINUTE)
    assert len(world.emails("lost")) == len(world.emails("brake")) == 1
    assert (open_count(world), world.akash.is_open(capped)) == (32, False)


def test_a_runpod_orphan_keeps_its_disk_and_some_things_are_never_closed_by_rule(world):
    world.configure(render={"orphans": "close"})
    plain, with_disk = (world.runpod.create_pod(age_seconds=HOUR, volume=gb) for gb in (0, 50))
    locked = world.runpod.create_pod(age_seconds=HOUR, locked=True)
    volume = world.runpod.create_volume(10)
    world.passes()
    world.skip(HOUR)
    world.inventory("render", [world.runpod.create_pod() for _ in range(4)])
    sit_out_the_notice(world)
    sit_out_the_notice(world)
    assert [world.runpod.status(pod) for pod in (plain, with_disk, locked)] == [
        None,
        "EXITED",
        "RUNNING",
    ]
    assert {finding["rental"] for finding in world.findings()} == {with_disk, locked, volume}


def test_a_notice_that_is_taken_back_leaves_an_event(world):
    world.configure(agents={"locked_deposits": "close"})
    dseq = world.akash.deploy(price=None, age_blocks=400)
    world.passes()
    world.call("PUT", "/hold", {"on": True})
    world.passes()
    assert [event["rental"] for event in world.events("finding.eased")] == [dseq]
