"""Runs every five minutes, from EventBridge Scheduler."""

from leaseguard.runtime.guard import Guard
from leaseguard.runtime.passes import Event, run_pass
from leaseguard.spend.watch import watch_spend


def handler(event: Event, _context: object) -> None:
    run_pass(Guard(), event, watch_spend)
