"""What `watch_spend` remembers of an account's day. It lives in S3, apart from all else."""

import heapq
from datetime import date, datetime
from decimal import Decimal
from typing import Literal, Self

from pydantic import ConfigDict, Field

from leaseguard.model.money import ZERO
from leaseguard.model.times import MINUTE
from leaseguard.model.values import Value

Threshold = Literal["email", "slack"]

OTHER = "other than pods and volumes, such as serverless"  # This stands in for a rental's id.
MOST_SPENDERS = 200
SPEND_FRESH_FOR = 16 * MINUTE  # This covers three runs of `watch_spend`.


class Bill(Value):
    """The provider's own history since midnight. It may lag by an unknown time."""

    by_hour: dict[int, Decimal] = Field(default_factory=dict)
    by_rental: dict[str, Decimal] = Field(default_factory=dict)
    is_current: bool = False  # It does not lag, and has no hours.


class Spender(Value):
    """What the provider says of a rental that is among a day's costliest."""

    title: str | None = None  # A rental that only the bill has shown has no title.
    name: str | None = None
    marker: str | None = None
    run: Decimal | None = None  # The audit log has been asked who began this run.
    person: str | None = None


class Streak(Value):
    """The days in a row, up to yesterday, on which a threshold was passed."""

    days: int
    highest_usd: Decimal


class DayTotal(Value):
    """The part of a day whose size does not grow with the rentals."""

    model_config = ConfigDict(extra="ignore")

    format: Literal[1, 2] = 2  # Format 2 only adds fields.
    day: date
    sampled_at: datetime | None = None
    by_hour: dict[int, Decimal] = Field(default_factory=dict)  # This is worked out from rates.
    billed_by_hour: dict[int, Decimal] = Field(default_factory=dict)

    @property
    def total_usd(self) -> Decimal:
        """Returns the total, with each hour at the higher of its bill and its rates."""
        return sum(
            (max(self.by_hour.get(h, ZERO), self.billed_by_hour.get(h, ZERO)) for h in range(24)),
            ZERO,
        )

    def summary(self) -> Self:
        return self


class Day(DayTotal):
    model_config = ConfigDict(extra="forbid")

    by_rental: dict[str, Decimal] = Field(default_factory=dict)  # This is worked out from rates.
    # Each escrow had paid this total at `sampled_at`.
    paid: dict[str, Decimal] = Field(default_factory=dict)
    # The account spent this much beyond all its rentals at `sampled_at`.
    other_usd_per_hour: Decimal = ZERO
    spenders: dict[str, Spender] = Field(default_factory=dict)
    streaks: dict[Threshold, Streak] = Field(default_factory=dict)
    told: tuple[Threshold, ...] = ()
    # One run is sending an alert, so other runs wait until this time.
    telling_until: datetime | None = None

    def summary(self) -> Self:
        """Returns the day with only its costliest rentals, so that its size has a bound."""
        kept = {id_: self.by_rental[id_] for id_ in self.costliest()}
        return self.replace(by_rental=kept, paid={})

    def costliest(self) -> list[str]:
        return heapq.nlargest(MOST_SPENDERS, self.by_rental, key=self.by_rental.__getitem__)
