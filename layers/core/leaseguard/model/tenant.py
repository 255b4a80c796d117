"""The owner's customer, and what its jobs have reserved and spent of its monthly cap."""

from decimal import Decimal
from typing import Literal

from pydantic import Field, StrictBool

from leaseguard.model.charge import EXACT, Margin
from leaseguard.model.money import ZERO, UsdOrZero
from leaseguard.model.record import Key, Record
from leaseguard.model.values import Value


class TenantTerms(Value):
    """The body of `PUT /v1/tenants/{id}`."""

    monthly_cap_usd: UsdOrZero
    require_quote: StrictBool = False


class TenantRaise(Value):
    """The body of `POST /v1/tenants/{id}/raise`."""

    monthly_cap_usd: UsdOrZero


class Totals(Value):
    """One job's share of its tenant's totals, or the sum of all the shares."""

    reserved_usd: Decimal = ZERO  # This much may yet be spent, in this month or a later one.
    # This is the spend outside any reservation, by UTC month.
    spent_usd: dict[str, Decimal] = Field(default_factory=dict)
    # This much may have been spent too.
    unsure_usd: dict[str, Decimal] = Field(default_factory=dict)

    def sure(self, month: str) -> Decimal:
        return self.reserved_usd + self.spent_usd.get(month, ZERO)

    def committed(self, month: str) -> Decimal:
        return self.sure(month) + self.unsure_usd.get(month, ZERO)


class Tenant(Record, key=Key("tenant", ("id",))):
    id: str
    terms: TenantTerms
    totals: Totals = Totals()


class StoppedBy(Value):
    """The cost layer that last ended a job, and the limit for which it did."""

    layer: Literal["ticker", "deadline", "unknown"]
    limit: Literal["cap", "runtime", "crashes"]

    def __str__(self) -> str:
        return f"{self.layer} ({self.limit})"


class ReportRow(Record, key=Key("line", ("month",), ("tenant", "job"))):
    """One job in one UTC month. It is stored when the job finishes."""

    month: str
    tenant: str  # This is empty for a job with no tenant.
    job: str
    account: str
    state: str
    estimate_usd: Decimal | None
    cap_usd: Decimal | None
    priced: bool = True  # False means that the job has also spent money that has no dollar price.
    spent_usd: Decimal
    margin: Margin = EXACT
    # The job may yet spend in this month, or has a run that no read has proven.
    is_open: bool = False
    earlier_usd: Decimal = ZERO
    # The job spent these parts of `spent_usd` in accounts that it has left.
    left_usd: dict[str, Decimal] = Field(default_factory=dict)
    labels: dict[str, str] = Field(default_factory=dict)
    rental: str | None = None  # A policy registered the job for this rental.
    reserved_usd: Decimal
    deposited_usd: Decimal
    refunded_usd: Decimal
    stopped_by: StoppedBy | None
