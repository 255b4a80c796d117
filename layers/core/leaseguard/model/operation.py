"""Work that a workflow carries out on a job, or on a rental that has no job."""

from datetime import datetime
from typing import Literal

from leaseguard.model.times import utcnow
from leaseguard.model.values import Value

Leak = Literal["orphan", "locked_deposit"]
Limit = Literal["cap", "runtime", "collect"]
Cause = (
    Literal[
        "pause",
        "snapshot",
        "rescue",
        "release",
        "restore",
        "resume",
        "failed_resume",
        "finish",
        "asked",
    ]
    | Limit
    | Leak
)
LIMITS = ("cap", "runtime", "collect")
CLOSING_CAUSES = (*LIMITS, "pause")  # of a snapshot: a close follows it
HOOK_CAUSES = ("release", "restore")  # A hook may never answer, so these give way to any other.

# Nothing is closed without one of these.
Warrant = Literal["verified", "hard_limit", "discard"]


class Circumstances(Value):
    """What a close that is held up may be waiting for."""

    is_held: bool
    is_readable: bool
    push: str


class Parking(Value):
    """Its workflow has ended on purpose. A tick starts another when there is reason to."""

    generation: int
    circumstances: Circumstances
    until: datetime | None  # None under the hold.


class Operation(Value):
    cause: Cause
    due_at: datetime
    discard: bool = False  # disks go too
    accept: bool = False  # The owner vouches for the paths as they are.
    warrant: Warrant | None = None
    closing: tuple[str, ...] = ()  # rental ids, fixed at the point of no return
    closing_since: datetime | None = None
    is_unread: bool = False  # The read before its point of no return failed, and none has since.
    error: str | None = None  # of the last try to close
    key_refused: bool = False  # That try failed for its key.
    parking: Parking | None = None


class Ticket(Value):
    """A workflow's whole input: ids only. A newer generation makes it void."""

    account: str
    job: str | None = None
    rental: str | None = None
    generation: int


class Next(Value):
    """Where the workflow goes from here, and when."""

    step: str
    at: datetime


def then(step: str, at: datetime | None = None) -> Next:
    return Next(step=step, at=(at or utcnow()).replace(microsecond=0))
