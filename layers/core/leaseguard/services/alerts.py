"""The topic for alerts, and the queue behind it. E-mail takes every notice, and chats most."""

import json
from typing import Any, NamedTuple

from leaseguard.model.chat import Queued
from leaseguard.model.finding import Notice
from leaseguard.services import aws
from leaseguard.services.pace import Rate

# SNS suspends an e-mail address that gets over ten messages a second, from all senders.
EMAIL_RATE = Rate(1, 0.25)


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
    """A subscription can filter on the attributes, as the queue's does, and a pager's may."""
    attributes = {"chats": json.dumps(notice.for_chats), "urgent": json.dumps(notice.urgent)}
    attributes |= {"not_for": notice.not_for} if notice.not_for else {}
    aws.client("sns").publish(
        TopicArn=topic,
        Subject=notice.subject[:99],
        Message=notice.body,
        MessageAttributes={
            name: {"DataType": "String", "StringValue": text} for name, text in attributes.items()
        },
    )


def from_queue(body: str) -> Queued:
    """Opens a message of the queue, which either SNS or `put_back` has sent."""
    sent: dict[str, Any] = json.loads(body)
    if "Message" not in sent:
        return Queued.model_validate(sent)
    attributes = {name: each["Value"] for name, each in sent["MessageAttributes"].items()}
    notice = Notice(
        subject=sent.get("Subject") or "",
        body=sent["Message"],
        urgent=attributes.get("urgent") == "true",
        not_for=attributes.get("not_for"),
    )
    return Queued(notice=notice, at=sent["Timestamp"])


def put_back(queue_url: str, queued: Queued, seconds: int) -> None:
    aws.client("sqs").send_message(
        QueueUrl=queue_url, MessageBody=queued.model_dump_json(), DelaySeconds=seconds
    )
