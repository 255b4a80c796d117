"""`email subscribe` and `email confirm`: subscriptions that no mail scanner can end."""

import re
from collections.abc import Iterator
from typing import Annotated
from urllib.parse import unquote

import typer
from botocore.exceptions import ClientError

from leaseguard.model.errors import BadInput
from leaseguard.services import alerts, aws
from leaseguard.services.alerts import Subscription
from leaseguard_cli.deploying.stack import DEFAULT, Stack, find_stack
from leaseguard_cli.options import StackName
from leaseguard_cli.terminal import show

HOW_TO_CONFIRM = (
    "Run `leaseguard email confirm`, and paste the link from each e-mail without opening it."
)


def topics(stack: Stack) -> dict[str, str]:
    environment = stack.guard.environment
    return {"alerts": environment["ALERTS_TOPIC"], "alarms": environment["ALARMS_TOPIC"]}


def by_email(topic: str) -> list[Subscription]:
    return [each for each in alerts.subscriptions(topic) if each.protocol == "email"]


def is_protected(subscription: Subscription) -> bool:
    """Returns whether only AWS credentials can end the subscription."""
    if subscription.arn is None:
        return False
    answer = aws.client("sns").get_subscription_attributes(SubscriptionArn=subscription.arn)
    return bool(answer["Attributes"].get("ConfirmationWasAuthenticated") == "true")


def subscribe(
    address: Annotated[
        str | None, typer.Argument(help="By default, the stack's AlertEmail.", show_default=False)
    ] = None,
    stack: StackName = DEFAULT,
) -> None:
    """Send an address the links that subscribe it to alerts and alarms."""
    found, sns, sent = find_stack(stack), aws.client("sns"), []
    address = (address or found.parameters["AlertEmail"]).strip()
    if not re.fullmatch(r"[^@\s]+@[^@\s]+", address):
        raise BadInput("give one e-mail address, such as ops@example.com")

    for name, topic in topics(found).items():
        own = [each for each in by_email(topic) if each.endpoint.lower() == address.lower()]
        if any(map(is_protected, own)):
            show(f"{address} already gets the {name}.")
            continue
        for arn in filter(None, (each.arn for each in own)):
            # SNS sends no new link while this subscription stands.
            sns.unsubscribe(SubscriptionArn=arn)
            show(f"{address} gets no {name} until you confirm again.")
        sns.subscribe(TopicArn=topic, Protocol="email", Endpoint=address)
        sent.append(name)
    if sent:
        show(
            f"AWS has sent {address} a link for the {' and for the '.join(sent)}. {HOW_TO_CONFIRM}"
        )


def confirm(
    links: Annotated[
        list[str] | None,
        typer.Argument(help="In quotes. With none, it asks for them.", show_default=False),
    ] = None,
    stack: StackName = DEFAULT,
) -> None:
    """Confirm the links from AWS's e-mails, so that only AWS credentials can unsubscribe."""
    found, confirmed = find_stack(stack), 0
    names = {topic: name for name, topic in topics(found).items()}
    for link in links or _ask_for_links(found):
        topic, token = _parse(link)
        if topic not in names:
            raise BadInput(f"that link is not for stack {stack}; check --stack")
        try:
            aws.client("sns").confirm_subscription(
                TopicArn=topic, Token=token, AuthenticateOnUnsubscribe="true"
            )
        except ClientError as error:
            if error.response["Error"]["Code"] != "InvalidParameter":
                raise
            raise BadInput(
                "AWS does not take that link, which may have expired or been opened; "
                "run `leaseguard email subscribe` for a new one"
            ) from None
        show(f"The {names[topic]} are confirmed.")
        confirmed += 1

    if waiting := _waiting(found):
        show(f"The link for the {' and for the '.join(waiting)} is still to be confirmed.")
    elif not confirmed:
        show("No link is waiting. To get new ones, run `leaseguard email subscribe`.")


def _waiting(stack: Stack) -> list[str]:
    pending = {name: by_email(topic) for name, topic in topics(stack).items()}
    return [name for name, found in pending.items() if any(each.arn is None for each in found)]


def _ask_for_links(stack: Stack) -> Iterator[str]:
    for _ in _waiting(stack):
        yield typer.prompt('Copy the address of "Confirm subscription" in an e-mail from AWS')


def _parse(link: str) -> tuple[str, str]:
    text = unquote(unquote(link))  # A mail filter may have wrapped the link in one of its own.
    topic, token = re.search(r"TopicArn=([\w:-]+)", text), re.search(r"Token=(\w+)", text)
    if not (topic and token):
        raise BadInput(
            "that is not the whole link, which has TopicArn= and Token= in it; copy the address "
            'of "Confirm subscription", and put it in quotes or paste it at the prompt'
        )
    return topic[1], token[1]
