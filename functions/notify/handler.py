"""Runs when the table's stream shows new events, and each minute for reminders and retries."""

from leaseguard.actions.guard import Guard
from leaseguard.actions.notify import notify


def handler(_event: object, _context: object) -> None:
    # The stream is only a doorbell: the events are read from the table, so none can be lost.
    notify(Guard())
