"""Spend that reads cannot pin down, and that the provider's bill will settle."""

from datetime import datetime
from decimal import Decimal
from typing import Literal, Self

from leaseguard.model.money import ZERO
from leaseguard.model.times import HOUR
from leaseguard.model.values import Value

# Only "counted" time is a job's spend. "Earlier" time came before the job, and is shown in its
# report. "Outside" time only shares an hour of the bill with the job.
Use = Literal["counted", "earlier", "outside"]


class Margin(Value):
    """How far the truth may lie from an estimate."""

    below_usd: Decimal = ZERO
    above_usd: Decimal = ZERO
    # This much of the whole margin comes from ordinary gaps between looks, and not from an outage.
    brief_usd: Decimal = ZERO
    unpriced: int = 0  # This many parts have no known price, which makes `above_usd` only a guess.
    unbounded: int = 0  # This many of those lie in an outage, with not even a guess at the price.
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
        """Returns the amount with its estimate moved by `usd` and its range unchanged."""
        below, above = self.margin.below_usd + usd, self.margin.above_usd - usd
        return self.replace(
            usd=self.usd + usd, margin=self.margin.replace(below_usd=below, above_usd=above)
        )


class Charge(Value):
    """A rental's ended runs for one job, within one hour of the bill or over whole hours."""

    job: str
    use: Use = "counted"
    start: datetime
    hours: int = 1
    ended_at: datetime  # The last of the runs had ended by this time.
    counted: Amount
    # The bill gave this cost for these hours when it was last read.
    billed_usd: Decimal | None = None
    # The bill has settled this amount, and the job has yet to take it over.
    settled: Amount | None = None

    @property
    def end(self) -> datetime:
        return self.start + self.hours * HOUR


class Billed(Value):
    """What the bill charges for one rental, in one hour or in all."""

    compute_usd: Decimal
    disk_usd: Decimal
    traffic_usd: Decimal = ZERO


PodBills = dict[str, dict[datetime, Billed]]  # The keys are the pod's id, and then the hour.
