"""A job whose pods keep failing, and the orchestrator that retries it."""

import random
import time

from bench.harness import renders
from bench.harness.cloud import PROVIDER_SECONDS
from bench.harness.turns import Pool
from tests.harness.world import MINUTE

LIFE_SECONDS = (20, 10 * MINUTE)
NOTICE_SECONDS = (1, 5)
STARTS_WITHIN = 5 * MINUTE


class Job:
    """A job with its own random generator, so the guard and the baseline see the same pods."""

    def __init__(self, runpod, number):
        self.id, self.pods, self.outcome = f"render-{number}", [], None
        self._runpod, self._chance = runpod, random.Random(number)

    @property
    def cost(self):
        return sum(map(self._runpod.running_cost_of, self.pods))

    def run(self, keeper):
        self._wait(0, STARTS_WITHIN)
        keeper.register(self)
        while (env := keeper.ask(self)) is not None:
            self._wait(*PROVIDER_SECONDS)
            self.pods.append(pod := self._runpod.create_pod(cost=renders.USD_AN_HOUR, env=env))
            fails_at = time.time() + self._chance.uniform(*LIFE_SECONDS)
            self._wait(*PROVIDER_SECONDS)
            keeper.name(self, pod)
            time.sleep(max(fails_at - time.time(), 0))
            if not self._runpod.is_billing(pod):
                self.outcome = "ended"
                return
            self._runpod.terminate_pod(pod)
            self._wait(*NOTICE_SECONDS)
        self.outcome = "refused"

    def _wait(self, least, most):
        time.sleep(self._chance.uniform(least, most))


class ByTheBook:
    """Asks the guard before each launch, and names each pod."""

    def __init__(self, cloud):
        self._cloud, self._world = cloud, cloud.world

    def start(self):
        self._cloud.schedule_passes(only=("ReconcileLeases", "TickBudgets", "PollEscrow"))

    def register(self, job):
        self._world.call("PUT", f"/jobs/{job.id}", renders.JOB)

    def ask(self, job):
        answer = self._world.api.post(f"/v1/jobs/{job.id}/attempts")
        return None if answer.status_code == 409 else answer.raise_for_status().json()["pod_env"]

    def name(self, job, pod):
        self._world.call("PATCH", f"/jobs/{job.id}", {"rentals": [pod]})

    def spent(self, job):
        return float(self._world.job(job.id)["spent_usd"])


class ByTheTicker:
    """The baseline. It enforces by the true meters, and estimates a minute of rent per sighting."""

    def __init__(self, cloud):
        self._cloud, self._sights = cloud, {}
        self._ticker = renders.Ticker(cloud.world.runpod, {}, lambda n: Pool(cloud.turns, n))

    def start(self):
        self._cloud.schedule_passes(only=())
        self._cloud.every(MINUTE, self._tick)

    def register(self, job):
        self._sights[job] = 0

    def ask(self, job):
        if job.pods:
            self._ticker.forget(job.pods[-1])
        return {} if job.cost < renders.CAP_USD else None

    def name(self, job, pod):
        left = float(1 - job.cost / renders.CAP_USD) * renders.LIFE_SECONDS
        self._ticker.watch(pod, time.time() + left)

    def spent(self, job):
        return self._sights[job] * renders.USD_AN_HOUR / 60

    def _tick(self):
        for job in self._sights:
            self._sights[job] += any(map(self._cloud.world.runpod.is_billing, job.pods[-1:]))
        self._ticker.tick()
