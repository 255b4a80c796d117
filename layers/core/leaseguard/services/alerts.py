"""Notices go to one SNS topic. E-mail takes them all; Slack takes those marked for it."""

import html
import threading
import time

from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Notice
from leaseguard.services import aws, outbound

_SLACK_CHARACTERS = 39_000


class Pace:
    """SNS suspends an e-mail address that gets over ten messages a second, from all senders."""

    _APART_SECONDS = 0.25

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free_at = 0.0

    def wait_for_turn(self) -> None:
        with self._lock:
            now = time.time()
            turn = max(self._free_at, now)
            self._free_at = turn + self._APART_SECONDS
        if turn > now:
            time.sleep(turn - now)


def publish(topic: str, notice: Notice) -> None:
    aws.client("sns").publish(
        TopicArn=topic,
        Subject=notice.subject[:99],
        Message=notice.body,
        MessageAttributes={
            "slack": {"DataType": "String", "StringValue": str(notice.slack).lower()}
        },
    )


def post_to_slack(url: str, notice: Notice) -> None:
    # Escaped, a pod named <!channel> is text and pings nobody.
    text = html.escape(f"*{notice.subject}*\n{notice.body}", quote=False)[:_SLACK_CHARACTERS]
    status = outbound.post(url, json={"text": text, "unfurl_links": False}).status_code
    if status != 200:
        raise RemoteError(f"Slack answered {status}", lasting=status in (403, 404, 410))
