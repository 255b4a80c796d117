"""What the agent and the guard say to each other. See docs/agent-protocol.md."""

import base64
import hashlib
from dataclasses import dataclass, field
from typing import Dict, List, Literal, Optional, Sequence, Union

VERSION = 1
REVISION = 3
PART_BYTES = 16 << 20
MAX_PARTS = 10_000  # S3 allows no more parts.
MAX_LEFT_OUT = 3

Phase = Literal["booting", "restoring", "running", "held", "beside", "ending"]
Ending = Literal["stop", "terminate"]


@dataclass(frozen=True)
class DeadlineOrder:
    in_seconds: Optional[float]  # None means that there is no deadline.
    ending: Ending


@dataclass(frozen=True)
class SnapshotOrder:
    id: str
    paths: List[str]
    stop_seconds: Optional[float] = None

    @property
    def guard_can_judge(self) -> bool:
        """A guard of the first release sends no `stop_seconds`.

        Such a guard takes any upload as whole, and restores only the job's paths.
        """
        return self.stop_seconds is not None


@dataclass(frozen=True)
class RestoreOrder:
    id: str
    paths: List[str]
    mode: Literal["replace", "fill"]
    url: str
    manifest_url: str
    manifest_sha256: str
    empty: Optional[List[str]] = None


@dataclass(frozen=True)
class Orders:
    protocol: Literal[1]
    interval_seconds: float
    hold: bool
    deadline: Optional[DeadlineOrder] = None  # With None, the guard's last answer stands.
    snapshot: Optional[SnapshotOrder] = None
    restore: Optional[RestoreOrder] = None
    paths: Optional[List[str]] = None  # None means that the guard does not say.
    restore_due: Optional[bool] = None
    stays: Optional[bool] = None  # A command that exits with 0 is not run again.
    exited: Optional[bool] = None  # The command has done so, perhaps in an earlier boot.


@dataclass(frozen=True)
class LeftOut:
    link: str
    target: str


@dataclass(frozen=True)
class SnapshotResult:
    id: str
    state: Literal["uploading", "uploaded", "failed"]
    error: Optional[str] = None
    parts: int = 0
    bytes: int = 0
    files: int = 0
    checksum: Optional[str] = None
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
class Part:
    size: int
    sha256: str


@dataclass(frozen=True)
class Manifest:
    format: Literal[1]
    paths: List[str]
    parts: List[Part]


def checksum(content: Union[bytes, bytearray]) -> str:
    return base64.b64encode(hashlib.sha256(content).digest()).decode()


def composite_checksum(parts: Sequence[Part]) -> str:
    """Returns the checksum that S3 gives to a multipart object."""
    digests = b"".join(base64.b64decode(part.sha256) for part in parts)
    return f"{checksum(digests)}-{len(parts)}"
