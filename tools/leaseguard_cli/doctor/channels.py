"""The ways in which people and programs are told."""

import secrets
from collections.abc import Iterator
from contextlib import suppress

from leaseguard.alerts import chats
from leaseguard.alerts.rules import webhooks
from leaseguard.model import links
from leaseguard.model.chat import TITLES, Chat
from leaseguard.model.documents import PublicEvent
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.finding import Notice
from leaseguard.model.record import Cursor
from leaseguard.model.times import utcnow
from leaseguard.model.verdict import Verdict, failed, off, ok, sentence, warning
from leaseguard.runtime.guard import Guard
from leaseguard.services import alerts, hooks
from leaseguard_cli.deploying import subscriptions
from leaseguard_cli.deploying.stack import Stack

_NONE = "The config names none."
_NOT_TRIED = "It was not tried, since that takes a test alert."
_FIXES: dict[Chat, str] = {
    "slack": "Make a new incoming webhook in Slack, export its URL",
    "ntfy": "Check the topic's URL, with `?auth=` at its end if the topic is protected",
    "discord": "Make a new webhook in the Discord channel, export its URL",
    "telegram": "Check the bot's token and the chat's number, and that the bot is in that chat",
}


def email(stack: Stack, alert: bool) -> Iterator[Verdict]:
    guard, again = stack.guard, "`leaseguard email subscribe`"
    for name, topic in subscriptions.topics(stack).items():
        subject, found = f"e-mail of {name}", subscriptions.by_email(topic)
        confirmed = [each for each in found if each.arn]
        who = ", ".join(each.endpoint for each in confirmed or found)
        if any(map(subscriptions.is_protected, confirmed)):
            yield ok(subject, f"{who} has confirmed it.")
        elif confirmed:
            detail = f"{who} gets it, but a mail scanner that opens a link can unsubscribe it."
            yield warning(subject, detail, f"Run {again}, and do as it says.")
        elif found:
            fix = f"{subscriptions.HOW_TO_CONFIRM} For new links, run {again}."
            yield failed(subject, f"{who} has not confirmed it, and so gets nothing.", fix)
        else:
            yield failed(subject, "No address is subscribed.", f"Run {again}, and do as it says.")
    if alert:
        alerts.publish(guard.environment["ALERTS_TOPIC"], _notice(guard))
        yield ok("test alert", "SNS took it. See that it arrives, and not as spam.")


def chat(guard: Guard, name: Chat, alert: bool) -> Iterator[Verdict]:
    is_set = name in guard.config.alerts.chats
    if not (is_set and alert):
        yield off(TITLES[name], _NOT_TRIED if is_set else _NONE)
        return
    try:
        chats.post(guard, name, _notice(guard))  # The queue would hide the chat's answer.
    except RemoteError as error:
        fix = f"{_FIXES[name]}, and run `leaseguard config push`."
        yield failed(TITLES[name], sentence(error), fix if error.lasting else "Try again later.")
    else:
        yield ok(TITLES[name], "It took a test alert.")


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
        fix = "Check its URL and secret. It must answer 2xx, even to a type that it does not know."
        yield failed("webhook", sentence(error), fix)
    else:
        if (cursor := guard.table.get(Cursor, "webhook")) and cursor.error:
            with suppress(Conflict):  # The guard is trying the webhook at this moment.
                guard.table.save(webhooks.recovered(cursor))
        yield ok("webhook", "It took a signed test event.")


def _notice(guard: Guard) -> Notice:
    body = f"This tests the alerts of stack {guard.environment['STACK']}. Nothing is wrong."
    body += f"\n\n{links.say(guard.api_url, links.to())}"
    return Notice(subject="[leaseguard] Test alert", body=body, for_chats=False)
