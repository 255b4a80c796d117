"""What an ending keeps and erases."""

from datetime import datetime

from leaseguard.model.times import say_span, say_time
from leaseguard.model.values import Value


class Stake(Value):
    fate: str
    erases: bool
    saved_at: datetime | None = None  # The newest snapshot was taken then.

    def say(self, now: datetime) -> str:
        return f"{self.fate} {say_snapshot(self.saved_at, now)}" if self.erases else self.fate


def say_snapshot(saved_at: datetime | None, now: datetime) -> str:
    if saved_at is None:
        return "There is no snapshot."
    return f"The newest snapshot is {say_span(now - saved_at)} old, of {say_time(saved_at)}."
