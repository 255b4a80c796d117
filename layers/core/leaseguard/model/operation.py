"""Work that a workflow carries out on a job, or on a rental that has no job."""

from datetime import datetime
from typing import Literal

from leaseguard.model.values import Value

Leak = Literal["orphan", "locked_deposit"]
Cause = Literal["cap", "runtime", "finish", "asked"] | Leak


class Operation(Value):
    cause: Cause
    due_at: datetime
    discard: bool = False  # disks go too
    closing: tuple[str, ...] = ()  # rental ids, fixed at the point of no return
    closing_since: datetime | None = None
    error: str | None = None  # of the last try to close


class Ticket(Value):
    """A workflow's whole input: ids only. A newer generation makes it void."""

    account: str
    job: str | None = None
    rental: str | None = None
    generation: int
