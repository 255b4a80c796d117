"""Posts queued notices to the chats. This path never uses the table, so it works without one."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
from pydantic import ValidationError

from leaseguard.alerts.rules import posts, retries
from leaseguard.model.chat import TITLES, Chat, ChatState, Queued
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.finding import Notice
from leaseguard.model.times import utcnow
from leaseguard.runtime.guard import Guard, logger
from leaseguard.services import alerts, outbound
from leaseguard.services.pace import Pace, Rate

RETRY_SECONDS = 120  # The queue's visibility timeout is the same.
_ANSWER_SECONDS = 5
_PATIENCE_SECONDS = 5  # A longer wait for one chat's turn would delay the others' next batch.
# These are half of what each service takes, since the template allows two senders. They are global
# so that they outlive one invocation.
PACES: dict[Chat, Pace] = {
    "slack": Pace(Rate(1, 2)),
    "ntfy": Pace(Rate(25, 250)),
    "discord": Pace(Rate(2, 2), Rate(15, 60)),
    "telegram": Pace(Rate(1, 2), Rate(10, 60)),
}


def any_is_working(guard: Guard) -> bool:
    states = (_load(guard, chat)[0] for chat in guard.config.alerts.chats)
    return any(retries.is_working(state, utcnow()) for state in states)


def deliver(guard: Guard, batch: Mapping[str, Queued]) -> list[str]:
    """Returns the ids of the messages that must stay in the queue, to be tried again.

    A chat that misses a shared notice gets a copy of its own, so that no other has it twice.
    """
    chats = guard.config.alerts.chats
    with ThreadPoolExecutor(len(TITLES)) as pool:
        missed = list(pool.map(lambda chat: _deliver_to(guard, chat, batch), chats))
    staying = []
    for chat, ids in zip(chats, missed, strict=True):
        for id_ in ids:
            if batch[id_].only_for:
                staying.append(id_)
            else:
                copy = batch[id_].replace(only_for=chat)
                alerts.put_back(guard.environment["CHAT_QUEUE_URL"], copy, RETRY_SECONDS)
    return staying


def post(guard: Guard, chat: Chat, notice: Notice) -> None:
    content, headers = posts.of(chat, notice, guard.config.alerts)
    body = {"content": content.encode()} if isinstance(content, str) else {"json": content}
    answer = outbound.post(_url(guard, chat), headers=headers, timeout=_ANSWER_SECONDS, **body)
    if not answer.is_success:
        status = answer.status_code
        raise RemoteError(
            f"{TITLES[chat]} answered {status}",
            lasting=status < 500 and status not in (408, 429),
            retry_at=outbound.retry_at(answer),
        )


def _url(guard: Guard, chat: Chat) -> str:
    settings = guard.config.alerts
    if chat == "telegram" and (bot := settings.telegram):
        return f"{bot.endpoint}/bot{guard.secret(bot.token)}/sendMessage"
    url = guard.secret(getattr(settings, chat))
    # Without this, Discord answers before it knows whether the message was stored.
    return str(httpx.URL(url).copy_set_param("wait", "true")) if chat == "discord" else url


def _deliver_to(guard: Guard, chat: Chat, batch: Mapping[str, Queued]) -> Sequence[str]:
    """Returns the ids of the messages that the chat should have had, and has not taken."""
    own = [
        id_
        for id_, each in batch.items()
        if each.only_for in (None, chat) and each.notice.not_for != chat
    ]
    if not own:
        return []
    before, version = _load(guard, chat)
    state, missed = before, []
    for id_ in own:
        state, is_taken = _try(guard, chat, state, batch[id_])
        missed += [] if is_taken else [id_]
    if state != before:
        with suppress(Conflict):  # The other sender has learned much the same.
            guard.notes.write(_key(chat), state.model_dump_json(), version)
    return missed


def _try(guard: Guard, chat: Chat, state: ChatState, queued: Queued) -> tuple[ChatState, bool]:
    if retries.must_wait(chat, state, queued.notice, utcnow()):
        return state, False
    if not PACES[chat].take_turn(_PATIENCE_SECONDS):
        return state, False
    try:
        post(guard, chat, retries.as_of_now(queued, utcnow()))
    except RemoteError as error:
        logger.warning("a chat did not accept a message", chat=chat, reason=str(error))
        state = retries.failed(state, error, utcnow())
        if retries.is_due_to_report(state, error, utcnow()):
            guard.tell(retries.report(chat, error, guard.api_url))
            state = state.replace(reported_on=utcnow().date())
        return state, False
    return retries.sent(chat, state, utcnow()), True


def _load(guard: Guard, chat: Chat) -> tuple[ChatState, str | None]:
    body, version = guard.notes.read(_key(chat)) or (b"{}", None)
    try:
        return ChatState.model_validate_json(body), version
    except ValidationError:  # Alerts matter more than the memory of an outage.
        return ChatState(), version


def _key(chat: Chat) -> str:
    return f"chats/{chat}.json"
