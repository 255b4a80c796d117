"""What a workflow is given, and what each of its steps answers."""

from datetime import datetime

from leaseguard.model.times import utcnow
from leaseguard.model.values import Value


class Ticket(Value):
    """A workflow's whole input, which is only ids. A newer generation makes the ticket void."""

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
