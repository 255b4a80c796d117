"""One simulated account on each provider, and the config that watches them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from leaseguard_local.simulators import vast
from leaseguard_local.simulators.akash import OWNER, AkashSimulator
from leaseguard_local.simulators.chats import SlackHook
from leaseguard_local.simulators.runpod import READ_KEY, WRITE_KEY, RunPodSimulator
from leaseguard_local.simulators.vast import VastSimulator

ALL_ACCOUNTS = ("agents", "render", "spot")


@dataclass(frozen=True)
class Simulated:
    akash: AkashSimulator
    runpod: RunPodSimulator
    vast: VastSimulator
    slack: SlackHook

    def settings(self, accounts: Sequence[str] = ("agents", "render")) -> dict[str, Any]:
        """The config has only these accounts, since each makes every pass longer."""
        whole = self._settings()
        return whole | {"accounts": {name: whole["accounts"][name] for name in accounts}}

    def _settings(self) -> dict[str, Any]:
        return {
            "accounts": {
                "agents": {
                    "provider": "akash",
                    "owner": OWNER,
                    "endpoints": [self.akash.url],
                    "signer": "kms",
                },
                "render": {
                    "provider": "runpod",
                    "endpoint": self.runpod.endpoint,
                    "key": "env:RUNPOD_READ_KEY",
                    "write_key": "env:RUNPOD_WRITE_KEY",
                },
                "spot": {
                    "provider": "vast",
                    "endpoint": self.vast.url,
                    "key": "env:VAST_READ_KEY",
                    "write_key": "env:VAST_WRITE_KEY",
                },
            },
            "alerts": {"slack": "env:SLACK_HOOK"},
        }

    def grant(self, address: str) -> None:
        """Gives the stack's key its grants and its gas, as the owner does once."""
        self.akash.grant_close(address)
        self.akash.grant_deposit(address, 100_000_000_000)
        self.akash.set_wallet(10_000_000, "uakt", owner=address)

    def addresses(self) -> dict[str, str]:
        """Returns the addresses at which an orchestrator under trial can reach the simulators."""
        return {
            "akash_endpoint": self.akash.url,
            "runpod_endpoint": self.runpod.endpoint,
            "runpod_key": WRITE_KEY,
            "vast_endpoint": self.vast.url,
            "vast_key": vast.WRITE_KEY,
        }

    def secrets(self) -> dict[str, str]:
        return {
            "RUNPOD_READ_KEY": READ_KEY,
            "RUNPOD_WRITE_KEY": WRITE_KEY,
            "VAST_READ_KEY": vast.READ_KEY,
            "VAST_WRITE_KEY": vast.WRITE_KEY,
            "SLACK_HOOK": f"{self.slack.url}/services/secret-path",
        }


@contextmanager
def simulated() -> Iterator[Simulated]:
    with (
        AkashSimulator() as akash,
        RunPodSimulator(balance=5000) as runpod,
        VastSimulator(credit=5000) as market,
        SlackHook() as slack,
    ):
        akash.set_wallet(1_000_000_000)
        yield Simulated(akash, runpod, market, slack)
