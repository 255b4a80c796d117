"""The cost of jobs that are retried up to their caps, and the accuracy of its estimate."""

import random
import time
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from bench import isolation
from bench.harness import renders, retrying
from bench.harness.cloud import new_cloud
from bench.report import Row, percentile
from tests.harness.deployment import deployed
from tests.harness.world import HOUR, MINUTE

FLOOR_USD = renders.CAP_USD * Decimal("0.97")
PATIENCE = 2 * HOUR
HALVES = {True: "with the audit log", False: "without the audit log"}


@dataclass(frozen=True)
class Result:
    cost: Decimal
    estimate: float
    outcome: str | None

    @property
    def error(self):
        return abs(self.estimate / float(self.cost) - 1)


def measure(quick):
    waves, width = (1, 5) if quick else (10, 50)
    work = [partial(half, has_audit_log, waves, width) for has_audit_log in HALVES]
    halves = isolation.side_by_side(work, quick)
    for name, (ours, plain) in zip(HALVES.values(), halves, strict=True):
        yield Row(
            f"Cost at stop with retries: {len(ours):,} jobs, {width} at a time, {name}",
            describe(ours),
            f"60 s ticker: {describe(plain)}",
            f"None over the cap; none ended or refused below ${FLOOR_USD}",
            all(each.outcome and FLOOR_USD <= each.cost <= renders.CAP_USD for each in ours),
        )
    for name, (ours, plain) in zip(HALVES.values(), halves, strict=True):
        yield Row(
            f"Error of `spent_usd` before the bill, 95th percentile: those jobs, {name}",
            describe_error(ours),
            f"60 s ticker: {describe_error(plain)}",
            "2%",
            percentile([each.error for each in ours], 95) <= 0.02,
        )


def half(has_audit_log, waves, width):
    """Returns the guard's results and the ticker's. The two halves share no job."""
    numbers = range(waves) if has_audit_log else range(waves, 2 * waves)
    with deployed() as deployment:
        return [
            [each for n in numbers for each in wave(deployment, by, has_audit_log, n, width)]
            for by in (retrying.ByTheBook, retrying.ByTheTicker)
        ]


def wave(deployment, kept_by, has_audit_log, number, width):
    with new_cloud(deployment, random.Random(f"wave {number}"), shortcuts=True) as cloud:
        world, keeper = cloud.world, kept_by(cloud)
        cloud.keep_only("render")
        world.disabled.add("Notify")
        world.runpod.set_balance(10_000_000)
        world.runpod.has_audit_log = has_audit_log
        world.runpod.history_lag_seconds = 2 * PATIENCE  # No bill may correct the estimate.
        jobs = [retrying.Job(world.runpod, number * width + n) for n in range(width)]
        with cloud:
            keeper.start()
            for job in jobs:
                world.timeline.after(0, partial(job.run, keeper))
            until = time.time() + PATIENCE
            while time.time() < until and not all(job.outcome for job in jobs):
                world.run(MINUTE)
            return [Result(job.cost, keeper.spent(job), job.outcome) for job in jobs]


def describe(results):
    outcome = renders.Outcome([each.cost for each in results], sum(not r.outcome for r in results))
    early = [each.outcome for each in results if each.cost < FLOOR_USD]
    return f"{outcome}; {early.count('ended')} ended and {early.count('refused')} refused early"


def describe_error(results):
    errors = [each.error for each in results]
    return f"{percentile(errors, 95):.2%} (worst {max(errors):.2%})"
