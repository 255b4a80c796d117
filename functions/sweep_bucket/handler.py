"""Runs each hour, from EventBridge Scheduler."""

from leaseguard.actions.guard import Guard
from leaseguard.actions.sweep_bucket import sweep_bucket


def handler(_event: object, _context: object) -> None:
    sweep_bucket(Guard())
