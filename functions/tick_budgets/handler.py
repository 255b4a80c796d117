"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.alerts.guard_health import tick_stack
from leaseguard.passes.tick_budgets import note_tick, tick_budgets
from leaseguard.runtime.guard import Guard
from leaseguard.runtime.parallel import run_pass


def handler(_event: object, _context: object) -> None:
    guard = Guard()
    try:
        run_pass(guard, tick_budgets)
        note_tick(guard)
    finally:
        tick_stack(guard)
