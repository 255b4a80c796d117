"""All that the status page shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

from leaseguard.model.account import Reading
from leaseguard.model.controls import Hold
from leaseguard.model.documents import JobStatus, Status, TenantTotal
from leaseguard.model.spend import Day


@dataclass(frozen=True)
class StackView:
    """What a stack knows, and one look at the providers does not."""

    hold: Hold
    balances: Mapping[str, Reading]  # The key is the account's name.
    jobs: Sequence[JobStatus]  # Finished jobs are left out.
    tenants: Sequence[tuple[TenantTotal, Decimal]]  # Each tenant comes with its monthly cap.
    damaged_jobs: int
    days: Sequence[date]
    # The outer key is the account's name. The spend of a missing day is unknown.
    spend: Mapping[str, Mapping[date, Day]]
    ticked_at: datetime | None
    alert_usd: Mapping[str, Decimal]  # An account's day raises an alert at this amount.

    def sampled_at(self, account: str) -> datetime | None:
        days = self.spend[account].values()
        return max((day.sampled_at for day in days if day.sampled_at), default=None)


@dataclass(frozen=True)
class Overview:
    status: Status
    stack: StackView | None = None
