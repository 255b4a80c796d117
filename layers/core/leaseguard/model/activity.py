"""The one piece of work that a workflow is doing for a job, or for a rental that has no job."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from leaseguard.model.launch import Resume
from leaseguard.model.snapshot import PendingSnapshot
from leaseguard.model.values import Value

Leak = Literal["orphan", "locked_deposit"]
Limit = Literal["cap", "runtime", "collect", "crashes", "unused", "exit"]
CloseCause = Literal["pause", "failed_resume", "finish", "asked"] | Limit | Leak

WORKLESS = ("unused", "exit")  # The owner has asked that a job end once it has no more work.
LIMITS = ("cap", "runtime", "collect", "crashes", *WORKLESS)
CLOSING_CAUSES = (*LIMITS, "pause")  # A close follows a snapshot that has one of these causes.

# The guard closes nothing without a warrant.
Warrant = Literal["verified", "hard_limit", "discard"]


class Circumstances(Value):
    """The conditions that a parked close may be waiting on."""

    is_held: bool
    is_readable: bool
    push: str


class Parking(Value):
    """The mark of a workflow that ended on purpose. A tick starts another when there is reason."""

    generation: int
    circumstances: Circumstances
    until: datetime | None  # This is None while the hold is on.


class _Activity(Value):
    tag: str
    due_at: datetime
    parking: Parking | None = None

    @model_serializer(mode="wrap")
    def _with_tag(self, dump: SerializerFunctionWrapHandler) -> Any:
        """Adds the tag, which the store would leave out because it is a default."""
        return {"tag": self.tag} | dump(self)


class Timer(_Activity):
    """A wait until the job must be ended for a limit, or is due to be saved or run again."""

    tag: Literal["timer"] = "timer"
    cause: Limit | Literal["routine", "next_run"]


class Saving(_Activity):
    tag: Literal["saving"] = "saving"
    cause: Literal["snapshot", "rescue", "routine", "pause"] | Limit
    accept: bool = False  # The owner vouches for the paths as they are.
    # This is None until the workflow has begun the snapshot.
    pending: PendingSnapshot | None = None

    @property
    def closes(self) -> bool:
        return self.cause in CLOSING_CAUSES


class HookCall(_Activity):
    """A call to the job's hook. A hook may never answer, so any other activity may replace this."""

    tag: Literal["hook_call"] = "hook_call"
    cause: Literal["release", "restore"]


class Resuming(_Activity):
    tag: Literal["resuming"] = "resuming"
    cause: Literal["resume"] = "resume"
    resume: Resume


class LeakCheck(_Activity):
    """A last check of a leak whose notice has run out, before the workflow closes the rental."""

    tag: Literal["leak_check"] = "leak_check"
    cause: Leak


class Closing(_Activity):
    """A close that cannot be taken back. The guard committed to close at `due_at`."""

    tag: Literal["closing"] = "closing"
    cause: CloseCause
    warrant: Warrant
    rentals: tuple[str, ...] = ()
    is_widened: bool = False  # Rentals have joined the close, and no snapshot covers them.
    discard: bool = False  # The close erases the disks too.
    resume: Resume | None = None  # The close undoes this resume, which has failed.
    is_unread: bool = False  # The read before the close failed, and none has succeeded since.
    error: str | None = None  # The last try to close failed with this error.
    key_refused: bool = False  # The last try failed because the key was refused.

    def keeps_disk(self, can_stop: bool) -> bool:
        return can_stop and not self.discard

    def is_done_with(self, state: str, can_stop: bool) -> bool:
        return state == "ended" or (state == "stopped" and self.keeps_disk(can_stop))


Activity = Annotated[
    Timer | Saving | HookCall | Resuming | LeakCheck | Closing, Field(discriminator="tag")
]
