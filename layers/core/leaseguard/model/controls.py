"""The controls that people have over the guard."""

from datetime import datetime
from typing import Annotated

from pydantic import Field, StrictBool

from leaseguard.model.record import Key, Record
from leaseguard.model.times import DAY, Duration
from leaseguard.model.values import Note, Value


class Hold(Record, key=Key("hold")):
    """The switch that stops all of the guard's writes to providers."""

    since: datetime | None = None
    note: str = ""

    @property
    def on(self) -> bool:
        return self.since is not None


class Brake(Record, key=Key("brake", ("account",))):
    """The switch that stops rules from closing on one account. Limits and calls still close."""

    account: str
    since: datetime | None = None
    reason: str = ""
    released_at: datetime | None = None  # A person has seen the leaks found before this time.
    recent_closes: tuple[datetime, ...] = ()


class HoldRequest(Value):
    on: StrictBool
    note: Note | None = None


class Protection(Value):
    note: Note


class CloseOrder(Value):
    discard: StrictBool = False
    # The owner says that the rental has ended, where the present key or wallet cannot see it.
    write_off: StrictBool = False


class Snooze(Value):
    duration: Annotated[Duration, Field(alias="for")] = DAY
