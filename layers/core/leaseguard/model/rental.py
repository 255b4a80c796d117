"""One thing that bills or locks money: as a provider shows it, and as the guard records it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from leaseguard.model.activity import Activity, Closing, LeakCheck
from leaseguard.model.charge import Charge
from leaseguard.model.event import Key, Record
from leaseguard.model.money import USD, ZERO, Money, to_usd
from leaseguard.model.subject import About, Subject
from leaseguard.model.times import Clock
from leaseguard.model.values import Value

# A rental's state is unknown for one of these reasons.
Doubt = Literal[
    "no_answer",  # The list lacks it, and a direct read has not answered.
    "not_asked",  # The list lacks it, and it is waiting for a direct read.
    "other_identity",  # A key or owner that never saw it denies it.
    "no_record",  # A provider that keeps ended rentals denies it.
]
EndedBy = Literal["owner", "provider", "guard"]
RentalState = Literal[
    "waiting",  # collecting bids, or queued
    "billing",
    "stopped",  # compute has ended; a disk may still bill
    "idle",  # its leases have ended; its deposit is still locked
    "ended",
]


class Meter(Value):
    """An anchor: `spent` by tick `since`, and `rate` for each tick after it."""

    denom: str = USD
    spent: Decimal = ZERO
    rate: Decimal | None = ZERO  # None: the provider gave no price
    since: Decimal = ZERO
    funded: Decimal | None = None  # all that its escrow was ever given, less refunds

    def owed_at(self, tick: Decimal) -> Decimal:
        return self.spent + (self.rate or ZERO) * max(tick - self.since, ZERO)

    def spent_at(self, tick: Decimal) -> Decimal:
        """Rent past the end of an escrow is the provider's loss, not the owner's cost."""
        owed = self.owed_at(tick)
        return owed if self.funded is None else min(owed, self.funded)

    def remaining_at(self, tick: Decimal) -> Money | None:
        """The true escrow balance, net of unsettled rent. Negative in arrears."""
        if self.funded is None:
            return None
        return Money(amount=self.funded - self.owed_at(tick), denom=self.denom)

    def runway_at(self, tick: Decimal, clock: Clock) -> timedelta | None:
        if self.funded is None or not self.rate:
            return None
        return clock.span_of(max(self.funded - self.owed_at(tick), ZERO) / self.rate)

    def dry_at(self, clock: Clock) -> datetime | None:
        if self.funded is None or not self.rate:
            return None
        return clock.time_at(self.since + max(self.funded - self.spent, ZERO) / self.rate)

    @property
    def rate_usd(self) -> Decimal | None:
        if not self.rate:
            return self.rate
        return to_usd(self.rate, self.denom)


class Facts(Value):
    """What sort of thing a rental is. Rules go by these, and its `kind` is only a label."""

    is_instance: bool = False  # It is one container, whose runs begin and end under one id.
    is_storage: bool = False  # It runs nothing, and jobs may share it.
    holds_deposit: bool = False  # It pays from an escrow, and its record outlives it.
    can_stop: bool = False  # Its compute can end while its disk stays.

    def model_post_init(self, _context: object) -> None:
        self.model_fields_set.clear()  # Nothing reads it, and it takes 2 KB for each rental.


class Rental(Facts):
    """What a provider shows. Nothing in it changes from one quiet minute to the next."""

    id: str
    kind: str
    state: RentalState
    name: str = ""
    meter: Meter = Meter()
    created: Decimal | None = None  # ticks, as are the next two
    started: Decimal | None = None  # of the present or last run
    stopped: Decimal | None = None  # where the provider tells
    reason: str | None = None  # why it stopped or ended
    run_rate_usd: Decimal | None = None  # A pod that is not running costs this a tick if it runs.
    disk_share: Decimal | None = None  # A running pod's disks cost this part of its compute.
    debt: Decimal = ZERO  # An escrow that ran dry still owes this, and a late deposit pays it.
    ended_by: EndedBy | None = None  # Not every provider tells.
    marker: str | None = None  # the job that its environment names
    has_disk: bool = False  # storage that terminating it erases
    volumes: tuple[str, ...] = ()
    containers: int = 1
    persistent_volumes: int = 0  # A close erases them, so a pause must account for each.
    lost_parts: tuple[str, ...] = ()  # Its provider has ended these, and the rest bills on.
    cluster: str | None = None
    locked: bool = False
    queued_as: str | None = None
    manifest_hash: str | None = None
    collecting_bids: bool = False
    sponsored: bool = False  # Its deposit is another wallet's money.
    reclaim_at: datetime | None = None

    @property
    def will_bill(self) -> bool:
        """Whether it is queued, and so starts with no further call."""
        return self.state == "waiting" and not self.holds_deposit

    @property
    def has_volume(self) -> bool:
        return bool(self.volumes)

    def __str__(self) -> str:
        named = f' ("{self.name}")' if self.name else ""
        return f"{self.kind.replace('_', ' ').capitalize()} {self.id}{named}"


@dataclass(frozen=True)
class View:
    """One good read of a provider. An id in neither `rentals` nor `absent` is unknown."""

    clock: Clock
    tick: Decimal
    identity: str  # the fingerprint of the key, or the chain and owner
    rentals: dict[str, Rental]
    absent: frozenset[str] = frozenset()  # asked for by id, and denied
    same_account: frozenset[str] = frozenset()  # other identities, proven
    out_of_credit: bool = False  # The provider then ends pods by itself.
    unasked: frozenset[str] = frozenset()  # The list lacks these, and the quota allowed no more.
    unindexed: frozenset[str] = frozenset()  # The table's index has yet to list their records.
    deleted: dict[str, Decimal] = field(default_factory=dict)  # The audit log gives these ticks.
    source: Literal["pass", "call", "other"] = "other"  # A call comes just after what it is about.
    listed_until: Decimal | None = None  # See `Reading.listed_until`.


class Funds(Value):
    """An account's own money. What the provider does not tell is None."""

    balance_usd: Decimal | None = None
    spend_usd_per_hour: Decimal | None = None  # the provider's own figure
    other_usd_per_hour: Decimal | None = ZERO  # With no such figure, its bill shows this much more.
    prepaid: bool = True

    @property
    def is_spent(self) -> bool:
        return self.prepaid and self.balance_usd is not None and self.balance_usd <= 0


