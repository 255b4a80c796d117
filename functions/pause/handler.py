"""Runs every step of pause.asl.json, so that the function is warm when the close is due."""

from typing import Any

from leaseguard.model.workflow import Ticket
from leaseguard.runtime.guard import Guard
from leaseguard.workflows.pause import STEPS


def handler(event: dict[str, Any], _context: object) -> dict[str, Any]:
    step = STEPS[event["step"]]
    return step(Guard(has_write_keys=True), Ticket.model_validate(event["ticket"])).model_dump(
        mode="json"
    )
