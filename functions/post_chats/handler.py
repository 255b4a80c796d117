"""Takes notices from the queue behind the alerts topic."""

from typing import Any

from leaseguard.alerts import chats
from leaseguard.runtime.guard import Guard
from leaseguard.services import alerts


def handler(event: dict[str, Any], _context: object) -> dict[str, list[dict[str, str]]]:
    batch = {each["messageId"]: alerts.from_queue(each["body"]) for each in event["Records"]}
    return {"batchItemFailures": [{"itemIdentifier": id_} for id_ in chats.deliver(Guard(), batch)]}
