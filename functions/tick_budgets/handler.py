"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.actions.guard import Guard
from leaseguard.actions.passes import run_pass
from leaseguard.actions.tick_budgets import tick_budgets, tick_stack


def handler(_event: object, _context: object) -> None:
    guard = Guard()
    try:
        run_pass(guard, tick_budgets)
    finally:
        tick_stack(guard)
