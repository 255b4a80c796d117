"""An orchestrator that replaces each pod that is ended at its cap, on the virtual clock."""

import math
import random
import time
from dataclasses import dataclass, field
from functools import partial

import httpx

from bench import isolation
from bench.harness import renders
from bench.harness.cloud import new_cloud
from bench.harness.turns import Pool
from bench.report import Row, percentile
from tests.harness.deployment import deployed
from tests.harness.pods import Agent
from tests.harness.world import HOUR, MINUTE

NOTICE = 4 * MINUTE  # The cap is reached this long after the start, plus the phase.
REPLACES_WITHIN = 5
AGENT_STARTS_AFTER = 3  # Its image is taken to be on the machine already.
PATIENCE = 3 * MINUTE


@dataclass
class Loop:
    # It is keyed by pod, from the first relaunch on.
    launched_at: dict = field(default_factory=dict)
    lives: list = field(default_factory=list)
    usd_an_hour: float = 0
    paged_after: float = math.inf


class EndingAgent(Agent):
    """Like the real agent, it ends its pod with the pod's own key when its deadline has come."""

    def _obey(self, orders):
        super()._obey(orders)
        if (orders["deadline"] or {}).get("in_seconds") == 0:
            runpod = self.world.runpod
            headers = {"authorization": f"Bearer {runpod.pod_key(self.rental)}"}
            self.report(ending=True)
            with httpx.Client(transport=self.world.wires, headers=headers) as client:
                client.delete(f"{runpod.endpoint}/pods/{self.rental}")


def measure(quick):
    phases, minutes = (2, 4) if quick else (12, 10)
    keepers = ("guard", "guard and agent", "ticker")
    work = [partial(at_each_phase, keeper, phases, minutes) for keeper in keepers]
    *sides, plain = isolation.side_by_side(work, quick)
    for name, ours in zip(("no agent", "an agent in each pod"), sides, strict=True):
        yield Row(
            f"Relaunch loop at ${renders.USD_AN_HOUR} an hour: "
            f"{phases} loops of {minutes} minutes, {name}",
            describe(ours),
            f"60 s ticker: {describe(plain)}",
            "Each pod ended within 15 s; paged within 120 s",
            all(max(loop.lives) <= 15 and loop.paged_after <= 120 for loop in ours),
        )


def at_each_phase(keeper, phases, minutes):
    with deployed() as deployment:
        return [simulate(deployment, keeper, n / phases, minutes) for n in range(phases)]


def simulate(deployment, keeper, phase, minutes):
    """`phase` is the part of the schedule's minute at which the cap falls."""
    with new_cloud(deployment, random.Random(phase), shortcuts=True) as cloud:
        world, runpod, loop, pages = cloud.world, cloud.world.runpod, Loop(), []
        cloud.keep_only("render")
        env = world.call("PUT", "/jobs/render-0", renders.JOB)["pod_env"]
        cap_at = time.time() + NOTICE + phase * MINUTE
        ticker = renders.Ticker(
            runpod, renders.launch(runpod, [cap_at]), lambda size: Pool(cloud.turns, size)
        )

        def hear(operation, parameters):
            if operation == "Publish" and "URGENT: relaunching" in parameters["Subject"]:
                pages.append(time.time())

        def replace():
            if not runpod.pod_ids():
                pod = runpod.create_pod(cost=renders.USD_AN_HOUR, env=env)
                loop.launched_at[pod] = time.time()
                ticker.watch(pod, time.time())
                if keeper == "guard and agent":
                    world.timeline.after(AGENT_STARTS_AFTER, lambda: EndingAgent(world, env, pod))
            if time.time() < cap_at + minutes * MINUTE:
                world.timeline.after(REPLACES_WITHIN, replace)

        with cloud:
            cloud.on_call = hear
            if keeper == "ticker":
                cloud.schedule_passes(only=())
                cloud.every(MINUTE, ticker.tick)
            else:
                cloud.schedule_passes()
            world.timeline.after(cloud.chance.uniform(0, REPLACES_WITHIN), replace)
            world.run(cap_at + minutes * MINUTE + PATIENCE - time.time())

        ends = {pod: runpod.ended_at(pod) or time.time() for pod in loop.launched_at}
        first_at = min(loop.launched_at.values())
        loop.lives = [ends[pod] - at for pod, at in loop.launched_at.items()]
        usd = float(sum(map(runpod.running_cost_of, ends)))
        loop.usd_an_hour = usd * HOUR / (max(ends.values()) - first_at)
        loop.paged_after = min(pages, default=math.inf) - first_at
        return loop


def describe(loops):
    lives = [life for loop in loops for life in loop.lives]
    paged = max(loop.paged_after for loop in loops)
    return (
        f"{sum(life > 15 for life in lives):,} of {len(lives):,} pods over 15 s "
        f"(median {percentile(lives, 50):.0f} s, longest {max(lives):.0f} s); "
        f"{'not paged' if paged == math.inf else f'paged within {paged:.0f} s'}; "
        f"${sum(loop.usd_an_hour for loop in loops) / len(loops):.2f} an hour still burns"
    )
