"""How a job's state is saved, the attempt under way, and the snapshots that came of them."""

from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from leaseguard.model.times import MINUTE, Duration
from leaseguard.model.values import AccountName, Value

MOST_PARTS = 10_000  # S3's limit
MOST_MEMBERS = 32  # All of them report to the job's one table item during a pause.
MAIN = "main"  # The member that has no name: a job's only agent, or its hook.
COMPANIONS = ("-wal", "-journal", ".wal")  # A database keeps commits in these beside its file.

# An archive with a flaw is restored only if its snapshot is named, or there is no other.
Flaw = Literal[
    "cut_short",  # The workload was killed while it wrote.
    "emptied",  # A path had content, and has lost it.
    "unrestored",  # The workload had started without its earlier state.
]


def name_of(member: str) -> str:
    """Without the number that tells namesakes apart."""
    return member.partition(".")[0]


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


class LeftOut(Value):
    """A symlink that leads out of the job's paths, to data that a close would erase."""

    link: str
    target: str


class Upload(Value):
    """What the agent says that it sent. The guard checks it against S3."""

    parts: int
    bytes: int
    files: int
    checksum: str
    paths: tuple[str, ...]
    empty: tuple[str, ...] = ()
    unclean: str | None = None
    left_out: tuple[LeftOut, ...] = ()


class Archive(Value):
    """One member's part of a snapshot, verified."""

    member: str = MAIN
    bytes: int
    files: int | None = None
    checksum: str | None = None
    manifest_sha256: str | None = None
    reference: str | None = None  # A hook's own name for it.
    paths: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()
    flaw: Flaw | None = None

    @property
    def filled(self) -> set[str]:
        """The paths that have content."""
        return set(self.paths) - set(self.empty)


class Save(Value):
    """One member's part of an attempt."""

    member: str = MAIN
    rental: str | None = None  # A hook saves all of them.
    upload_id: str | None = None
    boot: str | None = None
    upload: Upload | None = None
    archive: Archive | None = None
    error: str | None = None
    frozen_at: datetime | None = None  # It last said then that its workload is still held.


class PendingSnapshot(Value):
    id: str
    runs: tuple[str, ...]  # which run of which rentals it saves
    rentals: tuple[str, ...]
    started_at: datetime
    deadline: datetime
    keeps_frozen: bool  # a close follows, so the workload must stay held
    begun: bool = False  # the agents or the hook can be given their orders
    hook_started: bool = False
    trouble: str | None = None  # the hook's last failure to answer
    saves: tuple[Save, ...] = ()
    verified_at: datetime | None = None

    def save_of(self, member: str | None) -> Save | None:
        return next((save for save in self.saves if save.member == member), None)

    def with_save(self, new: Save) -> Self:
        saves = {save.member: save for save in (*self.saves, new)}
        return self.replace(saves=tuple(saves.values()))


class Snapshot(Value):
    id: str
    created_at: datetime
    cause: str
    rentals: tuple[str, ...]
    seconds: int  # that it took
    members: dict[str, str | None]  # All that it was to save, each with its rental.
    archives: tuple[Archive, ...]
    gap: str | None = None  # Why it is not clean, and so warrants no close.

    def archive_of(self, member: str | None) -> Archive | None:
        return next((archive for archive in self.archives if archive.member == member), None)


class Rollback(Value):
    """The owner has chosen this snapshot over those taken between it and `at`."""

    snapshot: str
    at: datetime


class HookRestore(Value):
    """A restore that the job's hook has yet to confirm."""

    id: str
    snapshot: str
    rentals: tuple[str, ...]
    deadline: datetime
    asked: bool = False
    ask_by: datetime | None = None  # Any later, it would overwrite new work.


class SaveRequest(Value):
    """The body of `POST /v1/jobs/{id}/snapshot` and `/pause`."""

    accept: StrictBool = False


class SnapshotFailure(Value):
    at: datetime
    cause: str
    error: str
    count: int = 1
    suspect: bool = False  # It would have passed with the owner's `accept`.
