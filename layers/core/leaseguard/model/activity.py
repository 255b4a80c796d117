"""The one piece of work that a workflow is doing for a job, or for a rental that has no job."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from leaseguard.model.launch import Resume
from leaseguard.model.snapshot import PendingSnapshot
from leaseguard.model.values import Value

Leak = Literal["orphan", "locked_deposit"]
Limit = Literal["cap", "runtime", "collect"]
CloseCause = Literal["pause", "failed_resume", "finish", "asked"] | Limit | Leak

LIMITS = ("cap", "runtime", "collect")
CLOSING_CAUSES = (*LIMITS, "pause")  # A close follows a snapshot that has one of these causes.

# Nothing is closed without one of these.
Warrant = Literal["verified", "hard_limit", "discard"]


class Circumstances(Value):
    """What a close that is held up may be waiting for."""

    is_held: bool
    is_readable: bool
    push: str


class Parking(Value):
    """The workflow has ended on purpose. A tick starts another when there is reason to."""

    generation: int
    circumstances: Circumstances
    until: datetime | None  # This is None under the hold.


class _Activity(Value):
    tag: str
    due_at: datetime
    parking: Parking | None = None

    @model_serializer(mode="wrap")
    def _with_tag(self, dump: SerializerFunctionWrapHandler) -> Any:
        """The store leaves defaults out, and the tag is one."""
        return {"tag": self.tag} | dump(self)


class Timer(_Activity):
    """The workflow waits until the job must be saved or closed for a limit."""

    tag: Literal["timer"] = "timer"
    cause: Limit


class Saving(_Activity):
    tag: Literal["saving"] = "saving"
    cause: Literal["snapshot", "rescue", "pause"] | Limit
    accept: bool = False  # The owner vouches for the paths as they are.
    pending: PendingSnapshot | None = (
        None  # This is None until the workflow has begun the snapshot.
    )

    @property
    def closes(self) -> bool:
        return self.cause in CLOSING_CAUSES


class HookCall(_Activity):
    """A hook may never answer, so this gives way to any other activity."""

    tag: Literal["hook_call"] = "hook_call"
    cause: Literal["release", "restore"]


class Resuming(_Activity):
    tag: Literal["resuming"] = "resuming"
    cause: Literal["resume"] = "resume"
    resume: Resume


class LeakCheck(_Activity):
    """A rule's notice has run out. The workflow judges the rental again before it closes it."""

    tag: Literal["leak_check"] = "leak_check"
    cause: Leak


class Closing(_Activity):
    """The close passed its point of no return at `due_at`."""

    tag: Literal["closing"] = "closing"
    cause: CloseCause
    warrant: Warrant
    rentals: tuple[str, ...] = ()
    discard: bool = False  # The disks go too.
    resume: Resume | None = None  # This has failed, and the close undoes it.
    is_unread: bool = False  # The read before it failed, and none has succeeded since.
    error: str | None = None  # The last try to close failed with this.
    key_refused: bool = False  # That try failed for its key.

    def keeps_disk(self, can_stop: bool) -> bool:
        return can_stop and not self.discard

    def is_done_with(self, state: str, can_stop: bool) -> bool:
        return state == "ended" or (state == "stopped" and self.keeps_disk(can_stop))


Activity = Annotated[
    Timer | Saving | HookCall | Resuming | LeakCheck | Closing, Field(discriminator="tag")
]
