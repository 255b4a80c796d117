"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.actions.guard import Guard
from leaseguard.actions.passes import run_pass
from leaseguard.actions.try_keys import try_keys


def handler(_event: object, _context: object) -> None:
    run_pass(Guard(has_write_keys=True), try_keys)
