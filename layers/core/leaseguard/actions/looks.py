"""Looks between two scheduled passes. An Express workflow waits, so no Lambda has to."""

from datetime import datetime

from leaseguard.actions.guard import Guard
from leaseguard.actions.steps import Next, then
from leaseguard.model.times import SECOND
from leaseguard.model.values import Value

# The next scheduled pass takes over. It comes anywhere within its minute, so up to 120 s later.
LONGEST_ROUND = 130 * SECOND


class Round(Value):
    account: str
    began_at: datetime


class _Start(Value):
    round: Round
    next: Next


def go_on(guard: Guard, account: str, first_at: datetime, began_at: datetime) -> None:
    round_ = Round(account=account, began_at=began_at)
    guard.looks.start_unnamed(_Start(round=round_, next=then("look", first_at)))
