"""What an ending keeps and erases."""

from datetime import datetime

from leaseguard.model.times import say_span, say_time
from leaseguard.model.values import Value


class Saved(Value):
    """What the snapshots contain of some rentals."""

    # The newest snapshot with any of their state was taken at this time.
    at: datetime | None = None
    caveat: str | None = None  # This says what that snapshot leaves out.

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
