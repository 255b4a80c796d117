"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.passes.poll_escrow import poll_escrow
from leaseguard.runtime.guard import Guard
from leaseguard.runtime.parallel import run_pass


def handler(_event: object, _context: object) -> None:
    run_pass(Guard(), poll_escrow)
