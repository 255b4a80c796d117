"""Every step of resume.asl.json."""

from typing import Any

from leaseguard.actions.guard import Guard
from leaseguard.actions.resume import STEPS
from leaseguard.model.operation import Ticket


def handler(event: dict[str, Any], _context: object) -> dict[str, Any]:
    step = STEPS[event["step"]]
    return step(Guard(has_write_keys=True), Ticket.model_validate(event["ticket"])).model_dump(
        mode="json"
    )
