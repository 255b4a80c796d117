"""When a webhook that fails is tried again."""

from datetime import datetime

from leaseguard.model.errors import RemoteError
from leaseguard.model.record import Cursor
from leaseguard.model.times import HOUR, SECOND

_SHORTEST_WAIT = 30 * SECOND
_LONGEST_WAIT = HOUR


def failed(cursor: Cursor, error: RemoteError, push: str, now: datetime) -> Cursor:
    """Sets the next try to wait half as long as the outage so far, or as the endpoint asks."""
    since = cursor.failing_since or now
    wait = max((now - since) / 2, _SHORTEST_WAIT, (error.retry_at or now) - now)
    return cursor.replace(
        failing_since=since, retry_at=now + min(wait, _LONGEST_WAIT), error=str(error), push=push
    )


def recovered(cursor: Cursor) -> Cursor:
    return cursor.replace(failing_since=None, retry_at=None, error=None, push="", is_gone=False)


def is_resting(cursor: Cursor, push: str, now: datetime) -> bool:
    """Returns whether the webhook must wait.

    A push ends the wait, since it may have changed the address or the secret.
    """
    return push == cursor.push and (cursor.is_gone or now < (cursor.retry_at or now))
