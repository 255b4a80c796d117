"""The public JSON documents. What is unknown is null."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field, JsonValue

from leaseguard.model.event import Event
from leaseguard.model.money import ZERO, Money, Usd
from leaseguard.model.remedy import Remedy
from leaseguard.model.times import Duration
from leaseguard.model.values import Value
from leaseguard.model.words import Act, AtLimit, JobKind, JobState, OnExit, Scope, Workload

Health = Literal["ok", "at_risk", "down", "unknown"]
SubjectKind = Literal["job", "rental"]


class Document(Value):
    # A client must read the answers of a later stack.
    model_config = ConfigDict(extra="ignore")


class AccountStatus(Document):
    name: str
    provider: str
    readable: bool
    read_at: datetime | None
    rate_usd_per_hour: Usd | None
    balance_usd: Usd | None
    runway_seconds: int | None


class RentalStatus(Document):
    account: str
    id: str
    kind: str | None
    name: str | None
    state: str | None
    billing: bool | None
    job: str | None
    protected: str | None  # This is the note that protects the rental.
    has_disk: bool | None
    can_stop: bool = False
    stop_keeps_all: bool = False
    is_prepaid: bool = False
    has_volume: bool = False
    is_storage: bool = False
    holds_deposit: bool = False
    closing: bool
    started_at: datetime | None = None  # The present or last run began at this time.
    created_at: datetime | None = None
    cost_usd: Usd | None = Field(None, description="What it has cost so far, in all its runs.")
    cost_is_whole: bool = Field(True, description="If false, it may have cost more.")
    workload: Workload | None = Field(
        None, description="By the provider's samples, unless an open finding says more."
    )
    sampled: bool | None = Field(None, description="False if the call budget leaves it out.")
    rate_usd_per_hour: Usd | None = None
    remaining_usd: Usd | None = None
    remaining: Money | None = None
    runway_seconds: int | None = None


class ProtectedRental(RentalStatus):
    # This says which limits can still end the rental, and how to lift them.
    caveat: str | None = None


class FindingStatus(Document):
    id: str
    kind: str
    account: str
    rental: str | None
    job: str | None
    urgent: bool
    opened_at: datetime | None
    snoozed_until: datetime | None
    message: str
    summary: str = Field("", description="The message without the figures that follow here.")
    runs_out_at: datetime | None = None
    usd_per_hour: Usd | None = None
    cost_usd: Usd | None = None
    action: str
    remedies: tuple[Remedy, ...] = ()


class FindingPage(Document):
    findings: list[FindingStatus]
    next: str | None


class PolicyOutlook(Document):
    """What a policy would do to one rental, if it were pushed now."""

    rental: str
    at: datetime | None  # The rental would reach its cap or its runtime then.
    message: str


class PolicyStatus(Document):
    name: str
    account: str
    act: Act
    rentals: list[PolicyOutlook]
    warnings: list[str]


class Status(Document):
    at: datetime
    accounts: list[AccountStatus]
    rentals: list[RentalStatus]
    findings: list[FindingStatus]
    next: str | None = None


class Check(Status):
    """The outcome of `leaseguard check`."""

    policies: list[PolicyStatus]


class JobRentalStatus(Document):
    id: str
    account: str | None = None
    state: str
    spent_usd: Usd | None
    rate_usd_per_hour: Usd | None
    reason: str | None
    can_stop: bool = False
    # The newest snapshot of this open rental was taken at this time.
    snapshot_at: datetime | None = None
    snapshot_caveat: str | None = None  # This says what that snapshot leaves out.


class MethodStatus(Document):
    paths: tuple[str, ...]
    hook: str | None
    timeout: Duration
    every: Duration | None = None
    before: tuple[str, ...] = ()
    keep_gb: int = 100


class RecoverStatus(Document):
    max_per_day: int
    accounts: tuple[str, ...]


class MemberStatus(Document):
    name: str
    rental: str
    heard_at: datetime


class JobStatus(Document):
    id: str
    account: str
    tenant: str | None
    kind: JobKind
    state: JobState
    reason: str | None
    health: Health
    workload: Workload = "unknown"
    policy: str | None = Field(None, description="The policy that registered the job.")
    observed_at: datetime | None
    created_at: datetime
    spent_usd: Usd | None  # This is the best estimate.
    spent_min_usd: Usd | None = None
    spent_max_usd: Usd | None = None
    cap_usd: Usd | None
    max_runtime: Duration | None
    rate_usd_per_hour: Usd | None
    estimate_usd: Usd | None
    limit: Literal["hard", "soft"] | None
    limit_wins: bool | None = None
    max_crashes: int | None = None
    on_exit: OnExit = "tell"
    unused_after: Duration | None = None
    at_limit: AtLimit | None = None
    at_stake: str | None = None  # This says in words what the job's limit keeps and erases.
    pauses_at: datetime | None
    stops_at: datetime | None
    snapshot_method: MethodStatus | None = None
    snapshot: str | None  # A restore starts from this snapshot.
    snapshot_at: datetime | None = None
    snapshotting: bool
    snapshot_error: str | None
    agent_heard_at: datetime | None
    members: tuple[MemberStatus, ...] = ()
    awaits_deploy: bool = False  # The job's resume needs a rental from the owner.
    recover: RecoverStatus | None = None
    next_run: Literal["loss", "reclaim", "move"] | None = Field(
        None, description="Why the guard is about to run the job again, or is doing so."
    )
    labels: dict[str, str] = Field(default_factory=dict)
    attempts: int
    rentals: list[str]
    meters: list[JobRentalStatus]

    @property
    def is_settled(self) -> bool:
        """Returns whether no pause, resume, move, snapshot or close is under way."""
        is_busy = self.snapshotting or self.next_run == "move"
        return self.state not in ("pausing", "closing", "resuming") and not is_busy


class ChangedJob(JobStatus):
    warnings: tuple[str, ...] = ()


class Admission(ChangedJob):
    pod_env: dict[str, str]


class JobPage(Document):
    jobs: list[JobStatus]
    next: str | None


class PublicEvent(Event):
    model_config = ConfigDict(extra="ignore")

    version: Literal[1] = 1
    id: str
    link: str | None = Field(None, description="Its subject on the status page.")


class EventPage(Document):
    events: list[PublicEvent]
    next: str  # A client passes this as `after`, even when the page is empty.


class NextStep(Document):
    what: str
    at: datetime | None = None  # Null means from now on, or at no set time.


class Story(Document):
    at: datetime
    job: JobStatus | None  # A rental's history has this too, if the rental has a job.
    rental: RentalStatus | None  # This is null in a job's history.
    findings: list[FindingStatus]
    events: list[PublicEvent]  # These are the latest events, with the oldest first.
    earlier_events: bool  # Some earlier events were left out.
    next: list[NextStep]


class InventoryStatus(Document):
    account: str
    as_of: datetime
    count: int


class ArchiveStatus(Document):
    member: str
    bytes: int
    files: int | None
    flaw: str | None


class SnapshotStatus(Document):
    """With several members, `checksum` and `manifest_sha256` are null except in a download."""

    id: str
    created_at: datetime
    cause: str
    rentals: tuple[str, ...]
    bytes: int
    seconds: int
    files: int | None
    checksum: str | None
    manifest_sha256: str | None
    reference: str | None
    clean: bool = True
    problem: str | None = None
    members: tuple[ArchiveStatus, ...] = ()


class SnapshotList(Document):
    snapshots: list[SnapshotStatus]


class SnapshotDownload(SnapshotStatus):
    url: str | None = Field(description="Null only with `packs=true`, for an archive in packs.")
    manifest_url: str
    expires_at: datetime


class QuoteStatus(Document):
    id: str
    expires_at: datetime
    baseline: str
    based_on_jobs: int
    rate_usd_per_hour: Usd
    base_usd: Usd
    estimate_usd: Usd
    estimate_seconds: int
    default_cap_usd: Usd
    arithmetic: list[str]


class SampleStatus(Document):
    job: str
    estimated_usd: Usd
    actual_usd: Usd


class Accuracy(Document):
    baseline: str
    signature: JsonValue
    gpu: str
    median_error_percent: float | None
    jobs: list[SampleStatus]


class AccuracyReport(Document):
    signatures: list[Accuracy]
    next: str | None = None


class LineStatus(Document):
    job: str
    tenant: str | None
    account: str
    state: str
    estimate_usd: Usd | None
    cap_usd: Usd | None
    spent_usd: Usd | None
    held_usd: Usd
    deposited_usd: Usd
    refunded_usd: Usd
    stopped_by: str | None
    # The truth is within this amount of `spent_usd`. Null means that no bound is known.
    uncertain_usd: Usd | None = ZERO
    is_final: bool = False  # Neither a read nor the bill has more to tell.
    earlier_usd: Usd = ZERO  # The job's pods had cost this much before they joined the job.
    labels: dict[str, str] = Field(default_factory=dict)
    rental: str | None = Field(None, description="A policy registered the job for this rental.")


class TenantStatus(Document):
    id: str
    month: str
    monthly_cap_usd: Usd
    require_quote: bool
    spent_usd: Usd
    held_usd: Usd
    left_usd: Usd | None  # This is null for any month but the present one.
    jobs: list[LineStatus]
    next: str | None = None  # This cursor leads to more jobs.


class TenantList(Document):
    """A page of tenants, without their `jobs`."""

    tenants: list[TenantStatus]
    next: str | None = None


class GroupTotal(Document):
    value: str | None  # Null stands for the jobs that lack the label.
    jobs: int
    spent_usd: Usd
    uncertain_usd: Usd | None
    earlier_usd: Usd
    is_final: bool
    rentals: int = Field(0, description="Rentals with no job, whose cost is in `spent_usd` too.")


class RentalSpend(Document):
    """A rental's cost in a month, by the provider's own figures."""

    account: str
    id: str
    name: str | None
    job: str | None  # This is the last job that had the rental.
    spent_usd: Usd
    labels: dict[str, str]
    created_at: datetime | None


class TenantTotal(Document):
    tenant: str | None  # Null stands for the jobs that have no tenant.
    jobs: int
    spent_usd: Usd
    held_usd: Usd
    deposited_usd: Usd
    refunded_usd: Usd


class AccountGap(Document):
    account: str
    jobs_usd: Usd
    provider_usd: Usd | None  # The provider's figure is for the covered days only.
    gap_usd: Usd | None  # The provider counts this much that no job counts.
    days_covered: int
    days: int  # This many days of the month have begun.


class Report(Document):
    """Each page repeats `accounts`, and goes on with `tenants`, `groups`, `lines` and `rentals`."""

    month: str
    at: datetime
    accounts: list[AccountGap]
    tenants: list[TenantTotal]
    by: str | None = None
    groups: list[GroupTotal] = Field(default_factory=list)
    lines: list[LineStatus]
    rentals: list[RentalSpend] = Field(default_factory=list)
    damaged_records: int  # These records cannot be opened, and are in no sum.
    next: str | None = None


class TokenStatus(Document):
    id: str
    name: str
    scope: Scope
    created_at: datetime
    expires_at: datetime | None = Field(None, description="Only a device's token expires.")


class IssuedToken(TokenStatus):
    token: str = Field(repr=False)  # This is the secret itself.


class SignInLink(Document):
    url: str = Field(repr=False)  # Its fragment is the code.
    scope: Scope
    expires_at: datetime


class TokenList(Document):
    tokens: list[TokenStatus]
    next: str | None = None


class Problem(Document):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


class BrakeStatus(Document):
    account: str
    on: bool
    released_at: datetime | None


class HoldStatus(Document):
    on: bool
    since: datetime | None
    note: str | None
