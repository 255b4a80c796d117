"""Events, and the records that carry them into the table."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, JsonValue

from leaseguard.model import links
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
    action: str | None = None  # This gives the remedies in words.
    remedies: tuple[Remedy, ...] = ()
    alert: Alert = "none"
    evidence: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def finding_kind(self) -> str | None:
        return str(self.evidence.get("kind")) if self.type.startswith("finding.") else None

    @property
    def address(self) -> str:
        """Returns the address of the event's subject on the status page."""
        if self.type.startswith("summary."):
            return links.to(view="spend")
        return links.to_subject(self.account, self.job, self.rental, self.finding_kind)

    def advising(self, remedies: Sequence[Remedy]) -> Self:
        return self.replace(remedies=tuple(remedies), action=say_remedies(remedies) or None)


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
