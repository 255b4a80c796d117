"""Worlds for the status page to show."""

from tests.harness.world import HOUR, MINUTE
from tests.stack.situations import Scene


def three_rentals(world):
    world.runpod.set_balance(412)
    world.akash.set_wallet(96_000_000)
    pod = world.runpod.create_pod(name="shot-0420", cost="2.69", age_seconds=HOUR)
    world.batch("shot-0420", "50", rentals=[pod], max_runtime="12h")
    world.service("support-agent", cap_usd="450", rentals=[world.akash.deploy(deposit=90_000_000)])
    world.runpod.create_pod(name="licence-server", cost="0.24")
    world.passes()


def stopped_at_its_cap(world, **terms):
    world.batch(cap="20", **terms)
    pod = world.pod(volume=10, name="shot-0420")
    world.run(26 * MINUTE)
    assert world.job()["state"] == "budget_exceeded"
    return pod


def saved_service(world, **terms):
    scene = Scene(world)
    scene.service(**terms)
    return scene


def busy_fortnight(world):
    world.runpod.set_balance(5000)
    licence = world.runpod.create_pod(name="licence-server", cost="0.24")
    for gpus in [2, 3, 1, 0, 0, 4, 7, 3, 2, 3, 0]:
        world.invoke("WatchSpend")
        pod = world.runpod.create_pod(cost=str(gpus * 0.75))
        world.skip(14 * HOUR)
        world.invoke("WatchSpend")
        world.runpod.terminate_pod(pod)
        world.skip(10 * HOUR)
    world.runpod.set_balance(1412)
    world.akash.set_wallet(96_000_000)
    world.call("PUT", "/tenants/northlight", {"monthly_cap_usd": "400"})
    for job, cap, cost in [("shot-0420", "50", "33.6"), ("shot-0515", "20", "22.4")]:
        world.batch(job, cap, tenant="northlight", max_runtime="12h", limit_wins=True)
        world.pod(job, cost, name=job, volume=20)
    world.service("support-agent", cap_usd="450", rentals=[world.akash.deploy(deposit=3_100_000)])
    world.passes()
    world.call("PUT", f"/accounts/render/rentals/{licence}/protection", {"note": "ours"})
    world.runpod.create_pod(name="test-dont-keep", cost="2.69", age_seconds=9 * HOUR)
    world.run(76 * MINUTE)


def crowd(world, pods):
    """Adds a farm, with ten orphans and 54 low escrows. Returns the costliest orphan."""
    world.runpod.set_balance(900_000)
    world.configure(agents={"signer": None})
    for number in range(60):
        world.batch(f"scene-{number:03}", "500", labels={"show": f"show-{number % 3}"})
    for number in range(pods - 64):
        world.pod(f"scene-{number % 60:03}", "0.44", name=f"frame-{number:05}")
    leases = [world.akash.deploy(deposit=600_000 + 5000 * n) for n in range(54, 0, -1)]
    world.inventory("agents", leases)
    for number in range(9):
        world.runpod.create_pod(name=f"test-{number}", cost=f"0.{number + 1}", age_seconds=HOUR)
    worst = world.runpod.create_pod(name="forgotten-8xh100", cost="32", age_seconds=HOUR)
    world.passes()
    world.run(2 * MINUTE)
    return worst
