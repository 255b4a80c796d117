"""The levers that people have on the guard."""

from datetime import datetime
from typing import Annotated

from pydantic import Field, StrictBool

from leaseguard.model.event import Key, Record
from leaseguard.model.times import DAY, Duration
from leaseguard.model.values import Note, Value


class Hold(Record, key=Key("hold")):
    """While it is on, the guard writes nothing to any provider."""

    since: datetime | None = None
    note: str = ""

    @property
    def on(self) -> bool:
        return self.since is not None


class Brake(Record, key=Key("brake", ("account",))):
    """While it is on, no rule closes anything on its account. Limits and calls still do."""

    account: str
    since: datetime | None = None
    reason: str = ""
    released_at: datetime | None = None  # a person has seen the leaks found before then
    recent_closes: tuple[datetime, ...] = ()


class HoldRequest(Value):
    on: StrictBool
    note: Note | None = None


class Protection(Value):
    note: Note


class CloseOrder(Value):
    discard: StrictBool = False
    write_off: StrictBool = False  # it has ended, where the present key or owner cannot see


class Snooze(Value):
    duration: Annotated[Duration, Field(alias="for")] = DAY
