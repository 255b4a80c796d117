"""One thing that bills or locks money: as a provider shows it, and as the guard records it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal

from leaseguard.model.activity import Activity, Closing, LeakCheck
from leaseguard.model.charge import Charge
from leaseguard.model.money import USD, ZERO, Money, to_usd
from leaseguard.model.record import Key, Record
from leaseguard.model.subject import About, Subject
from leaseguard.model.times import Clock
from leaseguard.model.values import Value
from leaseguard.model.workload import Sample

# A rental's state is unknown for one of these reasons.
Doubt = Literal[
    "no_answer",  # The list lacks the rental, and a direct read has not answered.
    "not_asked",  # The list lacks the rental, and a direct read has yet to be made.
    "other_identity",  # A key or owner that never saw the rental says that it does not exist.
    "no_record",  # A provider that keeps ended rentals has no record of this one.
]
EndedBy = Literal["owner", "provider", "guard"]
RentalState = Literal[
    "waiting",  # The rental is collecting bids, or is queued.
    "billing",
    "stopped",  # The compute has ended, but a disk may still bill.
    "idle",  # The leases have ended, but the deposit is still locked.
    "ended",
]


class Meter(Value):
    """A rental's cost over time: `spent` by tick `since`, and `rate` for each tick after that."""

    denom: str = USD
    spent: Decimal = ZERO
    rate: Decimal | None = ZERO  # None means that the provider gave no price.
    since: Decimal = ZERO
    funded: Decimal | None = None  # This is all that the escrow was ever given, less refunds.

    def owed_at(self, tick: Decimal) -> Decimal:
        return self.spent + (self.rate or ZERO) * max(tick - self.since, ZERO)

    def spent_at(self, tick: Decimal) -> Decimal:
        """Returns the owner's cost. Rent past the end of an escrow is the provider's loss."""
        owed = self.owed_at(tick)
        return owed if self.funded is None else min(owed, self.funded)

    def remaining_at(self, tick: Decimal) -> Money | None:
        """Returns the escrow's balance net of unsettled rent, which is negative in arrears."""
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


class Traffic(Value):
    """The network traffic of a rental that pays for it. It is in no rate."""

    usd: Decimal = ZERO  # The provider has reported this much so far, in whole cents.
    usd_per_gb: Decimal  # This is the dearer of the two directions.
    used_gb: int  # The rental's disk holds no more than this.


class Facts(Value):
    """What sort of thing a rental is. Rules go by these facts, and `kind` is only a label."""

    is_instance: bool = False  # The rental is one container, whose runs begin and end under one id.
    is_storage: bool = False  # The rental runs nothing, and jobs may share it.
    # The rental pays from an escrow, and the provider's record outlives it.
    holds_deposit: bool = False
    can_stop: bool = False  # The rental's compute can end while its disk stays.
    stop_keeps_all: bool = False
    may_start: bool = False  # The provider may stop the rental, and later start it with no call.
    is_expired: bool = False  # The rental can never start again, and its disk may soon be deleted.
    is_prepaid: bool = False  # Ending the rental for good forfeits a discount.
    is_stopping: bool = False  # The provider has agreed to stop the rental, and still shows it up.
    traffic: Traffic | None = None

    def model_post_init(self, _context: object) -> None:
        self.model_fields_set.clear()  # Nothing reads this set, and it takes 2 KB for each rental.


