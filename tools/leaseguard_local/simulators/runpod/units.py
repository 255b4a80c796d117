"""Time is whole milliseconds and money is fractions, so that sums over any span are exact."""

import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

Money = int | str | Decimal

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
FREE = Fraction(0)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def millis(seconds: float) -> int:
    return round(seconds * SECOND)


def clock() -> int:
    return millis(time.time())


def as_datetime(moment: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=moment)


def rfc3339(moment: int, timespec: str = "milliseconds") -> str:
    return as_datetime(moment).isoformat(timespec=timespec).replace("+00:00", "Z")


def as_decimal(amount: Fraction) -> Decimal:
    return Decimal(amount.numerator) / amount.denominator
