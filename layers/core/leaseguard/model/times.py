"""Instants, durations, UTC months, and the clock that a provider bills by."""

import functools
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Self

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from leaseguard.model.values import Value, shaped

SECOND = timedelta(seconds=1)
MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
FRESH_FOR = 5 * MINUTE  # An older read of an account shows nothing.
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,6})?) ?([dhms]) ?"
_LONGEST = 3650 * DAY
_MONTHS_KEPT = 24
# This is in seconds, and keeps a tiny rate from overflowing the calendar.
_HORIZON = 100 * 365 * 86400


def utcnow() -> datetime:
    return datetime.now(UTC)


def seconds(span: timedelta) -> Decimal:
    return Decimal(span // timedelta.resolution) / 1_000_000


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    # A bare number is refused: 4 could be hours or seconds, and a wrong guess stops a job.
    return _parse_duration(value.strip().lower() if isinstance(value, str) else "")


@functools.lru_cache(256)  # Thousands of stored jobs have the same few durations.
def _parse_duration(text: str) -> timedelta:
    if not re.fullmatch(f"(?:{_PART}){{1,4}}", text):
        raise ValueError('give a duration with its unit, such as "90s", "30m", "4h" or "2d"')
    total = sum(float(n) * _UNITS[unit].total_seconds() for n, unit in re.findall(_PART, text))
    if not 1 <= total <= _LONGEST.total_seconds():
        raise ValueError("give a duration between 1s and 3650d")
    return round(total) * SECOND


def format_duration(span: timedelta) -> str:
    """Formats a span as `parse_duration` reads it, such as "4h" or "1h30m"."""
    parts = []
    for unit in "hms":
        count, span = divmod(span, _UNITS[unit])
        parts.append(f"{count}{unit}" if count else "")
    return "".join(parts) or "0s"


Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema({"type": "string", "pattern": f"^(?:{_PART}){{1,4}}$", "examples": ["4h"]}),
]


def say_span(span: timedelta) -> str:
    """Formats a span for people, such as "30 minutes", "1.5 hours" or "3 days"."""
    total = max(span.total_seconds(), 0)
    if total < 90:
        count, unit = float(round(total)), "second"
    elif total < 59.5 * 60:
        count, unit = round(total / 60), "minute"
    elif total < 48 * 3600:
        count, unit = round(total / 3600, 1), "hour"
    else:
        count, unit = round(total / 86400), "day"
    return f"{count:g} {unit}{'' if count == 1 else 's'}"


def say_time(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


Month = Annotated[str, shaped(r"[0-9]{4}-(0[1-9]|1[0-2])", "give a UTC month, such as 2027-01")]


def month_of(at: datetime) -> str:
    at = at.astimezone(UTC)
    return f"{at.year:04}-{at.month:02}"


def next_month(at: datetime) -> datetime:
    """Returns the first instant of the UTC month after `at`."""
    at = at.astimezone(UTC)
    return datetime(at.year + at.month // 12, at.month % 12 + 1, 1, tzinfo=UTC)


def month_start(at: datetime) -> datetime:
    return at.astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)


class Clock(Value):
    """What a provider bills by: blocks on Akash, seconds on RunPod. Both are "ticks".

    Meters count in ticks, so a change in the block time rewrites one clock and no meter.
    """

    tick: Decimal
    at: datetime
    seconds_per_tick: Decimal
    months: tuple[tuple[datetime, Decimal], ...] = ()  # Each month began at the tick beside it.

    def tick_at(self, at: datetime) -> Decimal:
        return self.tick + self.ticks_in(at - self.at)

    def time_at(self, tick: Decimal) -> datetime:
        return self.at + self.span_of(tick - self.tick)

    def ticks_in(self, span: timedelta) -> Decimal:
        return seconds(span) / self.seconds_per_tick

    def span_of(self, ticks: Decimal) -> timedelta:
        length = float(ticks * self.seconds_per_tick)
        return timedelta(seconds=max(-_HORIZON, min(length, _HORIZON)))

    def hourly(self, per_tick: Decimal) -> Decimal:
        return per_tick * 3600 / self.seconds_per_tick

    def first_tick(self, month: datetime) -> Decimal:
        return next((tick for at, tick in self.months if at == month), self.tick_at(month))

    def month_at(self, tick: Decimal) -> datetime:
        month = month_start(self.time_at(tick))
        if tick < self.first_tick(month):
            return month_start(month - DAY)
        return next_month(month) if tick >= self.first_tick(next_month(month)) else month

    def after(self, earlier: Self | None) -> Self:
        """Returns this clock with the tick at which each month began, carried on from `earlier`.

        Without those ticks, a halt would move rent from one month into the next.
        """
        earlier = earlier or self
        first = month_start(earlier.at)
        months = dict(earlier.months) | {first: earlier.first_tick(first)}
        while (first := next_month(first)) <= self.at:
            share = seconds(first - earlier.at) / seconds(self.at - earlier.at)
            months[first] = round(earlier.tick + share * (self.tick - earlier.tick), 3)
        return self.replace(months=tuple(sorted(months.items()))[-_MONTHS_KEPT:])

    def halted_until(self, at: datetime) -> Self:
        return self.replace(at=at).after(self) if at > self.at else self


WALL_CLOCK = Clock(tick=Decimal(0), at=EPOCH, seconds_per_tick=Decimal(1))
