"""Runs each minute from EventBridge Scheduler, and between those runs from look.asl.json."""

from typing import Any

from leaseguard.passes.reconcile_leases import look_again, reconcile_leases
from leaseguard.rentals.looks import Round
from leaseguard.runtime.guard import Guard
from leaseguard.runtime.passes import run_pass


def handler(event: dict[str, Any] | None, _context: object) -> dict[str, Any] | None:
    if event and "round" in event:
        return look_again(Guard(), Round.model_validate(event["round"])).model_dump(mode="json")
    run_pass(Guard(), event, reconcile_leases)
    return None
