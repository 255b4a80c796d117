"""Looks between two scheduled passes. An Express workflow waits, so no Lambda has to."""

from datetime import datetime, timedelta

from leaseguard.model.provider import FASTEST_LOOK
from leaseguard.model.times import EPOCH, SECOND
from leaseguard.model.values import Value
from leaseguard.model.workflow import Next, then
from leaseguard.runtime.guard import Guard

# A round lasts until the next pass, which comes anywhere in its minute, so up to 120 s later.
LONGEST_ROUND = 130 * SECOND


class Round(Value):
    account: str
    began_at: datetime
    # A look comes at least this long after another round's look.
    least_apart: timedelta = FASTEST_LOOK


class _Start(Value):
    round: Round
    next: Next


def begin(guard: Guard, account: str, now: datetime) -> None:
    """Starts a round of looks, unless one is under way: two would waste the provider's quota."""
    last = guard.reading(account)
    if not (last.is_looking_fast and now - (last.read_at or EPOCH) < 2 * FASTEST_LOOK):
        go_on(guard, account, now + FASTEST_LOOK, now)


def go_on(guard: Guard, account: str, first_at: datetime, began_at: datetime) -> None:
    round_ = Round(
        account=account, began_at=began_at, least_apart=min(first_at - began_at, FASTEST_LOOK)
    )
    guard.looks.start_unnamed(_Start(round=round_, next=then("look", first_at)))
