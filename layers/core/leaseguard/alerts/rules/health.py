"""Findings about the guard itself."""

from collections.abc import Sequence
from datetime import datetime

from leaseguard.model import advice, capacity
from leaseguard.model.config import STACK, Config
from leaseguard.model.controls import Hold
from leaseguard.model.event import Audience, Cursor
from leaseguard.model.finding import Finding
from leaseguard.model.times import MINUTE, say_time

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


def low_memory(
    rentals: Sequence[int], for_passes: int, for_the_rest: int, now: datetime
) -> Finding | None:
    """Returns a finding if memory is tight. `rentals` has each account's count.

    A pass loads one account, and the API may load them all.
    """
    loads = {
        "PassMemory": (min(max(rentals, default=0), capacity.MOST_IN_AN_ACCOUNT), for_passes),
        "FunctionMemory": (min(sum(rentals), capacity.MOST_IN_A_VIEW), for_the_rest),
    }
    short = {name: load[0] for name, load in loads.items() if capacity.is_tight(*load)}
    if not short:
        return None
    overrides = " ".join(f"{name}={capacity.megabytes_for(n)}" for name, n in short.items())
    return Finding(
        kind="low_memory",
        account=STACK,
        subject="stack",
        as_of=now,
        summary=f"The stack is running out of {' and '.join(short)} for its rentals. "
        "An account that outgrows it cannot be read, and the status is refused.",
        remedies=(
            advice.offer(
                "To give it more",
                advice.elsewhere("sam deploy --guided"),
                note=f"Answer {overrides}, and keep the other answers.",
            ),
        ),
    )


def unheard(audience: Audience, now: datetime) -> Finding | None:
    if audience.has_alerts and audience.has_alarms:
        return None
    if audience.has_alerts:
        summary = "No address has confirmed the alarms, so nobody would hear if the guard stopped."
    elif audience.has_slack:
        summary = "No address has confirmed the alerts, so they reach only Slack."
    else:
        summary = (
            "No address has confirmed the alerts, so nobody hears them. Until one does, no rule "
            "closes an orphan or a locked deposit. Limits still apply."
        )
    return Finding(
        kind="channel_down",
        account=STACK,
        subject="e-mail",
        as_of=now,
        summary=f"{summary} A mail scanner can unsubscribe an address.",
        remedies=(advice.offer("To get a new link by e-mail", advice.run("email subscribe")),),
    )


def webhook_down(cursor: Cursor, now: datetime) -> Finding | None:
    if cursor.failing_since is None:
        return None
    if now - cursor.failing_since < CHANNEL_DOWN_AFTER and not cursor.is_gone:
        return None
    tries = (
        "That answer tells the guard to stop calling"
        if cursor.is_gone
        else "It is tried less and less often"
    )
    return Finding(
        kind="channel_down",
        account=STACK,
        subject=cursor.name,
        as_of=now,
        summary=f"The webhook has taken no event since {say_time(cursor.failing_since)}: "
        f"{cursor.error}. {tries}. Its events are kept, and will be sent in order.",
        remedies=(advice.offer("To try it again once it is fixed", advice.run("doctor")),),
    )


def hold_finding(hold: Hold, now: datetime) -> Finding | None:
    if hold.since is None:
        return None
    note = f" ({hold.note})" if hold.note else ""
    return Finding(
        kind="hold",
        account=STACK,
        subject="stack",
        as_of=now,
        summary=f"The hold has been on since {say_time(hold.since)}{note}. The guard closes, "
        "funds and launches nothing, so no limit is kept.",
        remedies=(advice.offer("To lift it", advice.run("hold", "off")),),
        urgent=True,
    )
