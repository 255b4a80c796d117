"""What the guard finds on Vast.ai, and what it does of rentals that no job has."""

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import run
from tests.harness.world import DAY, HOUR, MINUTE


def rentals(world):
    return {each["id"]: each for each in world.status()["rentals"]}


def test_instances_disks_and_volumes_show_with_their_rates_and_a_quiet_minute_writes_none(
    world, vast
):
    used, spare = vast.create_volume(), vast.create_volume(hourly="0.05")
    running = [vast.create("0.5", disk=40, volume=used) for _ in range(60)]
    stopped = vast.create("0.5", disk=400, phase="stopped", age_seconds=DAY)
    world.run(12 * MINUTE)
    shown = rentals(world)
    rates = [shown[each]["rate_usd_per_hour"] for each in (running[-1], stopped, spare)]
    assert (len(shown), rates) == (63, ["0.51", "0.10", "0.05"])
    found = {(each["kind"], each["rental"]) for each in world.findings()}
    assert found == {("stopped_disk", stopped), ("unmounted_volume", spare)}

    world.deployment.calls.clear()
    world.run(MINUTE)
    assert not [
        call for call in world.deployment.calls if "rental#" in str(call) and "Put" in str(call)
    ]


def test_an_orphan_is_stopped_and_keeps_its_disk(world, vast):
    world.configure(spot={"orphans": "close"})
    orphan, own = (vast.create(age_seconds=HOUR) for _ in range(2))
    world.inventory("spot", [own])
    world.run(14 * MINUTE)
    assert (vast.phase(orphan), vast.phase(own)) == ("stopped", "running")
    assert not world.findings("close_failing")


def test_a_forgotten_instance_is_told_with_all_that_it_has_cost(world, vast):
    instance = vast.create("0.9", age_seconds=3 * DAY)
    world.run(3 * MINUTE)
    assert "has cost over $50" in world.emails("long running")[0].body
    assert 64 < float(rentals(world)[instance]["cost_usd"]) < 65


@pytest.mark.parametrize("key", ["VAST_READ_KEY", "both"])
@pytest.mark.parametrize("how", ["revoked", "foreign"])
def test_a_bad_key_proves_nothing_about_any_instance(world, vast, how, key):
    instance = vast.create()
    world.service("app", "spot", rentals=[instance])
    world.run(MINUTE)
    vast.add_key("foreign", foreign=True)
    world.secrets |= {
        name: how for name in world.secrets if "VAST" in name and key in (name, "both")
    }
    world.configure()
    world.run(8 * MINUTE)
    assert (world.job("app")["state"], world.findings("lost")) == ("running", [])
    assert world.emails("unreadable")


def test_a_refusal_that_comes_as_a_200_is_no_empty_account(world, vast):
    world.service("app", "spot", rentals=[vast.create()])
    world.run(MINUTE)
    for pattern, nothing in (("v1/instances", []), ("v0/instances", None)):
        vast.faults.append(Fault(pattern, Response(200, {"success": False, "instances": nothing})))
    world.run(6 * MINUTE)
    assert (world.job("app")["state"], bool(world.findings("unreadable"))) == ("running", True)


def test_a_container_that_exits_is_still_billed(world, vast):
    instance = vast.create()
    world.service("app", "spot", rentals=[instance])
    world.run(2 * MINUTE)
    vast.container_exits(instance, restart_after=5 * MINUTE)
    world.run(4 * MINUTE)
    assert (world.job("app")["state"], rentals(world)[instance]["rate_usd_per_hour"]) == (
        "running",
        "0.40",
    )


def test_an_image_that_never_loads_is_told(world, vast):
    vast.settings.load_seconds = DAY
    vast.create(phase="loading", disk=40)
    world.run(18 * MINUTE)
    assert world.emails("never started")


@pytest.mark.parametrize(("gpu", "is_stopped"), [(0, True), (0.4, False), (None, False)])
def test_a_policy_stops_only_what_is_idle_on_any_scale(world, vast, gpu, is_stopped):
    world.set_policies({"account": "spot", "match": "dev-*", "unused_after": "30m", "act": "stop"})
    instance = vast.create(label="dev-1")
    vast.set_use(instance, gpu)
    world.run(55 * MINUTE)
    assert vast.phase(instance) == ("stopped" if is_stopped else "running")


def test_a_policy_gives_each_run_its_cap(world, vast):
    world.set_policies({"account": "spot", "match": "*", "cap_usd": 3, "act": "stop"})
    instance = vast.create("6", age_seconds=DAY)
    for _ in range(2):
        before = vast.running_cost_of(instance)
        world.run(36 * MINUTE)
        assert (vast.phase(instance), vast.running_cost_of(instance) - before <= 3.1) == (
            "stopped",
            True,
        )
        vast.start(instance)


def test_the_end_of_a_contract_is_announced_and_then_a_loss(world, vast):
    instance = vast.create(days=2)
    world.run(2 * MINUTE)
    assert not world.findings()
    world.skip(DAY)
    world.run(2 * MINUTE)
    assert "stopped for good" in world.emails("reclaiming")[0].body
    world.skip(DAY)
    world.run(3 * MINUTE)
    assert (vast.phase(instance), "48 hours" in world.emails("lost")[0].body) == ("stopped", True)


def test_closing_asks_first_and_names_a_discount_that_it_forfeits(world, vast, gateway):
    instance, volume = vast.create(prepaid=500), vast.create_volume()
    world.run(MINUTE)
    assert "its prepaid discount" in " ".join(
        run(f"close spot/{instance} --discard", 4, typed="n\n").said.split()
    )
    run(f"close spot/{instance} --yes")
    assert vast.phase(instance) == "stopped"
    for rental in (instance, volume):
        run(f"close spot/{rental} --discard --yes")
    assert (vast.ids(), vast.volume_ids()) == ([], [])


def test_no_secret_of_an_instance_or_its_owner_is_kept(world, vast, capfd):
    world.service("app", "spot", rentals=[vast.create(env={"DB": "hunter2-hunter2"})])
    world.run(6 * MINUTE)
    kept = str(world.deployment.calls) + str(world.status()) + str(capfd.readouterr())
    assert not [s for s in ("hunter2", "jupyter-token", "owner@example", "own-key-of") if s in kept]
