"""Protocol 1 between the agent and the guard. Images outlive stacks, so it only ever grows."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from leaseguard.model.snapshot import MOST_PARTS
from leaseguard.model.values import Foreign, RentalId, Value, shaped

Id = Annotated[str, Field(max_length=64)]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class _Message(Value):
    model_config = ConfigDict(extra="ignore")  # from, or to, a later release


class SnapshotReport(_Message):
    id: Id
    state: Literal["uploading", "uploaded", "failed"]
    error: Foreign | None = None
    parts: Count = 0
    bytes: Count = 0
    files: Count = 0
    checksum: Id | None = None


class RestoreReport(_Message):
    id: Id
    state: Literal["restored", "failed"]
    error: Foreign | None = None


class Report(_Message):
    protocol: Literal[1]
    rental: RentalId
    boot: Id
    uptime_seconds: Count = 0
    phase: Literal["booting", "restoring", "running", "held", "beside", "ending"]
    snapshot: SnapshotReport | None = None
    restore: RestoreReport | None = None
    complaints: tuple[Foreign, ...] = Field(default=(), max_length=5)


class Deadline(_Message):
    in_seconds: float | None  # relative, since a pod's clock may be wrong; None: there is none
    ending: Literal["stop", "terminate"]


class SnapshotOrder(_Message):
    id: str
    paths: tuple[str, ...]


class RestoreOrder(SnapshotOrder):
    mode: Literal["replace", "fill"]
    url: str
    manifest_url: str
    manifest_sha256: str


class Orders(_Message):
    protocol: Literal[1] = 1
    interval_seconds: float
    deadline: Deadline | None  # None: no word
    hold: bool
    snapshot: SnapshotOrder | None
    restore: RestoreOrder | None = None


class PartRequest(_Message):
    rental: RentalId
    boot: Id
    number: Annotated[int, Field(ge=1, le=MOST_PARTS)]
    size: Annotated[int, Field(ge=1, le=64 * 2**20)]
    sha256: Annotated[str, shaped(r"[A-Za-z0-9+/]{43}=", "give the part's SHA-256 in base64")]


class PartUrl(_Message):
    url: str
    headers: dict[str, str]


class AgentSeen(Value):
    """What the guard remembers of the agent in one rental."""

    heard_at: datetime
    has_run: bool = False
    held_boot: str | None = None  # the one that last held its workload, or was told to
    complaints: tuple[str, ...] = ()
    deadline_at: datetime | None = None  # as it was last told
