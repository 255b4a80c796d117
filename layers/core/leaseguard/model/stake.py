"""What an ending keeps and erases."""

from datetime import datetime

from leaseguard.model.times import say_span, say_time
from leaseguard.model.values import Value


class Saved(Value):
    """What the snapshots hold of some rentals."""

    at: datetime | None = None  # The newest one that holds any of it was taken then.
    caveat: str | None = None  # This says what it leaves out.

    def say(self, now: datetime) -> str:
        if self.at is None:
            return self.caveat or "There is no snapshot."
        age = f"The newest snapshot is {say_span(now - self.at)} old, of {say_time(self.at)}."
        return f"{age} {self.caveat}" if self.caveat else age


NOTHING_SAVED = Saved()


class Stake(Value):
    fate: str
    erases: bool
    saved: Saved = NOTHING_SAVED

    def say(self, now: datetime) -> str:
        return f"{self.fate} {self.saved.say(now)}" if self.erases else self.fate