class Rental(Facts):
    """A rental as a provider shows it. No field changes from one quiet minute to the next."""

    id: str
    kind: str
    state: RentalState
    name: str = ""
    meter: Meter = Meter()
    created: Decimal | None = None  # This is a tick, as are `started` and `stopped`.
    started: Decimal | None = None  # The present or last run began at this tick.
    stopped: Decimal | None = None  # Not every provider tells when a rental stopped.
    reason: str | None = None  # This says why the rental stopped or ended.
    # A pod that is not running would cost this much for each tick if it ran.
    run_rate_usd: Decimal | None = None
    # A running pod's disks cost this share of what its compute costs.
    disk_share: Decimal | None = None
    debt: Decimal = ZERO  # An escrow that ran dry still owes this, and a late deposit pays it.
    ended_by: EndedBy | None = None  # Not every provider tells who ended a rental.
    marker: str | None = None  # The rental's environment names this job.
    has_disk: bool = False  # The rental has storage that terminating it erases.
    volumes: tuple[str, ...] = ()
    containers: int = 1
    persistent_volumes: int = 0  # A close erases these volumes, so a pause must account for each.
    # The provider has ended these parts, and the rest of the rental still bills.
    lost_parts: tuple[str, ...] = ()
    cluster: str | None = None
    locked: bool = False
    queued_as: str | None = None
    manifest_hash: str | None = None
    collecting_bids: bool = False
    sponsored: bool = False  # The deposit is another wallet's money.
    reclaim_at: datetime | None = None
    # The provider does not date the rental's runs, so the guard does. `run_rate_usd` is always set.
    is_undated: bool = False
    began_unseen: bool = False  # Such a run was under way, for an unknown time, when first seen.
    is_offline: bool = False  # The provider has lost touch with the rental's host.

    @property
    def running_rate_usd(self) -> Decimal | None:
        """Returns the rate that is a job's, which a disk is only while its compute bills."""
        is_disk_alone = self.is_undated and (self.meter.rate or ZERO) < (self.run_rate_usd or ZERO)
        return ZERO if is_disk_alone else self.meter.rate_usd

    @property
    def will_bill(self) -> bool:
        """Returns whether the rental is queued, and so will start with no further call."""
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
    identity: str  # This is the key's fingerprint, or the chain and the owner.
    rentals: dict[str, Rental]
    # The provider was asked for these ids, and said that they do not exist.
    absent: frozenset[str] = frozenset()
    # These other identities are proven to belong to the same account.
    same_account: frozenset[str] = frozenset()
    out_of_credit: bool = False  # The provider ends pods by itself when the credit is gone.
    # The list lacks these rentals, and the quota allowed no direct read of them.
    unasked: frozenset[str] = frozenset()
    # The table's index has yet to list the records of these rentals.
    unindexed: frozenset[str] = frozenset()
    # The audit log says that these rentals were deleted at these ticks.
    deleted: dict[str, Decimal] = field(default_factory=dict)
    samples: dict[str, Sample] = field(default_factory=dict)  # Only a direct read gives these.
    only: frozenset[str] | None = None  # The list was cut down to these ids.
    # A call's read comes just after the change that the call is about.
    source: Literal["pass", "call", "other"] = "other"
    lag: Decimal = ZERO  # The view may show a rental as it was this many ticks before.
    listed_until: Decimal | None = None  # This is a copy of `Reading.listed_until`.


class Funds(Value):
    """An account's own money. What the provider does not tell is None."""

    balance_usd: Decimal | None = None
    spend_usd_per_hour: Decimal | None = None  # This is the provider's own figure.
    # Where the provider gives no such figure, its bill shows this much beyond the rentals' rate.
    other_usd_per_hour: Decimal | None = ZERO
    # The balance has lately fallen this much faster than the rentals' rate. It can be negative.
    traffic_usd_per_hour: Decimal = ZERO
    prepaid: bool = True

    @property
    def is_spent(self) -> bool:
        return self.prepaid and self.balance_usd is not None and self.balance_usd <= 0


class Counted(Value):
    """How much of a rental was counted by the jobs that have released it."""

    until: Decimal  # The jobs counted up to this tick.
    usd: Decimal
    funded_usd: Decimal


class Cost(Value):
    """What a rental had cost by one tick. Its present rate applies from then on."""

    usd: Decimal = ZERO
    until: Decimal
    # The rental may have cost more in a time that no read saw, and no bill has told of.
    has_unseen_past: bool = False
    is_billed: bool = False  # The bill has been asked about that time.


