"""The delay from a provider's silent close to its alert, on the virtual clock."""

import math
import random
import time
from functools import partial

from bench import isolation
from bench.harness.cloud import PROVIDER_SECONDS, new_cloud
from bench.measures import bill
from bench.report import Row, percentile
from tests.harness.deployment import deployed
from tests.harness.world import HOUR, MINUTE

SETTLING = 5 * MINUTE
FAST_SECONDS = 15


def measure(quick):
    services, hours = (6, 0.5) if quick else (100, 5)
    work = [partial(row, services, hours) for row in (by_default, with_fast_looks)]
    return isolation.side_by_side(work, quick)


def by_default(services, hours):
    with deployed() as deployment:
        ours, hourly = simulate(deployment, services, hours, is_fast=False)
    return Row(
        title(services, hours),
        describe(ours),
        f"Hourly poll: {describe(hourly)}",
        "120 s",
        percentile(ours, 99) <= 120 and math.inf not in ours,
    )


def with_fast_looks(services, hours):
    with deployed() as deployment:
        ours, ticker = simulate(deployment, services, hours, is_fast=True)
        usd, workflow_usd = bill.added_by_looks(deployment, services, FAST_SECONDS)
    return Row(
        f'{title(services, hours)}, `look_every = "{FAST_SECONDS}s"`',
        f"{describe(ours)}; adds ${usd:.2f} a month, of which the workflow ${workflow_usd:.2f}",
        f"60 s ticker: {describe(ticker)}",
        "30 s",
        percentile(ours, 99) <= 30 and math.inf not in ours,
    )


def title(services, hours):
    return f"Silent close to alert, 99th percentile: {services} services in {hours} hours"


def simulate(deployment, services, hours, is_fast):
    """Returns the guard's delays, and those of a poll each hour (each minute if `is_fast`)."""
    chance, alerted, polled = random.Random(1), {}, {}
    with new_cloud(deployment, chance, shortcuts=is_fast) as cloud:
        world = cloud.world
        if is_fast:
            pace = {"look_every": f"{FAST_SECONDS}s"}
            world.configure(agents=pace, render=pace)
        start = time.time() + SETTLING
        jobs = {f"service-{n:04}": rent(world, n) for n in range(services)}
        closes_at = {job: start + chance.uniform(0, hours * HOUR) for job in jobs}

        def hear(operation, parameters):
            if operation == "Publish" and "lost" in parameters["Subject"]:
                for job in jobs:
                    if job in parameters["Message"]:
                        alerted.setdefault(job, time.time())

        def poll():
            for job, (provider, rental, _) in jobs.items():
                if not provider.is_billing(rental):
                    polled.setdefault(job, time.time())

        with cloud:
            cloud.on_call = hear
            cloud.schedule_passes()
            if is_fast:
                cloud.every(MINUTE, partial(after_a_call, chance, poll))
            else:
                for hour in range(1, math.ceil(hours) + 1):
                    world.timeline.at(start + hour * HOUR, poll)
            for job, (_, rental, close) in jobs.items():
                world.timeline.at(closes_at[job], lambda close=close, rental=rental: close(rental))
            world.run(SETTLING + math.ceil(hours) * HOUR + 10 * MINUTE)

    return (
        [told.get(job, math.inf) - at for job, at in closes_at.items()]
        for told in (alerted, polled)
    )


def after_a_call(chance, action):
    time.sleep(chance.uniform(*PROVIDER_SECONDS))
    action()


def rent(world, number):
    """Returns a new rental's provider, its id, and the way that the provider closes it."""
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
