"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.passes.try_keys import try_keys
from leaseguard.runtime.guard import Guard
from leaseguard.runtime.passes import Event, run_pass


def handler(event: Event, _context: object) -> None:
    run_pass(Guard(has_write_keys=True), event, try_keys)
