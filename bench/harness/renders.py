"""Jobs with $50 caps at $0.80 a minute, and the simple ticker that is their baseline."""

import time
from dataclasses import dataclass

import httpx

from leaseguard_local.simulators import vast
from leaseguard_local.simulators.runpod import WRITE_KEY

CAP_USD, USD_AN_HOUR = 50, 48
LIFE_SECONDS = CAP_USD * 3600 / USD_AN_HOUR
JOB = {"account": "render", "kind": "batch", "cap_usd": str(CAP_USD)}
TICKER_THREADS = 16


def launch(runpod, caps_at, prefix="render"):
    """Creates a pod for each time, backdated so that it reaches its cap then."""
    runpod.set_balance(10_000_000)
    return {
        runpod.create_pod(
            cost=USD_AN_HOUR,
            env={"LEASEGUARD_JOB": f"{prefix}-{number}"},
            age_seconds=LIFE_SECONDS - (at - time.time()),
        ): at
        for number, at in enumerate(caps_at)
    }


class Ticker:
    """Ends each pod that has reached its cap. It knows every meter exactly, at no cost."""

    def __init__(self, runpod, pods, new_pool):
        self._left, self._new_pool = dict(pods), new_pool
        self._client = httpx.Client(
            base_url=runpod.endpoint,
            headers={"authorization": f"Bearer {WRITE_KEY}"},
            timeout=30,
            trust_env=False,
        )

    def watch(self, pod, cap_at):
        self._left[pod] = cap_at

    def forget(self, pod):
        self._left.pop(pod, None)

    def tick(self):
        due = [pod for pod, cap_at in self._left.items() if cap_at <= time.time()]
        with self._new_pool(TICKER_THREADS) as pool:
            list(pool.map(self._end, due))

    def _end(self, pod):
        if self._client.delete(f"/pods/{pod}").status_code != 429:
            self._left.pop(pod, None)


class VastTicker:
    """Stops all the instances that have reached their caps, in one call."""

    def __init__(self, simulator, instances, _new_pool):
        self._left, self._url = dict(instances), f"{simulator.url}/api/v0/instances/"

    def tick(self):
        due = [int(each) for each, cap_at in self._left.items() if cap_at <= time.time()]
        headers = {"authorization": f"Bearer {vast.WRITE_KEY}"}
        httpx.put(
            self._url, json={"state": "stopped", "ids": due}, headers=headers, trust_env=False
        )


class OnRunPod:
    account, ticker = "render", Ticker

    def __init__(self, world):
        self.simulator = world.runpod

    def launch(self, caps_at):
        return launch(self.simulator, caps_at)


class OnVast:
    account, ticker = "spot", VastTicker

    def __init__(self, world):
        self.simulator = world.vast
        world.use_vast()

    def launch(self, caps_at):
        """A stop bills on for as long as it takes to show, which is the worst that is reported."""
        settings = self.simulator.settings
        settings.stop_takes, settings.status_lag = 55, 5
        self.simulator.set_credit(10_000_000)
        return {
            self.simulator.create(
                USD_AN_HOUR,
                env={"LEASEGUARD_JOB": f"render-{number}"},
                age_seconds=LIFE_SECONDS - (at - time.time()),
            ): at
            for number, at in enumerate(caps_at)
        }


@dataclass(frozen=True)
class Outcome:
    """The result of a run, as the simulator's own meters measure it."""

    costs: list
    billing: int

    @classmethod
    def of(cls, provider, pods):
        return cls(list(map(provider.running_cost_of, pods)), sum(map(provider.is_billing, pods)))

    @property
    def over(self):
        return sum(cost > CAP_USD for cost in self.costs)

    @property
    def holds(self):
        return not (self.over or self.billing)

    def __str__(self):
        left = f"; {self.billing} still billing" if self.billing else ""
        return f"{self.over:,} over; ${min(self.costs):.2f} to ${max(self.costs):.2f}{left}"
