"""Runs every five minutes, from EventBridge Scheduler."""

from leaseguard.runtime.guard import Guard
from leaseguard.runtime.parallel import run_pass
from leaseguard.spend.watch import watch_spend


def handler(_event: object, _context: object) -> None:
    run_pass(Guard(), watch_spend)
