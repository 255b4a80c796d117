"""The chats that alerts are posted to, and what the sender remembers of each."""

from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from leaseguard.model.finding import Notice
from leaseguard.model.values import Value

Chat = Literal["slack", "ntfy", "discord", "telegram"]
TITLES: dict[Chat, str] = {
    "slack": "Slack",
    "ntfy": "ntfy",
    "discord": "Discord",
    "telegram": "Telegram",
}


class Queued(Value):
    """A notice in the queue."""

    notice: Notice
    at: datetime
    only_for: Chat | None = None  # The other chats have had it, or have copies of their own.


class Post(NamedTuple):
    """A notice in the form that one chat takes."""

    content: dict[str, Any] | str
    headers: dict[str, str] | None = None


class ChatState(Value):
    """This lives in S3, so that chats work without the table."""

    failing_since: datetime | None = None
    retry_at: datetime | None = None
    reported_on: date | None = None
    sent_on: date | None = None
    sent: int = 0  # The chat took this many notices on that day.
