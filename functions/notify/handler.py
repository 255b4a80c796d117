"""Runs when the table's stream shows new events, and each minute for reminders and retries."""

from leaseguard.alerts import audience
from leaseguard.alerts.guard_health import send_heartbeat
from leaseguard.alerts.notify import notify
from leaseguard.runtime.guard import Guard
from leaseguard.status import summary


def handler(event: dict[str, object], _context: object) -> None:
    # The stream only wakes this function. The events are read from the table, so none is lost.
    guard = Guard()
    notify(guard)
    if "Records" not in event:
        send_heartbeat(guard, audience.check_if_due(guard))
        summary.announce_if_due(guard)
