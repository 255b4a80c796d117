"""One simulated account on each provider, and the config that watches them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from leaseguard_local.simulators.akash import OWNER, AkashSimulator
from leaseguard_local.simulators.inbox import SlackHook
from leaseguard_local.simulators.runpod import READ_KEY, WRITE_KEY, RunPodSimulator


@dataclass(frozen=True)
class Simulated:
    akash: AkashSimulator
    runpod: RunPodSimulator
    slack: SlackHook

    def settings(self) -> dict[str, Any]:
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
        }

    def secrets(self) -> dict[str, str]:
        return {
            "RUNPOD_READ_KEY": READ_KEY,
            "RUNPOD_WRITE_KEY": WRITE_KEY,
            "SLACK_HOOK": f"{self.slack.url}/services/secret-path",
        }


@contextmanager
def simulated() -> Iterator[Simulated]:
    with AkashSimulator() as akash, RunPodSimulator(balance=5000) as runpod, SlackHook() as slack:
        akash.set_wallet(1_000_000_000)
        yield Simulated(akash, runpod, slack)
