"""Protocol 1 between the agent and the guard. Images outlive stacks, so it may only grow."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from leaseguard.model.packs import MOST_PACK_BYTES, PackName
from leaseguard.model.snapshot import MOST_PARTS
from leaseguard.model.values import Foreign, MemberName, RentalId, Value, shaped
from leaseguard.model.workload import NO_WORK, AgentWork

REVISION = 4  # From this revision on, an agent uploads packs, and can save a running workload.

Id = Annotated[str, Field(max_length=64)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
# More than this would overflow a date.
Seconds = Annotated[Count, AfterValidator(lambda seconds: min(seconds, 10**9))]


Path = Annotated[str, Field(max_length=320)]
Paths = Annotated[tuple[Path, ...], Field(max_length=64)]
Listings = Annotated[dict[Path, Id], Field(max_length=16)]


class _Message(Value):
    model_config = ConfigDict(extra="ignore")  # The other side may be a later release.


class LeftOutReport(_Message):
    link: Foreign
    target: Foreign


class SnapshotReport(_Message):
    id: Id
    state: Literal["uploading", "uploaded", "failed"]
    error: Foreign | None = None
    parts: Count = 0
    bytes: Count = 0
    files: Count = 0
    checksum: Id | None = None
    index: PackName | None = None
    paths: Paths | None = None
    empty: Paths = ()
    unclean: Foreign | None = None
    left_out: tuple[LeftOutReport, ...] = Field(default=(), max_length=3)


class RestoreReport(_Message):
    id: Id
    state: Literal["restored", "failed"]
    error: Foreign | None = None
    written: Paths | None = None


class Sender(_Message):
    rental: RentalId
    member: MemberName | None = None
    boot: Id

    @property
    def key(self) -> str:
        return _key(self.rental, self.member)


class Report(Sender):
    protocol: Literal[1]
    revision: Count = 1
    volumes: Count | None = None
    empty_at_start: Paths | None = None
    found: Listings | None = None
    changed: Paths = ()
    uptime_seconds: Seconds = 0
    phase: Literal["booting", "restoring", "running", "held", "beside", "ending"]
    snapshot: SnapshotReport | None = None
    restore: RestoreReport | None = None
    restored_before: RestoreReport | None = None  # An earlier boot did this.
    complaints: tuple[Foreign, ...] = Field(default=(), max_length=5)
    # The command ended by itself with this code.
    exit_code: Annotated[int, Field(ge=0, le=1000)] | None = None
    leaving: bool = False  # The agent was told to leave, so its end is no failure.
    quiet_seconds: Seconds | None = None  # None means that the agent cannot tell.


class Deadline(_Message):
    # The time is relative, since a pod's clock may be wrong. None means there is no deadline.
    in_seconds: float | None
    ending: Literal["stop", "terminate"]


class ParentOrder(_Message):
    manifest_url: str
    manifest_sha256: str


class SnapshotOrder(_Message):
    id: str
    paths: tuple[str, ...]
    stop_seconds: float
    live: bool = False
    before: tuple[str, ...] = ()
    parent: ParentOrder | None = None


class RestoreOrder(_Message):
    id: str
    paths: tuple[str, ...]
    empty: tuple[str, ...]
    as_shipped: dict[str, str] = Field(default_factory=dict)
    mode: Literal["replace", "fill"]
    url: str | None  # An archive in packs has none.
    manifest_url: str
    manifest_sha256: str


class Orders(_Message):
    protocol: Literal[1] = 1
    revision: int = REVISION
    interval_seconds: float
    deadline: Deadline | None  # None tells the agent to keep the deadline that it has.
    hold: bool
    snapshot: SnapshotOrder | None
    paths: tuple[str, ...] = ()
    restore: RestoreOrder | None = None
    restore_due: bool = False
    # With None in these two, the agent goes by its environment and by its own state.
    stays: bool | None = None  # A command that exits with 0 is not run again.
    exited: bool | None = None  # The command has done so already.
    # The job may go on elsewhere, so a later boot must wait for the guard's word.
    asks_first: bool = False


class PartRequest(Sender):
    number: Annotated[int, Field(ge=1, le=MOST_PARTS)]
    size: Annotated[int, Field(ge=1, le=64 * 2**20)]
    sha256: Annotated[str, shaped(r"[A-Za-z0-9+/]{43}=", "give the part's SHA-256 in base64")]


class PackRequest(Sender):
    size: Annotated[int, Field(ge=1, le=MOST_PACK_BYTES)]
    sha256: Annotated[str, shaped("[0-9a-f]{64}", "give the pack's SHA-256 in hex")]


class PackNames(_Message):
    names: tuple[PackName, ...] = Field(max_length=100)


class PackUrls(_Message):
    urls: tuple[str, ...]


class PartUrl(_Message):
    url: str
    headers: dict[str, str]


class AgentSeen(Value):
    """What the guard remembers of one agent."""

    rental: str
    name: str | None = None  # The agent reports under this name.
    heard_at: datetime
    complaints: tuple[str, ...] = ()
    deadline_at: datetime | None = None  # The guard last gave the agent this deadline.
    boot: str | None = None
    boot_since: datetime | None = None
    work: AgentWork = NO_WORK

    # The guard keeps the remaining fields only for a job with snapshot paths.
    member: str | None = None  # The agent's archives are stored under this name, on any rental.
    # The agent is restored from this member's archives until it has its own.
    inherits: str | None = None
    # The agent's service may be gone, so the agent counts only once it reports again.
    replaced: bool = False
    beside: bool = False
    revision: int = 1
    volumes: int | None = None  # The snapshot paths cover this many persistent volumes.
    earlier_boots: tuple[str, ...] = ()
    twin_at: datetime | None = None  # A second live container last used the agent's name then.
    # This boot was the last to freeze its workload, or to be told to.
    frozen_boot: str | None = None
    # The agent's lease was not the job's at first, and may contain other work.
    came_used: bool = False
    has_run: bool = False  # The agent's disk may contain work that no snapshot has.
    started_boot: str | None = None  # The guard knows what state this boot's workload started with.
    restored: bool = False  # This is reset when the job comes to rest.
    restore_error: str | None = None
    started_empty: bool = False
    # The paths had these listings before the workload's first start, and some have changed since.
    first_found: dict[str, str] = Field(default_factory=dict)
    changed: tuple[str, ...] = ()
    # People were last warned at this time that a restart had cost work.
    warned_at: datetime | None = None

    @property
    def key(self) -> str:
        return _key(self.rental, self.name)

    def __str__(self) -> str:
        return f"{self.name} in {self.rental}" if self.name else self.rental


def _key(rental: str, name: str | None) -> str:
    return f"{rental}/{name}" if name else rental
