"""What the agent and the guard say to each other. See docs/internals/agent-protocol.md."""

import base64
import hashlib
from dataclasses import dataclass, field
from typing import Dict, List, Literal, Optional

VERSION = 1
REVISION = 4
MAX_SNAPSHOT_BYTES = 156 << 30
MAX_LEFT_OUT = 3

Phase = Literal["booting", "restoring", "running", "held", "beside", "ending"]
Ending = Literal["stop", "terminate"]


@dataclass(frozen=True)
class DeadlineOrder:
    in_seconds: Optional[float]  # None means that there is no deadline.
    ending: Ending


@dataclass(frozen=True)
class Parent:
    """An earlier snapshot, whose packs a new one may use again."""

    manifest_url: str
    manifest_sha256: str


@dataclass(frozen=True)
class SnapshotOrder:
    id: str
    paths: List[str]
    stop_seconds: float = 0
    live: bool = False  # The workload runs on.
    before: Optional[List[str]] = None
    parent: Optional[Parent] = None


@dataclass(frozen=True)
class RestoreOrder:
    id: str
    paths: List[str]
    mode: Literal["replace", "fill"]
    manifest_url: str
    manifest_sha256: str
    url: Optional[str] = None  # Only a snapshot of format 1 has one.
    empty: Optional[List[str]] = None
    as_shipped: Optional[Dict[str, str]] = None  # A path with this listing counts as empty.


@dataclass(frozen=True)
class Orders:
    protocol: Literal[1]
    interval_seconds: float
    hold: bool
    revision: int = 1
    deadline: Optional[DeadlineOrder] = None  # With None, the guard's last answer stands.
    snapshot: Optional[SnapshotOrder] = None
    restore: Optional[RestoreOrder] = None
    paths: Optional[List[str]] = None  # None means that the guard does not say.
    restore_due: Optional[bool] = None
    stays: Optional[bool] = None  # A command that exits with 0 is not run again.
    exited: Optional[bool] = None  # The command has done so, perhaps in an earlier boot.
    asks_first: bool = False  # A later boot must wait for the guard's word.


@dataclass(frozen=True)
class LeftOut:
    link: str
    target: str


@dataclass(frozen=True)
class SnapshotResult:
    id: str
    state: Literal["uploading", "uploaded", "failed"]
    error: Optional[str] = None
    bytes: int = 0
    files: int = 0
    index: Optional[str] = None
    paths: List[str] = field(default_factory=list)
    empty: List[str] = field(default_factory=list)
    unclean: Optional[str] = None
    left_out: List[LeftOut] = field(default_factory=list)


@dataclass(frozen=True)
class RestoreResult:
    id: str
    state: Literal["restored", "failed"]
    error: Optional[str] = None
    written: List[str] = field(default_factory=list)


@dataclass(frozen=True)
class SignedUpload:
    url: str
    headers: Dict[str, str]


@dataclass(frozen=True)
class SignedDownloads:
    urls: List[str]


@dataclass(frozen=True)
class Part:
    size: int
    sha256: str


@dataclass(frozen=True)
class Pack:
    name: str  # This is the id of the snapshot that sent the pack, a slash, and its SHA-256 in hex.
    size: int


@dataclass(frozen=True)
class Manifest:
    """Format 1 lists the parts of one archive, and format 2 an index and its packs."""

    format: Literal[1, 2]
    paths: List[str]
    parts: Optional[List[Part]] = None
    index: Optional[Pack] = None
    packs: Optional[List[Pack]] = None


def checksum(content: bytes) -> str:
    return base64.b64encode(hashlib.sha256(content).digest()).decode()
