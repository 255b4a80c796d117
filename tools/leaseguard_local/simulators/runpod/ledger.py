"""What each resource is charged, and the balance that pays for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from leaseguard_local.simulators.runpod.units import FREE, HOUR, MINUTE

DEBIT_INTERVAL = 5 * MINUTE


@dataclass(frozen=True)
class Rate:
    """A rate in dollars an hour."""

    compute: Fraction = FREE
    storage: Fraction = FREE
    running: bool = False

    @property
    def total(self) -> Fraction:
        return self.compute + self.storage


@dataclass
class Meter:
    """One resource's rates, each with the moment it came into force."""

    changes: list[tuple[int, Rate]] = field(default_factory=list)

    @property
    def rate(self) -> Rate:
        return self.changes[-1][1] if self.changes else Rate()

    def spans(self, until: int) -> Iterator[tuple[int, int, Rate]]:
        ends = [moment for moment, _ in self.changes[1:]] + [until]
        for (start, rate), end in zip(self.changes, ends, strict=False):
            if start < min(end, until):
                yield start, min(end, until), rate

    def cost(self, until: int, *, running_only: bool = False) -> Fraction:
        charges = (
            rate.total * (end - start) / HOUR
            for start, end, rate in self.spans(until)
            if rate.running or not running_only
        )
        return sum(charges, FREE)


@dataclass
class Ledger:
    """The ledger sums all rates, so advancing time is equally quick for any number of pods."""

    balance: Fraction
    now: int
    rate: Fraction = FREE
    undebited: Fraction = FREE

    def charge(self, meter: Meter, rate: Rate, since: int | None = None) -> None:
        """Changes a rate. A `since` in the past affects the meter, but not the balance."""
        self.rate += rate.total - meter.rate.total
        meter.changes.append((self.now if since is None else since, rate))

    def advance(self, moment: int) -> None:
        last_debit = moment - moment % DEBIT_INTERVAL
        if last_debit > self.now:
            self.balance -= self.undebited + self.rate * (last_debit - self.now) / HOUR
            self.undebited, self.now = FREE, last_debit
        # A test may set the clock back; that refunds nothing.
        self.undebited += self.rate * max(moment - self.now, 0) / HOUR
        self.now = moment

    def emptying_debit(self) -> int | None:
        """Returns when a debit will empty the balance at the present rate, or None for never."""
        left = self.balance - self.undebited
        if left > 0 and not self.rate:
            return None
        spent_at = self.now + (math.ceil(left / self.rate * HOUR) if left > 0 else 1)
        return spent_at + -spent_at % DEBIT_INTERVAL
