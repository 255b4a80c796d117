"""What the next summary will say, apart from the figures that are read when it is sent."""

from datetime import date, datetime
from decimal import Decimal

from pydantic import Field

from leaseguard.model.money import ZERO
from leaseguard.model.record import Key, Record
from leaseguard.model.values import Value


class Waste(Value):
    hours: Decimal = ZERO
    usd: Decimal = ZERO


class Recap(Record, key=Key("recap")):
    """What happened in the last day, by the type of event, so that nothing scans the feed."""

    latest: dict[str, tuple[int, ...]] = Field(default_factory=dict)  # These are events' numbers.
    counts: dict[str, dict[datetime, int]] = Field(default_factory=dict)  # Each is of one hour.


class Tally(Record, key=Key("tally")):
    """What has happened since the last summary."""

    reported_until: date | None = None  # Earlier days need no summary.
    unused: dict[str, Waste] = Field(default_factory=dict)  # The key is the account's name.
    by_policies: tuple[str, ...] = ()  # Only the first few of `by_policies_count` are kept.
    by_policies_count: int = 0
