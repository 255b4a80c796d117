"""The CPU, memory, writes and provider calls of a minute in which nothing happens."""

from dataclasses import dataclass

from bench.harness import fleet
from bench.harness.lambdas import Lambdas
from bench.report import Row
from tests.harness.deployment import deployed
from tests.harness.world import MINUTE, new_world

ROUNDS = 3
LINEAR = 1.25  # The CPU for each rental may grow by at most this factor.
SMALLEST_PAGE = 100  # A provider call that returns fewer rentals does not count as a page.


@dataclass(frozen=True)
class Figures:
    rentals: int
    cpu: dict
    plain_cpu: dict
    megabytes: float
    writes: int
    calls: int


def measure(quick):
    with deployed() as deployment:
        small, large = (watch(deployment, n) for n in ((40, 400) if quick else (1000, 10_000)))
    for each in (small, large):
        ours, plain = sum(each.cpu.values()), sum(each.plain_cpu.values())
        yield Row(
            f"CPU of a quiet minute, all passes: {each.rentals:,} rentals",
            f"{ours:.2f} s, {ours / plain:.2f} times ("
            + "; ".join(f"{name} {each.cpu[name]:.2f} s" for name in fleet.PASSES)
            + ")",
            f"Fetch and parse: {plain:.2f} s",
            "At most 2 times" if each is large else "",
            ours <= 2 * plain or each is small,
        )
    times = large.rentals / small.rentals
    growth = sum(large.cpu.values()) / sum(small.cpu.values())
    plain_growth = sum(large.plain_cpu.values()) / sum(small.plain_cpu.values())
    yield Row(
        f"Growth of that CPU for {times:.0f} times the rentals",
        f"{growth:.1f} times",
        f"{plain_growth:.1f} times",
        f"Linear: at most {times * LINEAR} times",
        growth <= times * LINEAR,
    )
    yield Row(
        f"Peak memory of a quiet pass: {large.rentals:,} rentals",
        f"{large.megabytes:.0f} MB",
        f"At {small.rentals:,}: {small.megabytes:.0f} MB",
        "Under 256 MB",
        large.megabytes < 256,
    )
    more_pages = 2 * (large.rentals - small.rentals) / SMALLEST_PAGE  # Akash has two lists.
    yield Row(
        f"Writes and provider calls in a quiet minute: {large.rentals:,} rentals",
        f"{large.writes} items written; {large.calls} calls",
        f"At {small.rentals:,}: {small.writes}; {small.calls}",
        "No write and no call for each rental",
        large.writes <= small.writes and large.calls - small.calls <= more_pages,
    )


def by_pass(uses, figure):
    """Each pass has an invocation for each account."""
    return {name: sum(figure(use) for use in uses if use.function == name) for name in fleet.PASSES}


def watch(deployment, rentals):
    with new_world(deployment, in_memory=True, shortcuts=False) as world:
        fleet.build(world, rentals)
        with Lambdas(world) as lambdas:
            minutes, plain = [], []
            for _ in range(ROUNDS):
                world.skip(MINUTE)
                uses = lambdas.during(lambda: list(map(world.invoke, fleet.PASSES)))
                minutes.append(uses)
                plain.append(by_pass(uses, lambdas.plain_cpu))
            megabytes = max(map(lambdas.peak_megabytes, fleet.PASSES))
    cpu = [by_pass(uses, lambda use: use.cpu) for uses in minutes]
    return Figures(
        rentals,
        *(
            {name: min(each[name] for each in side) for name in fleet.PASSES}
            for side in (cpu, plain)
        ),
        megabytes,
        writes=max(sum(use.table["items written"] for use in uses) for uses in minutes),
        calls=max(sum(len(use.http) for use in uses) for uses in minutes),
    )
