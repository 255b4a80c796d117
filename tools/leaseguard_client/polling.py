"""Asking again until something is done."""

import time
from collections.abc import Iterator
from datetime import timedelta

from leaseguard.model.errors import GuardError
from leaseguard.model.times import utcnow

_SECONDS = 2


class Unsettled(GuardError):
    """A wait ran out of time. The guard goes on with the work."""


def rest() -> None:
    time.sleep(_SECONDS)


def polls(timeout: timedelta) -> Iterator[None]:
    """Yields now, and again every few seconds until the time is up."""
    deadline = utcnow() + timeout
    yield
    while utcnow() < deadline:
        rest()
        yield
