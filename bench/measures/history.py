"""The scheduled functions' table reads, with and without a long history."""

from collections import Counter

from bench.harness import fleet
from bench.harness.lambdas import Lambdas
from bench.report import Row
from tests.harness.deployment import deployed
from tests.harness.world import MINUTE, new_world

OPEN_RENTALS = 100


def measure(quick):
    finished = 1000 if quick else 100_000
    with deployed() as deployment:
        ours, plain = (reads(deployment, count) for count in (finished, 0))
    yield Row(
        f"Table reads of every scheduled function once: {finished:,} finished jobs behind",
        describe(ours),
        f"With none: {describe(plain)}",
        "Equal",
        describe(ours) == describe(plain),
    )


def reads(deployment, finished):
    with new_world(deployment, in_memory=True, shortcuts=False) as world:
        fleet.build(world, OPEN_RENTALS)
        if finished:
            fleet.add_finished_jobs(world, finished)
        world.run(2 * MINUTE)
        with Lambdas(world) as lambdas:
            return sum((use.table for use in lambdas.during(world.passes)), Counter())


def describe(used):
    return f"{used['reads']} reads, {used['items read']} items, {used['read units']:g} units"
