"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.actions.guard import Guard
from leaseguard.actions.passes import measure, run_pass
from leaseguard.actions.tick_budgets import tick_budgets


def handler(_event: object, _context: object) -> None:
    guard = Guard()
    measure(guard, "AccountsWatched", len(guard.config.accounts))
    run_pass(guard, tick_budgets)
