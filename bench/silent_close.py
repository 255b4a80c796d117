"""From a provider's silent close to the alert that names it, on the virtual clock."""

import math
import random
import time

from bench.cloud import new_cloud
from bench.report import Row, percentile
from tests.harness.deployment import deployed
from tests.harness.world import HOUR, MINUTE

SETTLING = 5 * MINUTE


def measure(quick):
    services, hours = (6, 0.5) if quick else (100, 5)
    chance, alerted, polled = random.Random(1), {}, {}
    with deployed() as deployment, new_cloud(deployment, chance) as cloud:
        world = cloud.world
        start = time.time() + SETTLING
        jobs = {f"service-{n:04}": rent(world, n) for n in range(services)}
        closes_at = {job: start + chance.uniform(0, hours * HOUR) for job in jobs}

        def hear(operation, parameters):
            if operation == "Publish" and "lost" in parameters["Subject"]:
                for job in jobs:
                    if job in parameters["Message"]:
                        alerted.setdefault(job, time.time())

        def poll():
            world.timeline.after(HOUR, poll)
            for job, (provider, rental, _) in jobs.items():
                if not provider.is_billing(rental):
                    polled.setdefault(job, time.time())

        with cloud:
            cloud.on_call = hear
            cloud.schedule_passes()
            world.timeline.at(start + HOUR, poll)
            for job, (_, rental, close) in jobs.items():
                world.timeline.at(closes_at[job], lambda close=close, rental=rental: close(rental))
            world.run(SETTLING + math.ceil(hours) * HOUR + 10 * MINUTE)

    ours, hourly = (
        [told.get(job, math.inf) - at for job, at in closes_at.items()]
        for told in (alerted, polled)
    )
    yield Row(
        f"Silent close to alert, 99th percentile: {services} services in {hours} hours",
        describe(ours),
        f"Hourly poll: {describe(hourly)}",
        "120 s",
        percentile(ours, 99) <= 120 and math.inf not in ours,
    )


def rent(world, number):
    """Its provider, its id there, and the way that the provider closes it."""
    if number % 2:
        pod = world.runpod.create_pod(cost="0.44", age_seconds=HOUR)
        world.service(f"service-{number:04}", "render", rentals=[pod])
        return world.runpod, pod, world.runpod.terminate_pod
    dseq = world.akash.deploy(deposit=500_000_000, age_blocks=600)
    world.service(f"service-{number:04}", rentals=[dseq])
    return world.akash, dseq, world.akash.provider_close


def describe(delays):
    never = f"; {delays.count(math.inf)} never told" if math.inf in delays else ""
    return f"{percentile(delays, 99):,.0f} s (median {percentile(delays, 50):,.0f} s){never}"
