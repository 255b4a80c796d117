"""The failures that are expected. Their messages are written for people and hold no secret."""

from datetime import datetime

from pydantic import ValidationError
from pydantic_core import ErrorDetails


class GuardError(Exception):
    """An expected failure. Its message names the cause and, where there is one, the fix."""


class BadInput(GuardError):
    """A config, file, argument or body is wrong."""


class NotFound(GuardError):
    """The request names something that does not exist."""


class Refused(GuardError):
    """The request is well formed, but is not possible as things stand."""


class Conflict(GuardError):
    """A record changed after it was read, so the caller must read it and decide again."""


class Damaged(GuardError):
    """A stored record cannot be opened."""


class Unsound(GuardError):
    """What is in S3 is not what the agent says that it sent."""


class NotReady(GuardError):
    """The answer takes more work than one call has time for. Each call does some of it."""


class RemoteError(GuardError):
    """Another system gave no usable answer. A write may have happened all the same."""

    def __init__(
        self, message: str, *, lasting: bool = False, retry_at: datetime | None = None
    ) -> None:
        super().__init__(message)
        self.lasting = lasting  # The failure will not pass until a person acts.
        self.retry_at = retry_at  # The other system asked for no calls before this time.


_FIXES = {
    "missing": "is required; add it",
    "extra_forbidden": "is not a known field; remove it or check its spelling",
}


class TooManyRentals(RemoteError):
    """The account's list is longer than a pass can load."""

    def __init__(self, most: int) -> None:
        super().__init__(f"it has over {most:,} open rentals", lasting=True)
        self.most = most


def describe(problem: ErrorDetails) -> str:
    field = ".".join(str(part)[:60] for part in problem["loc"])
    fix = _FIXES.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
    return f"{field}: {fix}" if field else fix


def explain(error: ValidationError) -> str:
    """Returns the first few problems, each as "field: fix"."""
    return "; ".join(describe(problem) for problem in error.errors()[:5])
