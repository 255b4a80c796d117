"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.actions.guard import Guard
from leaseguard.actions.passes import run_pass
from leaseguard.actions.self_watch import note_tick, tick_stack
from leaseguard.actions.tick_budgets import tick_budgets


def handler(_event: object, _context: object) -> None:
    guard = Guard()
    try:
        run_pass(guard, tick_budgets)
        note_tick(guard)
    finally:
        tick_stack(guard)
