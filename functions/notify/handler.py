"""Runs when the table's stream shows new events, and each minute for reminders and retries."""

from leaseguard.actions import audience
from leaseguard.actions.guard import Guard
from leaseguard.actions.notify import notify
from leaseguard.actions.self_watch import send_heartbeat


def handler(event: dict[str, object], _context: object) -> None:
    # The stream is only a doorbell: the events are read from the table, so none can be lost.
    guard = Guard()
    notify(guard)
    if "Records" not in event:
        send_heartbeat(guard, audience.check_if_due(guard))
