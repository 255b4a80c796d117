"""Runs each hour, from EventBridge Scheduler."""

from leaseguard.runtime.guard import Guard
from leaseguard.snapshots.sweep import sweep_bucket


def handler(_event: object, _context: object) -> None:
    sweep_bucket(Guard())
