"""What `watch_spend` remembers of an account's day. It lives in S3, apart from all else."""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal

from pydantic import Field

from leaseguard.model.money import ZERO
from leaseguard.model.times import MINUTE
from leaseguard.model.values import Value

Threshold = Literal["email", "slack"]

SPEND_FRESH_FOR = 16 * MINUTE  # This covers three runs of `watch_spend`.


class Bill(Value):
    """The provider's own history since midnight. It lags by an unknown time."""

    by_hour: dict[int, Decimal] = Field(default_factory=dict)
    by_rental: dict[str, Decimal] = Field(default_factory=dict)


class Day(Value):
    format: Literal[1] = 1
    day: date
    sampled_at: datetime | None = None
    # These amounts are worked out from rates.
    by_hour: dict[int, Decimal] = Field(default_factory=dict)
    by_rental: dict[str, Decimal] = Field(default_factory=dict)
    # Each escrow had paid this total at `sampled_at`.
    paid: dict[str, Decimal] = Field(default_factory=dict)
    # The account spent this much beyond all its rentals at `sampled_at`.
    other_usd_per_hour: Decimal = ZERO
    billed_by_hour: dict[int, Decimal] = Field(default_factory=dict)
    told: tuple[Threshold, ...] = ()
    # One run is sending an alert, so other runs wait until this time.
    telling_until: datetime | None = None

    @property
    def total_usd(self) -> Decimal:
        """Returns the total, with each hour at the higher of its bill and its rates."""
        return sum(
            (max(self.by_hour.get(h, ZERO), self.billed_by_hour.get(h, ZERO)) for h in range(24)),
            ZERO,
        )

    def summary(self) -> "Day":
        """Returns the day without the fields that grow with the number of rentals."""
        return self.replace(by_rental={}, paid={})
