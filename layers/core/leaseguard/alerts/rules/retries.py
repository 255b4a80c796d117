"""When a chat is tried again, and when people hear that it is down."""

from datetime import datetime

from leaseguard.model import advice, links
from leaseguard.model.chat import TITLES, Chat, ChatState, Queued
from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Notice
from leaseguard.model.times import DAY, HOUR, MINUTE, SECOND, say_time

REPORT_AFTER = 8 * MINUTE
_REST = 100 * SECOND  # This is a little less than the queue waits between tries.
_LATE = 10 * MINUTE
# ntfy's public server takes 250 messages a day, so the last ones are kept for urgent alerts.
_ORDINARY_A_DAY: dict[Chat, int] = {"ntfy": 200}


def must_wait(chat: Chat, state: ChatState, notice: Notice, now: datetime) -> bool:
    if state.retry_at and now < state.retry_at:
        return True
    is_spent = chat in _ORDINARY_A_DAY and _sent_today(state, now) >= _ORDINARY_A_DAY[chat]
    return is_spent and not notice.urgent


def sent(chat: Chat, state: ChatState, now: datetime) -> ChatState:
    state = state.replace(failing_since=None, retry_at=None)
    if chat not in _ORDINARY_A_DAY:  # An unchanged state need not be stored.
        return state
    return state.replace(sent_on=now.date(), sent=_sent_today(state, now) + 1)


def failed(state: ChatState, error: RemoteError, now: datetime) -> ChatState:
    """Rests the chat, so that one which hangs costs the others a single wait.

    An outright refusal is quick, and may concern one notice alone, so no rest follows it.
    """
    until = min(max(now + _REST, error.retry_at or now), now + HOUR)
    since = state.failing_since or now
    return state.replace(failing_since=since, retry_at=None if error.lasting else until)


def is_due_to_report(state: ChatState, error: RemoteError, now: datetime) -> bool:
    """A chat is reported once a day at most, however many notices wait."""
    has_lasted = error.lasting or now - (state.failing_since or now) >= REPORT_AFTER
    return has_lasted and state.reported_on != now.date()


def is_working(state: ChatState, now: datetime) -> bool:
    """Looks at today and yesterday only, because an outage is reported again each day."""
    is_reported = state.reported_on is not None and state.reported_on >= (now - DAY).date()
    return not (is_reported and state.failing_since)


def report(chat: Chat, error: RemoteError, api_url: str) -> Notice:
    check = advice.offer("To check it", advice.run("doctor"))
    return Notice(
        subject=f"[leaseguard] {TITLES[chat]} is not taking alerts",
        body=f"Alerts do not reach {TITLES[chat]}: {error}. They are kept for four days, and sent "
        f"once it takes them.\nWhat to do: {check}\n\n{links.say(api_url, links.to())}",
        not_for=chat,
    )


def as_of_now(queued: Queued, now: datetime) -> Notice:
    """Dates a late notice, since the queue keeps no order and the news may be old."""
    if now - queued.at < _LATE:
        return queued.notice
    late = f"This alert was delayed. It is from {say_time(queued.at)}."
    return queued.notice.replace(body=f"{late}\n{queued.notice.body}")


def _sent_today(state: ChatState, now: datetime) -> int:
    return state.sent if state.sent_on == now.date() else 0
