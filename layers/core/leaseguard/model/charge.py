"""Money that reads cannot pin down, and that the provider's bill will."""

from datetime import datetime
from decimal import Decimal
from typing import Literal, Self

from leaseguard.model.money import ZERO
from leaseguard.model.times import HOUR
from leaseguard.model.values import Value

# Only the first is a job's spend. The second is in its report. The third only shares an hour.
Use = Literal["counted", "earlier", "outside"]


class Margin(Value):
    """How far the truth may lie from an estimate."""

    below_usd: Decimal = ZERO
    above_usd: Decimal = ZERO
    brief_usd: Decimal = ZERO  # This much of both lies between two looks, and not in an outage.
    unpriced: int = 0  # While any part has no known price, `above_usd` is only a guess.
    pending: int = 0  # The bill has yet to be read for this many parts.

    @property
    def width_usd(self) -> Decimal:
        return self.below_usd + self.above_usd

    def plus(self, other: Self, times: int = 1) -> Self:
        return self.replace(**{name: own + times * getattr(other, name) for name, own in self})


EXACT = Margin()


class Amount(Value):
    usd: Decimal = ZERO
    margin: Margin = EXACT

    @property
    def least_usd(self) -> Decimal:
        return self.usd - self.margin.below_usd

    def moved(self, usd: Decimal) -> Self:
        """Another estimate within the same range."""
        below, above = self.margin.below_usd + usd, self.margin.above_usd - usd
        return self.replace(
            usd=self.usd + usd, margin=self.margin.replace(below_usd=below, above_usd=above)
        )


class Charge(Value):
    """A rental's ended runs for one job, within one hour of the bill or over whole ones."""

    job: str
    use: Use = "counted"
    start: datetime
    hours: int = 1
    ended_at: datetime  # Its last run had ended by then.
    counted: Amount
    billed_usd: Decimal | None = None  # The bill gave this for these hours at the last ask.
    settled: Amount | None = None  # Its job has yet to take this over.

    @property
    def end(self) -> datetime:
        return self.start + self.hours * HOUR


class Billed(Value):
    """One pod's line of the bill for one hour."""

    compute_usd: Decimal
    disk_usd: Decimal


PodBills = dict[str, dict[datetime, Billed]]  # by pod and hour
