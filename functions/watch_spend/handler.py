"""Runs every five minutes, from EventBridge Scheduler."""

from leaseguard.actions.guard import Guard
from leaseguard.actions.passes import run_pass
from leaseguard.actions.watch_spend import watch_spend


def handler(_event: object, _context: object) -> None:
    run_pass(Guard(), watch_spend)
