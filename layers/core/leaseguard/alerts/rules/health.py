"""Findings about the guard itself."""

from collections.abc import Sequence
from datetime import datetime

from leaseguard.model import advice, capacity
from leaseguard.model.account import Reading
from leaseguard.model.config import Config
from leaseguard.model.controls import Hold
from leaseguard.model.finding import Finding
from leaseguard.model.record import Audience, Cursor
from leaseguard.model.times import FRESH_FOR, MINUTE, say_time
from leaseguard.model.words import STACK

CHANNEL_DOWN_AFTER = 10 * MINUTE

_SPREAD = {
    "PassMemory": "Spread the rentals over more accounts, since one may have {:,} at most.",
    "FunctionMemory": "Move some accounts to another stack, since one shows {:,} rentals at most.",
}
_FALSE_START = 2 * MINUTE  # After an outage, the passes of one account may come before another's.


def left_out(readings: Sequence[Reading], since: datetime | None, now: datetime) -> Finding | None:
    """Returns a finding if a pass runs for some accounts and not for others.

    No alarm shows that. `since` is when this finding opened, if it is open.
    """
    stale = [each for each in readings if each.tried_at and now - each.tried_at > FRESH_FOR]
    running = {each.judged_by for each in readings if each.tried_at and each not in stale}
    if not (accounts := sorted({each.account for each in stale if each.judged_by in running})):
        return None
    return Finding(
        kind="unwatched",
        account=STACK,
        subject="passes",
        as_of=now,
        summary=f"Some passes no longer run for {', '.join(accounts)}, so limits may not be kept "
        "there. Lambda drops a pass when too many functions run at once.",
        remedies=(advice.offer("To check Lambda's quota and the passes", advice.run("doctor")),),
        urgent=True,
        quiet=now - (since or now) < _FALSE_START,
    )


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
        "PassMemory": (max(rentals, default=0), for_passes, capacity.MOST_IN_AN_ACCOUNT),
        "FunctionMemory": (sum(rentals), for_the_rest, capacity.MOST_IN_A_VIEW),
    }
    short = {
        name: capacity.megabytes_for(count, most)
        for name, (count, megabytes, most) in loads.items()
        if capacity.is_tight(count, megabytes) and capacity.rentals_in(megabytes) < most
    }
    overrides = " ".join(f"{name}={size}" for name, size in short.items())
    deploy = advice.elsewhere("sam deploy --guided")
    note = f"Answer {overrides}, and keep the other answers."
    remedies = [advice.offer("To give it more memory", deploy, note=note)] if short else []
    for name, (count, _, most) in loads.items():
        if capacity.is_near(count, most):
            remedies.append(advice.offer(_SPREAD[name].format(most)))
    if not remedies:
        return None
    if not short:
        remedies.append(advice.offer("To see how many each account has", advice.run("status")))
    return Finding(
        kind="low_memory",
        account=STACK,
        subject="stack",
        as_of=now,
        summary=f"The stack is running out of {' and '.join(short) or 'room'} for its rentals. "
        "An account that outgrows it cannot be read, and the status is refused.",
        remedies=tuple(remedies),
    )


def unheard(audience: Audience, now: datetime) -> Finding | None:
    if audience.has_alerts and audience.has_alarms:
        return None
    if audience.has_alerts:
        summary = "No address has confirmed the alarms, so nobody would hear if the guard stopped."
    elif audience.has_chat:
        summary = "No address has confirmed the alerts, so they reach only your chats."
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
        remedies=(advice.offer("To lift it", advice.hold(on=False)),),
        urgent=True,
    )
