"""Looks between two scheduled passes. An Express workflow waits, so no Lambda has to."""

from datetime import datetime

from leaseguard.actions.guard import Guard
from leaseguard.actions.steps import Next, then
from leaseguard.model.times import SECOND
from leaseguard.model.values import Value

_ROUND = 55 * SECOND  # The next scheduled pass takes over, and starts a round if one is needed.


class Round(Value):
    account: str
    until: datetime


class _Start(Value):
    round: Round
    next: Next


def go_on(guard: Guard, account: str, first_at: datetime, began_at: datetime) -> None:
    if first_at <= (until := began_at + _ROUND):
        start = _Start(round=Round(account=account, until=until), next=then("look", first_at))
        guard.looks.start_unnamed(start)
