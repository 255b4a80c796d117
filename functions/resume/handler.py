"""Runs every step of resume.asl.json."""

from typing import Any

from leaseguard.model.workflow import Ticket
from leaseguard.runtime.guard import Guard
from leaseguard.workflows.resume import STEPS


def handler(event: dict[str, Any], _context: object) -> dict[str, Any]:
    step = STEPS[event["step"]]
    return step(Guard(has_write_keys=True), Ticket.model_validate(event["ticket"])).model_dump(
        mode="json"
    )
