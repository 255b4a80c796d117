"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.alerts.guard_health import tick_stack
from leaseguard.passes.tick_budgets import tick_budgets
from leaseguard.runtime.guard import Guard
from leaseguard.runtime.passes import Event, is_handed_on, run_pass


def handler(event: Event, _context: object) -> None:
    guard = Guard()
    try:
        # The stack is checked first, since that check warns when memory is short.
        if not is_handed_on(event):
            tick_stack(guard)
    finally:
        run_pass(guard, event, tick_budgets)
