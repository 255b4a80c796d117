"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.passes.poll_escrow import poll_escrow
from leaseguard.runtime.guard import Guard
from leaseguard.runtime.passes import Event, run_pass


def handler(event: Event, _context: object) -> None:
    run_pass(Guard(), event, poll_escrow)
