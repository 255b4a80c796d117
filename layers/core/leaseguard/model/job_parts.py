"""The parts of a job. Each has its own writers, and none is ever changed in place."""

from datetime import datetime, timedelta
from decimal import Decimal

from pydantic import Field

from leaseguard.model.charge import Charge, Margin
from leaseguard.model.job_rental import LeftBehind, Origin
from leaseguard.model.job_requests import Registration
from leaseguard.model.launch import NextRun, Recover
from leaseguard.model.money import ZERO
from leaseguard.model.quote import Estimate
from leaseguard.model.snapshot import (
    HookRestore,
    Rollback,
    Routine,
    Snapshot,
    SnapshotFailure,
    SnapshotMethod,
)
from leaseguard.model.tenant import StoppedBy, Totals
from leaseguard.model.times import Duration
from leaseguard.model.values import Value
from leaseguard.model.words import OnExit
from leaseguard.model.workload import NO_FAILURES, Failures, UnusedOrder


class Admission(Value):
    """The job as first registered. It never changes, so a repeat can be told from a change."""

    registration: Registration
    launch_digest: str | None = None
    estimate: Estimate | None = None


class Terms(Value):
    """What the owner sets for a job."""

    cap_usd: Decimal | None
    max_runtime: Duration | None
    limit_wins: bool
    runtime_is_default: bool = False
    tenant: str | None = None
    snapshot_method: SnapshotMethod | None = None
    launch_digest: str | None = None
    # The launch is for these providers. Format 1 had only one, which was the job's own.
    launch_for: tuple[str, ...] = ()
    # A rental of the launch pays at most this for a GB of traffic, by provider.
    traffic_prices: dict[str, Decimal] = Field(default_factory=dict)
    recover: Recover | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    max_crashes: int | None = None
    on_exit: OnExit = "tell"
    unused_after: Duration | None = None


_NO_SHARE = Totals()  # All jobs share this value, whereas a plain default would be copied for each.


class Spend(Value):
    """What the meters and the bill say that a job has spent. The dicts are keyed by UTC month."""

    banked_usd: dict[str, Decimal] = Field(default_factory=dict)
    # These are the margins of `banked_usd`.
    margins: dict[str, Margin] = Field(default_factory=dict)
    # The job's pods cost this much before they joined the job.
    earlier_usd: dict[str, Decimal] = Field(default_factory=dict)
    deposited_usd: dict[str, Decimal] = Field(default_factory=dict)
    refunded_usd: dict[str, Decimal] = Field(default_factory=dict)
    # The job had spent this much in each account when it left that account.
    left_usd: dict[str, dict[str, Decimal]] = Field(default_factory=dict)
    new_charges: tuple[tuple[str, Charge], ...] = Field(default=(), exclude=True)
    last_rate_usd_per_hour: Decimal = ZERO
    passed_cap_usd: Decimal | None = None  # The owner knows that the job has passed this cap.
    # The tenant's totals include this much for the job.
    tenant_share: Totals = Field(default_factory=lambda: _NO_SHARE)
    granted_usd: Decimal | None = None  # The tenant had only this much room for the job.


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
    """How a job's rentals start."""

    attempts: int = 1
    runs: int = 0  # The job has begun running this many times.
    launch_by: datetime | None = None
    # The owner has been free to launch since this time, and no new run has been seen.
    attempt_at: datetime | None = None
    expected: Expected | None = None
    churned_at: datetime | None = None  # The job's rentals last came and went quickly at this time.
    relaunches: Relaunches | None = None
    recovered_at: tuple[datetime, ...] = ()  # These recoveries began within a day of the last.
    # The guard has launched these in a recovery, and the owner has yet to name one of them.
    recovered_on: tuple[str, ...] = ()
    reclaim_tried_at: datetime | None = None  # The job last began a move for a reclaim then.
    is_stranded: bool = False  # The job was paused for a reclaim, and could not be run again.
    next_run: NextRun | None = None
    origin: Origin | None = None
    # The records of these rentals are freed in the transaction that stores the job.
    leaving: tuple[LeftBehind, ...] = Field(default=(), exclude=True)


class Finishing(Value):
    """The owner's call to finish, which also covers rentals that no read had shown by then."""

    at: datetime
    discard: bool = False
    left_running: tuple[str, ...] = ()  # These were seen only later, and may hold unsaved state.


class Stops(Value):
    """How a job's rentals end."""

    # The guard ends the job this much early, since other jobs are due too.
    head_start: timedelta = timedelta(0)
    # No limit ends the job before this time, since the hold delayed its pause or a warning is due.
    save_by: datetime | None = None
    stopped_by: StoppedBy | None = None
    last_running: tuple[str, ...] = ()  # These rentals were billing when the job last stopped.
    # The agents of these released rentals still report, and must be told to stand down.
    released: tuple[str, ...] = ()
    given_up: tuple[str, ...] = ()  # The owner has said that it ended these rentals itself.
    finishing: Finishing | None = None
    unused: UnusedOrder | None = None
    crashed_out: bool = False  # `max_crashes` has ended the job, and its owner has yet to answer.
    failures: Failures = NO_FAILURES  # These are of all its rentals, if it has `max_crashes`.
    spared_until: datetime | None = None  # A snooze keeps `unused_after` from acting until then.


class Snapshots(Value):
    """What a job has saved, and what has yet to be restored."""

    kept: tuple[Snapshot, ...] = ()  # The newest snapshot comes last.
    failure: SnapshotFailure | None = None
    # The job's hook may still keep the workload frozen for this snapshot.
    unreleased: str | None = None
    # This snapshot has all that the job had when it last came to rest.
    closed_over: str | None = None
    # The job was saved ahead of the reclaim that is due at this time.
    rescued_for: datetime | None = None
    rollback: Rollback | None = None
    # These members have not been restored since the job came to rest.
    awaited: tuple[str, ...] = ()
    hook_restore: HookRestore | None = None
    routine: Routine | None = None
    accepted: str | None = None  # The owner has vouched for the paths despite this suspicion.
    # The last upload of each of these members was unsound, so its next builds on no other.
    afresh: tuple[str, ...] = ()
