"""Sends notices to one SNS topic. E-mail takes them all, and Slack takes those marked for it."""

import html
import threading
import time
from typing import NamedTuple

from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Notice
from leaseguard.services import aws, outbound

# SNS suspends an e-mail address that gets over ten messages a second, from all senders.
EMAILS_APART_SECONDS = 0.25
_SLACK_CHARACTERS = 39_000


class Pace:
    def __init__(self, apart_seconds: float) -> None:
        self._apart = apart_seconds
        self._lock = threading.Lock()
        self._free_at = 0.0

    def wait_for_turn(self) -> None:
        with self._lock:
            now = time.time()
            turn = max(self._free_at, now)
            self._free_at = turn + self._apart
        if turn > now:
            time.sleep(turn - now)


# Slack takes one message a second, and the template allows two senders. The pace is global so that
# it outlives one invocation.
_slack_pace = Pace(2)


class Subscription(NamedTuple):
    protocol: str
    endpoint: str
    arn: str | None  # This is None until the subscription is confirmed, and after an unsubscribe.


def subscriptions(topic: str) -> list[Subscription]:
    pages = aws.client("sns").get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic)
    return [
        Subscription(each["Protocol"], each["Endpoint"], arn if arn.startswith("arn:") else None)
        for page in pages
        for each in page["Subscriptions"]
        for arn in [each["SubscriptionArn"]]
    ]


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
    # Escaping makes a pod named <!channel> plain text, which pings nobody.
    text = html.escape(f"*{notice.subject}*\n{notice.body}", quote=False)[:_SLACK_CHARACTERS]
    _slack_pace.wait_for_turn()
    status = outbound.post(url, json={"text": text, "unfurl_links": False}).status_code
    if status != 200:
        raise RemoteError(f"Slack answered {status}", lasting=status in (403, 404, 410))
