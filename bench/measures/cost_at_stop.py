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
        ours, plain = compare(deployment, renders.OnRunPod, spread, minutes * MINUTE)
        yield Row(
            f"Cost at stop: {spread:,} jobs with $50 caps, due over {minutes} minutes",
            str(ours),
            f"60 s ticker: {plain}",
            "None over the cap; all at $49.50 or more",
            ours.holds and min(ours.costs) * 100 >= renders.CAP_USD * 99,
        )
        cases = (
            ("", renders.OnRunPod, burst, 0),
            (" on Vast.ai", renders.OnVast, spread * 3 // 10, minutes),
            (" on Vast.ai", renders.OnVast, burst // 2, 0),
        )
        for where, market, jobs, over in cases:
            ours, plain = compare(deployment, market, jobs, over * MINUTE)
            when = f"over {over} minutes" if over else "in the same second"
            yield Row(
                f"Cost at stop{where}: {jobs} jobs due {when}",
                str(ours),
                f"60 s ticker: {plain}",
                "None over the cap",
                ours.holds,
            )


def compare(deployment, kind, jobs, span):
    for keeper in (guard, ticker):
        chance = random.Random(1)
        with new_cloud(deployment, chance) as cloud:
            market = kind(cloud.world)
            caps_at = [time.time() + NOTICE + chance.uniform(0, span) for _ in range(jobs)]
            pods = market.launch(caps_at)
            keeper(cloud, market, pods)
            yield renders.Outcome.of(market.simulator, pods)


def guard(cloud, market, pods):
    for number in range(len(pods)):
        cloud.world.call("PUT", f"/jobs/render-{number}", renders.JOB | {"account": market.account})
    with cloud:
        cloud.schedule_passes()
        run_until_ended(cloud.world, market, pods)


def ticker(cloud, market, pods):
    cloud.world.disabled.update(cloud.world.deployment.stack.scheduled)
    with cloud:
        plain = market.ticker(market.simulator, pods, lambda size: Pool(cloud.turns, size))
        cloud.every(MINUTE, plain.tick)
        run_until_ended(cloud.world, market, pods)


def run_until_ended(world, market, pods):
    until = max(pods.values()) + PATIENCE
    while time.time() < until and any(map(market.simulator.is_billing, pods)):
        world.run(MINUTE)
