"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.passes.try_keys import try_keys
from leaseguard.runtime.guard import Guard
from leaseguard.runtime.parallel import run_pass


def handler(_event: object, _context: object) -> None:
    run_pass(Guard(has_write_keys=True), try_keys)
