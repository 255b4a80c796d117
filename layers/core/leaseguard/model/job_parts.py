"""The parts of a job. Each has its own writers, and none is ever changed in place."""

from datetime import datetime, timedelta
from decimal import Decimal

from pydantic import Field

from leaseguard.model.charge import Charge, Margin
from leaseguard.model.job_requests import Registration
from leaseguard.model.money import ZERO
from leaseguard.model.quote import Estimate
from leaseguard.model.snapshot import (
    HookRestore,
    Rollback,
    Snapshot,
    SnapshotFailure,
    SnapshotMethod,
)
from leaseguard.model.tenant import StoppedBy, Totals
from leaseguard.model.times import Duration
from leaseguard.model.values import Value


class Admission(Value):
    """It is written once, so that a repeat of the registration can be told from a change."""

    registration: Registration
    launch_digest: str | None = None
    estimate: Estimate | None = None


class Terms(Value):
    """The owner sets these."""

    cap_usd: Decimal | None
    max_runtime: Duration | None
    limit_wins: bool
    runtime_is_default: bool = False
    tenant: str | None = None
    snapshot_method: SnapshotMethod | None = None
    launch_digest: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)


_NO_SHARE = Totals()  # Jobs share it, where a plain default would be copied for each.


class Spend(Value):
    """The meters and the bill write this. Its tables are by UTC month."""

    banked_usd: dict[str, Decimal] = Field(default_factory=dict)
    margins: dict[str, Margin] = Field(default_factory=dict)  # These belong to `banked_usd`.
    earlier_usd: dict[str, Decimal] = Field(default_factory=dict)  # Its pods cost this before it.
    deposited_usd: dict[str, Decimal] = Field(default_factory=dict)
    refunded_usd: dict[str, Decimal] = Field(default_factory=dict)
    new_charges: tuple[tuple[str, Charge], ...] = Field(default=(), exclude=True)
    last_rate_usd_per_hour: Decimal = ZERO
    passed_cap_usd: Decimal | None = None  # Its owner knows that it has passed this cap.
    tenant_share: Totals = Field(
        default_factory=lambda: _NO_SHARE
    )  # Its tenant's totals have this.
    granted_usd: Decimal | None = None  # Its tenant had only this much room for it.


class Expected(Value):
    manifest_hash: str
    since: datetime


class Relaunches(Value):
    """Rentals that began when their job was past its limit."""

    count: int
    first_at: datetime
    last_at: datetime
    spent_before_usd: Decimal


class Starts(Value):
    """How its rentals come."""

    attempts: int = 1
    runs: int = 0  # It has begun running this often.
    launch_by: datetime | None = None
    attempt_at: datetime | None = None  # Its owner may launch, and no run since has been seen.
    expected: Expected | None = None
    churned_at: datetime | None = None  # Its rentals last came and went quickly then.
    relaunches: Relaunches | None = None


class Finishing(Value):
    """The owner's call to finish, which also covers rentals that no read had shown by then."""

    at: datetime
    discard: bool = False


class Stops(Value):
    """How its rentals go."""

    head_start: timedelta = timedelta(0)  # It is ended this much early, since others are due too.
    save_by: datetime | None = None  # The hold has kept it from its pause, so it has until then.
    stopped_by: StoppedBy | None = None
    last_running: tuple[str, ...] = ()  # These rentals billed when it last stopped.
    released: tuple[str, ...] = ()  # Their agents still report, and must be told to stand down.
    finishing: Finishing | None = None


class Snapshots(Value):
    """What it has saved, and what has yet to be restored."""

    kept: tuple[Snapshot, ...] = ()  # The newest comes last.
    failure: SnapshotFailure | None = None
    unreleased: str | None = None  # Its hook may still keep the workload frozen for this one.
    closed_over: str | None = None  # This one has all that the job had when it last came to rest.
    rescued_for: datetime | None = None  # It was saved ahead of the reclaim that is due then.
    rollback: Rollback | None = None
    awaited: tuple[str, ...] = ()  # These members have not been restored since it came to rest.
    hook_restore: HookRestore | None = None
