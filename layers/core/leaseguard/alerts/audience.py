"""Whether anybody would hear the guard."""

from contextlib import suppress

from botocore.exceptions import BotoCoreError, ClientError

from leaseguard.alerts import chats
from leaseguard.model.errors import Conflict
from leaseguard.model.record import Audience
from leaseguard.model.times import EPOCH, MINUTE, utcnow
from leaseguard.runtime.guard import Guard, logger
from leaseguard.services import alerts

_CHECK_EVERY = 5 * MINUTE


def stored(guard: Guard) -> Audience:
    return guard.table.get(Audience) or Audience()


def check_if_due(guard: Guard) -> Audience:
    last = stored(guard)
    is_due = utcnow() - (last.checked_at or EPOCH) >= _CHECK_EVERY
    return check(guard, last) if is_due or not (last.has_alerts and last.has_alarms) else last


def check(guard: Guard, last: Audience) -> Audience:
    found = last.replace(
        checked_at=utcnow(),
        has_alerts=has_subscriber(guard, "ALERTS_TOPIC", if_unknown=last.has_alerts),
        has_alarms=has_subscriber(guard, "ALARMS_TOPIC", if_unknown=last.has_alarms),
    )
    has_chat = not found.has_alerts and chats.any_is_working(guard)
    found = found.replace(has_chat=has_chat)
    with suppress(Conflict):  # Another run has just checked.
        guard.table.save(found)
    return found


def can_send(guard: Guard, has_alerts: bool) -> bool:
    """Returns whether a notice that is sent now will reach anybody.

    The queue keeps a notice while a chat is down, but SNS keeps none for an absent reader.
    """
    return has_alerts or bool(guard.config.alerts.chats)


def has_subscriber(guard: Guard, topic: str, *, if_unknown: bool) -> bool:
    """Returns whether the topic has a subscriber other than the guard's own queue for chats.

    Any protocol counts, since owners add pagers.
    """
    try:
        found = alerts.subscriptions(guard.environment[topic])
    except (ClientError, BotoCoreError) as error:
        logger.warning("the subscribers cannot be listed", reason=str(error))
        return if_unknown
    return any(each.arn and each.endpoint != guard.environment["CHAT_QUEUE"] for each in found)