class Counted(Value):
    """What the jobs that have released a rental had counted of it."""

    until: Decimal  # a tick
    usd: Decimal
    funded_usd: Decimal


class RentalRecord(Subject, key=Key("rental", ("account", "id"))):
    account: str
    id: str
    known_since: datetime
    job: str | None = None
    released_from: str | None = None  # Its mark no longer ties it to this job.
    counted: Counted | None = None
    unchecked: bool = False  # It was named unseen, so it may have used up a limit already.
    seen: Rental | None = None  # None: the owner named it, and no read has shown it
    seen_with: str | None = None  # the identity that last saw it
    as_of: Decimal = ZERO  # tick of the read that last changed it
    sure_until: Decimal | None = None  # A read last showed it then as it was before that change.
    ended_between: tuple[Decimal, Decimal] | None = None  # A pod's last run ended in these ticks.
    is_listed: bool = True  # Each pass looks for it, since the table's index has listed it.
    by_call: bool = False  # A call's read found that change.
    charges: tuple[Charge, ...] = ()  # The bill has yet to settle these, the oldest first.
    billed_until: datetime | None = None
    ended_at: datetime | None = None
    doubt: Doubt | None = None
    written_off: bool = False  # a person says that it is gone, where no read can prove it
    protected: str | None = None  # a person's note of what it is
    refund: Money | None = None
    closed: bool = False  # The guard ended its last run.

    @property
    def is_open(self) -> bool:
        return self.ended_at is None

    @property
    def path(self) -> str:
        """How commands name it."""
        return f"{self.account}/{self.id}"

    def allows(self, activity: Activity | None) -> bool:
        return isinstance(activity, LeakCheck | Closing | None)

    def about(self) -> About:
        return About("rental", self.account, self.job, self.id)

    def __str__(self) -> str:
        return str(self.seen) if self.seen else f"Rental {self.id}"


class Recount(
    Record, key=Key("recount", ("account",), ("rental", "counted_until"), is_transient=True)
):
    """A pod that ended between `seen_at` and `counted_until`, as format 1 stored that.

    It becomes a charge of that pod when the bill is next read.
    """

    account: str
    rental: str
    job: str
    start: datetime  # of the span to ask the bill about
    seen_at: datetime
    counted_until: datetime
    usd_per_second: Decimal
    ask_at: datetime
    billed_usd: Decimal | None = None  # at the last ask


@dataclass(frozen=True)
class Escrow:
    """One that the guard keeps funded. Its amounts are in its own unit."""

    rental: Rental
    job: str | None
    rate: Decimal  # for each tick
    remaining: Decimal  # It is negative in arrears.


def rate_usd_per_hour(rentals: Iterable[Rental], clock: Clock) -> Decimal:
    """Of those that have a price."""
    return clock.hourly(sum((rental.meter.rate_usd or ZERO for rental in rentals), ZERO))
