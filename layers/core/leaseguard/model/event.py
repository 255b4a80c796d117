"""Something that happened, and the records that carry such things into the table."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, JsonValue

from leaseguard.model.remedy import Remedy, say_remedies
from leaseguard.model.values import Value

Alert = Literal["none", "normal", "urgent"]


class Event(Value):
    type: str
    at: datetime
    message: str
    account: str | None = None
    job: str | None = None
    rental: str | None = None
    action: str | None = None  # The remedies, in words.
    remedies: tuple[Remedy, ...] = ()
    alert: Alert = "none"
    evidence: dict[str, JsonValue] = Field(default_factory=dict)

    def advising(self, remedies: Sequence[Remedy]) -> Self:
        return self.replace(remedies=tuple(remedies), action=say_remedies(remedies) or None)


class Key(NamedTuple):
    """Where the table keeps a kind of record. Its two parts are made of these fields."""

    name: str
    partition: tuple[str, ...] = ()
    sort: tuple[str, ...] = ()
    is_transient: bool = False  # The guard itself deletes such records, so none is put back.


KEYS: dict[type["Record"], Key] = {}


class Record(Value):
    """A stored value. Its unsaved events are written in the same transaction as it is."""

    revision: int = Field(default=0, exclude=True)  # 0: not stored yet
    unsaved: tuple[Event, ...] = Field(default=(), exclude=True)

    def __init_subclass__(cls, key: Key | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if key:
            KEYS[cls] = key

    def check(self) -> None:
        """Raises if the record is not fit to be stored."""

    def stored(self) -> Self:
        """This record as it is once committed."""
        return self.replace(revision=self.revision + 1, unsaved=())

    def with_unsaved(self, event: Event) -> Self:
        return self.replace(unsaved=(*self.unsaved, event))


class Outbox(Record, key=Key("outbox", sort=("id",), is_transient=True)):
    """The events of one transaction, until `notify` numbers them."""

    id: str
    events: tuple[Event, ...]


class FeedEntry(Record, key=Key("feed", sort=("number",))):
    number: int
    event: Event
    follows: int | None = None  # The numbers after this one were skipped on purpose.


class Cursor(Record, key=Key("cursor", sort=("name",))):
    """How far the feed has been numbered, or how far a channel has delivered it."""

    name: str
    number: int = 0
    busy_until: datetime | None = None  # one deliverer at a time
    failing_since: datetime | None = None
    error: str | None = None
    retry_at: datetime | None = None
    push: str = ""  # It failed under this push of the config.
    is_gone: bool = False  # Its endpoint answered 410, so it rests until a person acts.


class Audience(Record, key=Key("audience")):
    """Who would hear the guard. SNS takes a message even when nobody is subscribed."""

    checked_at: datetime | None = None
    has_alerts: bool = True  # Somebody is subscribed to the alerts.
    has_alarms: bool = True
    has_slack: bool = False  # It is in the config, and has not been reported down.

    @property
    def hears(self) -> bool:
        return self.has_alerts or self.has_slack
