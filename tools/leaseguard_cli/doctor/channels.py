"""The ways in which people and programs are told."""

import secrets
from collections.abc import Iterator

from leaseguard.actions.guard import Guard
from leaseguard.model.documents import PublicEvent
from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Notice
from leaseguard.model.times import utcnow
from leaseguard.services import alerts, aws, hooks
from leaseguard_cli.doctor.verdict import Verdict, failed, off, ok, sentence

_TOPICS = {"e-mail of alerts": "ALERTS_TOPIC", "e-mail of alarms": "ALARMS_TOPIC"}
_NONE = "The config names none."
_NOT_TRIED = "It was not tried, since that takes a test alert."


def email(guard: Guard, alert: bool) -> Iterator[Verdict]:
    sns = aws.client("sns")
    for subject, variable in _TOPICS.items():
        topic = guard.environment[variable]
        pages = sns.get_paginator("list_subscriptions_by_topic").paginate(TopicArn=topic)
        # Until its link is followed, or after an unsubscribe, a word stands in place of the ARN.
        states = {
            each["Endpoint"]: each["SubscriptionArn"]
            for page in pages
            for each in page["Subscriptions"]
            if each["Protocol"] == "email"
        }
        subscribe = (
            f"aws sns subscribe --topic-arn {topic} --protocol email --notification-endpoint"
        )
        if confirmed := [address for address, arn in states.items() if arn.startswith("arn:")]:
            yield ok(subject, f"{', '.join(confirmed)} has confirmed it.")
        elif waiting := next(iter(states), None):
            cure = f"Follow the link in the e-mail from AWS. For a new one: `{subscribe} {waiting}`"
            yield failed(subject, f"{waiting} has not confirmed it, and so gets nothing.", cure)
        else:
            cure = f"Run `{subscribe} ADDRESS`, and follow the link that AWS sends."
            yield failed(subject, "No address is subscribed.", cure)
    if alert:
        alerts.publish(guard.environment["ALERTS_TOPIC"], _notice(guard))
        yield ok("test alert", "SNS took it. See that it arrives, and not as spam.")


def slack(guard: Guard, alert: bool) -> Iterator[Verdict]:
    if guard.config.alerts.slack is None or not alert:
        yield off("Slack", _NOT_TRIED if guard.config.alerts.slack else _NONE)
        return
    try:
        # Directly, since the queue would hide Slack's answer.
        alerts.post_to_slack(guard.settings.secret(guard.config.alerts.slack), _notice(guard))
    except RemoteError as error:
        cure = "Make a new incoming webhook in Slack, and run `leaseguard config push` with it."
        yield failed("Slack", sentence(error), cure if error.lasting else "Try again later.")
    else:
        yield ok("Slack", "It took a test alert.")


def webhook(guard: Guard, alert: bool) -> Iterator[Verdict]:
    endpoint = guard.config.alerts.webhook
    if endpoint is None or not alert:
        yield off("webhook", _NOT_TRIED if endpoint else _NONE)
        return
    name = f"test_{secrets.token_hex(8)}"
    event = PublicEvent(id=name, type="guard.test", at=utcnow(), message=_notice(guard).body)
    try:
        secret = guard.settings.secret(endpoint.secret)
        hooks.send(endpoint.url, secret, f"evt_{name}", event.type, event.model_dump(mode="json"))
    except RemoteError as error:
        cure = "Check its URL and secret. It must answer 2xx, even to a type that it does not know."
        yield failed("webhook", sentence(error), cure)
    else:
        yield ok("webhook", "It took a signed test event.")


def _notice(guard: Guard) -> Notice:
    body = f"This tests the alerts of stack {guard.environment['STACK']}. Nothing is wrong."
    return Notice(subject="[leaseguard] Test alert", body=body, slack=False)
