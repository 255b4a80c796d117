"""Runs each minute, from EventBridge Scheduler."""

from leaseguard.actions.guard import Guard
from leaseguard.actions.passes import run_pass
from leaseguard.actions.reconcile_leases import reconcile_leases


def handler(_event: object, _context: object) -> None:
    run_pass(Guard(), reconcile_leases)
