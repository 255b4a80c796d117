"""What an ending keeps and erases."""

from datetime import datetime

from leaseguard.model.times import say_span, say_time
from leaseguard.model.values import Value, say_some


class Stake(Value):
    fate: str
    erases: bool
    saved_at: datetime | None = None  # The newest snapshot was taken then.
    unsaved: tuple[str, ...] = ()  # No snapshot holds these members.

    def say(self, now: datetime) -> str:
        if not self.erases:
            return self.fate
        lacking = f" It lacks member {say_some(self.unsaved)}." if self.unsaved else ""
        return f"{self.fate} {say_snapshot(self.saved_at, now)}{lacking}"


def say_snapshot(saved_at: datetime | None, now: datetime) -> str:
    if saved_at is None:
        return "There is no snapshot."
    return f"The newest snapshot is {say_span(now - saved_at)} old, of {say_time(saved_at)}."
