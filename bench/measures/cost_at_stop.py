"""What jobs have cost when they are stopped, on the virtual clock."""

import random
import time

from bench.harness import renders
from bench.harness.cloud import new_cloud
from bench.harness.turns import Pool
from bench.report import Row
from tests.harness.deployment import deployed
from tests.harness.world import MINUTE

NOTICE = 8 * MINUTE  # The first cap is reached this long after the start.
PATIENCE = 20 * MINUTE  # The run continues this long after the last cap.


def measure(quick):
    spread, minutes, burst = (30, 2, 10) if quick else (1000, 30, 200)
    with deployed() as deployment:
        ours, plain = (simulate(deployment, by, spread, minutes * MINUTE) for by in (guard, ticker))
        yield Row(
            f"Cost at stop: {spread:,} jobs with $50 caps, due over {minutes} minutes",
            str(ours),
            f"60 s ticker: {plain}",
            "None over the cap; all at $49.50 or more",
            ours.holds and min(ours.costs) * 100 >= renders.CAP_USD * 99,
        )
        ours, plain = (simulate(deployment, by, burst, 0) for by in (guard, ticker))
        yield Row(
            f"Cost at stop: {burst} jobs due in the same second",
            str(ours),
            f"60 s ticker: {plain}",
            "None over the cap",
            ours.holds,
        )


def simulate(deployment, keeper, jobs, span):
    chance = random.Random(1)
    with new_cloud(deployment, chance) as cloud:
        caps_at = [time.time() + NOTICE + chance.uniform(0, span) for _ in range(jobs)]
        pods = renders.launch(cloud.world.runpod, caps_at)
        keeper(cloud, pods)
        return renders.Outcome.of(cloud.world.runpod, pods)


def guard(cloud, pods):
    for number in range(len(pods)):
        cloud.world.call("PUT", f"/jobs/render-{number}", renders.JOB)
    with cloud:
        cloud.schedule_passes()
        run_until_ended(cloud.world, pods)


def ticker(cloud, pods):
    cloud.world.disabled.update(cloud.world.deployment.stack.scheduled)
    with cloud:
        plain = renders.Ticker(cloud.world.runpod, pods, lambda size: Pool(cloud.turns, size))
        cloud.every(MINUTE, plain.tick)
        run_until_ended(cloud.world, pods)


def run_until_ended(world, pods):
    until = max(pods.values()) + PATIENCE
    while time.time() < until and any(map(world.runpod.is_billing, pods)):
        world.run(MINUTE)
