"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.actions.guard import Guard
from leaseguard.actions.passes import run_pass
from leaseguard.actions.poll_escrow import poll_escrow


def handler(_event: object, _context: object) -> None:
    run_pass(Guard(), poll_escrow)
