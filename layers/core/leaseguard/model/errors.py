"""The failures that are expected. Their messages are written for people and hold no secret."""

from datetime import datetime

from pydantic import ValidationError
from pydantic_core import ErrorDetails


class GuardError(Exception):
    """Its message names the cause and, where there is one, the cure."""


class BadInput(GuardError):
    """A config, file, argument or body is wrong."""


class NotFound(GuardError):
    """The request names something that does not exist."""


class Refused(GuardError):
    """The request is well formed, and not possible as things stand."""


class Conflict(GuardError):
    """A record changed after it was read. Read it again and decide again."""


class Damaged(GuardError):
    """A stored record cannot be opened."""


class RemoteError(GuardError):
    """Another system gave no usable answer. A write may have happened all the same."""

    def __init__(
        self, message: str, *, lasting: bool = False, retry_at: datetime | None = None
    ) -> None:
        super().__init__(message)
        self.lasting = lasting  # it will not pass without a person
        self.retry_at = retry_at  # the provider asked for no calls before then


_FIXES = {
    "missing": "is required; add it",
    "extra_forbidden": "is not a known field; remove it or check its spelling",
}


def describe(problem: ErrorDetails) -> str:
    field = ".".join(str(part)[:60] for part in problem["loc"])
    fix = _FIXES.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
    return f"{field}: {fix}" if field else fix


def explain(error: ValidationError) -> str:
    """The first few problems, each as "field: cure"."""
    return "; ".join(describe(problem) for problem in error.errors()[:5])
