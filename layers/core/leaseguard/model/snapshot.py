"""How a job's state is saved, the attempt under way, and the snapshots that came of them."""

from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from leaseguard.model.times import MINUTE, Duration
from leaseguard.model.values import AccountName, Value

MOST_PARTS = 10_000  # S3's limit


def _check_path(text: str) -> str:
    path = PurePosixPath(text)
    if path.root != "/" or len(path.parts) < 2 or ".." in path.parts or "\0" in text:
        raise ValueError('give an absolute path below the root, such as "/workspace/state"')
    return str(path)


AbsolutePath = Annotated[str, Field(max_length=300), AfterValidator(_check_path)]


class SnapshotMethod(Value):
    paths: tuple[AbsolutePath, ...] = Field(default=(), max_length=16)  # saved by the agent
    hook: AccountName | None = None  # or by this hook of the config
    timeout: Duration = 5 * MINUTE  # a limit starts its pause this much early

    @model_validator(mode="after")
    def _one(self) -> Self:
        if bool(self.paths) == bool(self.hook):
            raise ValueError("give either paths or hook")
        paths = [PurePosixPath(path) for path in self.paths]
        if any(a is not b and a.is_relative_to(b) for a in paths for b in paths):
            raise ValueError("one of the paths lies within another; give the outer one alone")
        return self


class Upload(Value):
    """What the agent says that it sent. The guard checks it against S3."""

    parts: int
    bytes: int
    files: int
    checksum: str


class Attempt(Value):
    id: str
    runs: tuple[str, ...]  # which run of which rentals it saves
    rentals: tuple[str, ...]
    started_at: datetime
    deadline: datetime
    holds: bool  # a close follows, so the workload must stay held
    begun: bool = False  # the agent or the hook has its orders
    hook_started: bool = False
    trouble: str | None = None  # the hook's last failure to answer
    upload_id: str | None = None
    boot: str | None = None
    upload: Upload | None = None
    verified_at: datetime | None = None
    held_at: datetime | None = None  # the last word that the workload is still held


class Snapshot(Value):
    id: str
    created_at: datetime
    cause: str
    rentals: tuple[str, ...]
    bytes: int
    seconds: int  # that it took
    files: int | None = None
    checksum: str | None = None
    manifest_sha256: str | None = None
    reference: str | None = None  # a hook's own name for it


class SnapshotFailure(Value):
    at: datetime
    cause: str
    error: str
    count: int = 1
