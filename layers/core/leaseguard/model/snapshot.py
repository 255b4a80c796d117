"""How a job's state is saved, the pending snapshot, and the finished snapshots."""

from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, field_validator, model_validator

from leaseguard.model.launch import NextRun
from leaseguard.model.times import DAY, MINUTE, SECOND, Duration
from leaseguard.model.values import AccountName, Value, shaped

MOST_PARTS = 10_000  # S3 allows no more parts in one upload.
MOST_MEMBERS = 32  # All members report to the job's one table item during a pause.
LEAST_EVERY, MOST_EVERY = 15 * SECOND, 7 * DAY
MAIN = "main"  # This stands for a member with no name: a job's only agent, or its hook.
# A database keeps commits beside its main file, in files with these suffixes.
COMPANIONS = ("-wal", "-journal", ".wal")

# An archive with a flaw is restored only if its snapshot is named, or there is no other.
Flaw = Literal[
    "cut_short",  # The workload was killed while it wrote.
    "torn",  # The workload ran on, and may have been in the middle of a checkpoint.
    "emptied",  # A path had content, and has lost it.
    "unrestored",  # The workload had started without its earlier state.
]


def name_of(member: str) -> str:
    """Returns the member's name without the number that tells namesakes apart."""
    return member.partition(".")[0]


def _check_path(text: str) -> str:
    path = PurePosixPath(text)
    if path.root != "/" or len(path.parts) < 2 or ".." in path.parts or "\0" in text:
        raise ValueError('give an absolute path below the root, such as "/workspace/state"')
    return str(path)


AbsolutePath = Annotated[str, Field(max_length=300), AfterValidator(_check_path)]
Argument = Annotated[str, shaped(r"[^\0]{0,1000}", "give at most 1,000 characters")]


class SnapshotMethod(Value):
    # The agent saves these paths.
    paths: tuple[AbsolutePath, ...] = Field(default=(), max_length=16)
    hook: AccountName | None = None  # This hook of the config saves the job, in place of the agent.
    timeout: Duration = 5 * MINUTE  # A pause for a limit starts this much early.
    every: Duration | None = Field(None, description="Save it this often while it runs.")
    before: tuple[Argument, ...] = Field(
        (), max_length=32, description="A command that the agent runs before each snapshot."
    )
    keep_gb: int = Field(100, ge=0, le=100_000, description="History is thinned to this size.")

    @field_validator("before", mode="before")
    @classmethod
    def _a_list(cls, command: object) -> object:
        if isinstance(command, str):
            raise ValueError('give a list, such as ["python", "checkpoint.py"]; no shell runs it')
        return command

    @model_validator(mode="after")
    def _one(self) -> Self:
        if self.every and not LEAST_EVERY <= self.every <= MOST_EVERY:
            raise ValueError('every: give a time from "15s" to "7d"')
        if self.before and self.hook:
            raise ValueError("before: is run by the agent, and a hook needs none; remove it")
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
    index: str | None = None  # An upload in packs has this, and no parts and no checksum.
    paths: tuple[str, ...]
    empty: tuple[str, ...] = ()
    unclean: str | None = None
    left_out: tuple[LeftOut, ...] = ()


class Archive(Value):
    """One member's verified part of a snapshot."""

    member: str = MAIN
    bytes: int
    files: int | None = None
    checksum: str | None = None
    manifest_sha256: str | None = None
    reference: str | None = None  # This is a hook's own name for the archive.
    paths: tuple[str, ...] = ()
    empty: tuple[str, ...] = ()
    flaw: Flaw | None = None
    inherits: str | None = None  # The member's older archives are under this name.
    # Only an archive in packs has these: the size of its packs, and all that its member has sent.
    packed_bytes: int | None = None
    sent_bytes: int = 0

    @property
    def filled(self) -> set[str]:
        """Returns the paths that have content."""
        return set(self.paths) - set(self.empty)


class Parent(Value):
    """The archive whose packs a new one may use again."""

    snapshot: str
    member: str
    manifest_sha256: str
    sent_bytes: int


class Save(Value):
    """One member's part of the pending snapshot."""

    member: str = MAIN
    rental: str | None = None  # This is None for a hook, which saves all the rentals.
    upload_id: str | None = None  # An agent of the first release uploads one archive, in parts.
    in_packs: bool = False
    parent: Parent | None = None
    waits_for: str | None = None  # This says why the agent puts a routine snapshot off.
    boot: str | None = None
    upload: Upload | None = None
    archive: Archive | None = None
    error: str | None = None
    # The member last reported at this time that its workload is still frozen.
    frozen_at: datetime | None = None


class PendingSnapshot(Value):
    id: str
    runs: tuple[str, ...]  # The snapshot saves these runs of the rentals.
    rentals: tuple[str, ...]
    started_at: datetime
    deadline: datetime
    keeps_frozen: bool  # A close follows, so the workload must stay frozen.
    begun: bool = False  # The agents or the hook can be given their orders.
    hook_started: bool = False
    trouble: str | None = None  # This says why the hook last failed to answer.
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
    seconds: int  # The snapshot took this long.
    # The snapshot was to save all these members, and each maps to its rental.
    members: dict[str, str | None]
    archives: tuple[Archive, ...]
    gap: str | None = None  # This says why the snapshot is not clean, and so warrants no close.
    kept_until: datetime | None = None  # Somebody is downloading the snapshot.

    @property
    def is_sound(self) -> bool:
        return self.gap is None and not any(archive.flaw for archive in self.archives)

    @property
    def is_live(self) -> bool:
        """Returns whether the workload ran on, which leaves what a power cut would."""
        return self.cause == "routine"

    def archive_of(self, member: str | None) -> Archive | None:
        return next((archive for archive in self.archives if archive.member == member), None)


class Rollback(Value):
    """The owner's choice of a snapshot over those taken between it and `at`."""

    snapshot: str
    at: datetime


class HookRestore(Value):
    """A restore that the job's hook has yet to confirm."""

    id: str
    snapshot: str
    rentals: tuple[str, ...]
    deadline: datetime
    asked: bool = False
    ask_by: datetime | None = None  # A restore that began after this time would overwrite new work.


class SaveRequest(Value):
    """The body of `POST /v1/jobs/{id}/snapshot` and `/pause`."""

    accept: StrictBool = False


class SnapshotFailure(Value):
    at: datetime
    cause: str
    error: str
    count: int = 1
    suspect: bool = False  # The snapshot would have passed with the owner's `accept`.
    next_run: NextRun | None = None  # The snapshot was for this move.


class Routine(Value):
    """The snapshots that `every` asks for, in the job's present run."""

    since: datetime
    failure: SnapshotFailure | None = None
