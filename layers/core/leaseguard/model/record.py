"""What every stored value has, and the records that carry events through the table."""

from datetime import datetime
from typing import Any, NamedTuple, Self

from pydantic import Field

from leaseguard.model.event import Event
from leaseguard.model.values import Value


class Key(NamedTuple):
    """Where the table keeps a kind of record. `partition` and `sort` name the key's fields."""

    name: str
    partition: tuple[str, ...] = ()
    sort: tuple[str, ...] = ()
    # The guard itself deletes such records, so a recovery puts none back.
    is_transient: bool = False


KEYS: dict[type["Record"], Key] = {}


class Record(Value):
    """A stored value. Its unsaved events are written in the same transaction as it is."""

    revision: int = Field(default=0, exclude=True)  # Zero means that the record is not stored yet.
    unsaved: tuple[Event, ...] = Field(default=(), exclude=True)

    def __init_subclass__(cls, key: Key | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if key:
            KEYS[cls] = key

    def check(self) -> None:
        """Raises if the record is not fit to be stored."""

    def stored(self) -> Self:
        """Returns this record as it will be once it is committed."""
        return self.replace(revision=self.revision + 1, unsaved=())

    def with_unsaved(self, event: Event) -> Self:
        return self.replace(unsaved=(*self.unsaved, event))


class Outbox(Record, key=Key("outbox", sort=("id",), is_transient=True)):
    """The events of one transaction, which wait here until `notify` numbers them."""

    id: str
    events: tuple[Event, ...]


class FeedEntry(Record, key=Key("feed", sort=("number",))):
    number: int
    event: Event
    # The numbers between `follows` and `number` were skipped on purpose.
    follows: int | None = None


class Cursor(Record, key=Key("cursor", sort=("name",))):
    """How far the feed has been numbered, or how far a channel has delivered it."""

    name: str
    number: int = 0
    busy_until: datetime | None = None  # One run delivers at a time, and others wait until then.
    failing_since: datetime | None = None
    error: str | None = None
    retry_at: datetime | None = None
    push: str = ""  # The channel failed under this push of the config.
    is_gone: bool = False  # The endpoint answered 410, so the channel rests until a person acts.


class Audience(Record, key=Key("audience")):
    """Who would hear the guard. SNS takes a message even when nobody is subscribed."""

    checked_at: datetime | None = None
    has_alerts: bool = True  # Somebody is subscribed to the alerts.
    has_alarms: bool = True
    has_chat: bool = False  # A chat is in the config, and has not been reported down.

    @property
    def hears(self) -> bool:
        return self.has_alerts or self.has_chat
