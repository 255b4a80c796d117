"""Runs each minute, from EventBridge Scheduler, and between those from look.asl.json."""

from typing import Any

from leaseguard.actions.guard import Guard
from leaseguard.actions.looks import Round
from leaseguard.actions.passes import run_pass
from leaseguard.actions.reconcile_leases import look_again, reconcile_leases


def handler(event: dict[str, Any] | None, _context: object) -> dict[str, Any] | None:
    if event and "round" in event:
        return look_again(Guard(), Round.model_validate(event["round"])).model_dump(mode="json")
    run_pass(Guard(), reconcile_leases)
    return None