class RentalRecord(Subject, key=Key("rental", ("account", "id"))):
    account: str
    id: str
    known_since: datetime
    job: str | None = None
    # This job released the rental, so the rental's mark no longer ties the two.
    released_from: str | None = None
    is_left: bool = False  # That job has gone on elsewhere.
    counted: Counted | None = None
    # The rental was named before any read showed it, so it may have used up a limit already.
    unchecked: bool = False
    # None means that the owner named the rental, and no read has shown it.
    seen: Rental | None = None
    seen_with: str | None = None  # This identity was the last to see the rental.
    as_of: Decimal = ZERO  # The read at this tick was the last to change the record.
    # A read last showed the rental at this tick as it was before that change.
    sure_until: Decimal | None = None
    # A pod's last run ended between these ticks.
    ended_between: tuple[Decimal, Decimal] | None = None
    # The table's index has listed the record, so each pass looks for the rental.
    is_listed: bool = True
    by_call: bool = False  # A call's read found the last change.
    # The bill has yet to settle these charges. The oldest comes first.
    charges: tuple[Charge, ...] = ()
    billed_until: datetime | None = None
    settled_usd: Decimal = ZERO  # This much of a bill's running total has been shared out.
    # The last run's traffic showed only after its job had stopped counting. The bill adds it.
    late_traffic_usd: Decimal = ZERO
    # This traffic first showed in a later run, or just after a release, so it may be the job's.
    undated_traffic_usd: Decimal = ZERO
    ended_at: datetime | None = None
    doubt: Doubt | None = None
    written_off: bool = False  # A person says that the rental is gone, where no read can prove it.
    protected: str | None = None  # A person protected the rental, with this note of what it is.
    refund: Money | None = None
    closed: bool = False  # The guard ended the rental's last run.
    up_since: datetime | None = None  # The first container that was seen in this run began then.
    cost: Cost | None = None  # With None, the rental's meter has all that it has cost.
    unmounted_at: datetime | None = None  # No rental has mounted this volume since then.

    @property
    def is_open(self) -> bool:
        return self.ended_at is None

    @property
    def is_undated(self) -> bool:
        return self.seen is not None and self.seen.is_undated

    @property
    def has_left_a_job(self) -> bool:
        """Returns whether it is in no job, and the bill has yet to settle its time in one."""
        return self.job is None and any(charge.use == "counted" for charge in self.charges)

    @property
    def path(self) -> str:
        """Returns the name by which commands know the rental."""
        return f"{self.account}/{self.id}"

    def with_late_traffic(self, before: Rental | None) -> "RentalRecord":
        """Call this for a change that no job's meter follows."""
        seen = self.seen
        if not (self.charges and seen and seen.traffic and before and before.traffic):
            return self
        if not (more := seen.traffic.usd - before.traffic.usd):
            return self
        if seen.state != "billing":
            return self.replace(late_traffic_usd=self.late_traffic_usd + more)
        if before.state != "billing" or self.has_left_a_job:
            return self.replace(undated_traffic_usd=self.undated_traffic_usd + more)
        return self

    def allows(self, activity: Activity | None) -> bool:
        return isinstance(activity, LeakCheck | Closing | None)

    def about(self) -> About:
        return About("rental", self.account, self.job, self.id)

    def __str__(self) -> str:
        return str(self.seen) if self.seen else f"Rental {self.id}"


class Recount(
    Record, key=Key("recount", ("account",), ("rental", "counted_until"), is_transient=True)
):
    """Format 1's record of a pod that ended between `seen_at` and `counted_until`.

    The record becomes a charge of that pod when the bill is next read.
    """

    account: str
    rental: str
    job: str
    start: datetime  # The bill is asked about the span that begins at this time.
    seen_at: datetime
    counted_until: datetime
    usd_per_second: Decimal
    ask_at: datetime
    billed_usd: Decimal | None = None  # The bill gave this cost when it was last read.


@dataclass(frozen=True)
class Escrow:
    """An escrow that the guard keeps funded. Its amounts are in its own unit."""

    rental: Rental
    job: str | None
    rate: Decimal  # The escrow pays this much for each tick.
    remaining: Decimal  # This is negative in arrears.


def rate_usd_per_hour(rentals: Iterable[Rental], clock: Clock) -> Decimal:
    """Returns the total rate of the rentals that have a price."""
    return clock.hourly(sum((rental.meter.rate_usd or ZERO for rental in rentals), ZERO))
