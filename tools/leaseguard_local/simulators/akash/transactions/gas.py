"""Gas. The amounts are plausible, not measured; as on the chain, paying a fee costs gas too."""

from leaseguard_local.simulators.akash.errors import rejected
from leaseguard_local.simulators.akash.transactions.wire import CLOSE, DEPOSIT, EXEC

PER_TRANSACTION = 45_000
PER_BYTE = 10
PER_FEE_PAID = 12_000
PER_FEE_GRANT = 8_000
PER_MESSAGE = {CLOSE: 140_000, DEPOSIT: 70_000, EXEC: 10_000}


class GasMeter:
    def __init__(self, limit: int | None, growth: float = 1) -> None:
        self.limit = limit
        self._growth = growth
        self.used = 0

    def charge(self, gas: int) -> None:
        self.used += round(gas * self._growth)
        if self.limit is not None and self.used > self.limit:
            usage = f"gasWanted: {self.limit}, gasUsed: {self.used}"
            raise rejected("sdk", 11, f"out of gas in location: ReadFlat; {usage}")
