"""Findings about the guard itself."""

from datetime import datetime

from leaseguard.model.config import STACK, Config
from leaseguard.model.event import Cursor
from leaseguard.model.finding import Finding
from leaseguard.model.times import MINUTE, say_time
from leaseguard.rules import advice

CHANNEL_DOWN_AFTER = 10 * MINUTE


def unwatched(config: Config, now: datetime) -> Finding | None:
    if config.accounts:
        return None
    return Finding(
        kind="unwatched",
        account=STACK,
        subject="stack",
        as_of=now,
        summary="This stack has no accounts, so it watches nothing.",
        remedies=(
            advice.offer(
                "Write a config with `leaseguard init`, then run `leaseguard config push`."
            ),
        ),
    )


def webhook_down(cursor: Cursor, now: datetime) -> Finding | None:
    if cursor.failing_since is None or now - cursor.failing_since < CHANNEL_DOWN_AFTER:
        return None
    return Finding(
        kind="channel_down",
        account=STACK,
        subject=cursor.name,
        as_of=now,
        summary=f"The webhook has taken no event since {say_time(cursor.failing_since)}: "
        f"{cursor.error}. Its events are kept, and will be sent in order once it does.",
        remedies=(advice.offer("To try the endpoint once it is mended", advice.run("doctor")),),
    )
