"""Findings for what the guard cannot see, since unknown means neither absent nor healthy."""

from collections.abc import Iterator
from datetime import datetime

from leaseguard.model import advice
from leaseguard.model.account import Known, Reading
from leaseguard.model.errors import RemoteError, TooManyRentals
from leaseguard.model.finding import Finding
from leaseguard.model.provider import Account
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import View
from leaseguard.model.times import MINUTE, Clock
from leaseguard.rentals.rules import updates

BLIP = 3 * MINUTE  # A passing failure shows at once, but alerts nobody until it lasts this long.
_QUEUE = 30 * MINUTE  # A thousand pods that end together take this long to confirm, at most.
_PASSING = (None, "no_answer", "not_asked")


def succeeded(reading: Reading, view: View, started_at: datetime) -> Reading:
    return reading.replace(
        refused=False,
        is_too_large=False,
        tried_at=started_at,
        read_at=started_at,
        clock=view.clock,
        tick=view.tick,
        identity=view.identity,
        error=None,
        failing_since=None,
        retry_at=None,
    )


def failed(reading: Reading, error: RemoteError, started_at: datetime) -> Reading:
    since, is_too_large = reading.failing_since or started_at, isinstance(error, TooManyRentals)
    if isinstance(error, TooManyRentals):
        reading = reading.replace(rentals=error.most + 1)
    return reading.replace(
        tried_at=started_at,
        error=str(error)[:1000],
        failing_since=min(since, started_at - BLIP) if error.lasting else since,
        retry_at=error.retry_at,
        refused=error.lasting and not is_too_large,
        is_too_large=is_too_large,
    )


def unreadable(reading: Reading, account: Account, now: datetime) -> Finding:
    funds = reading.judged_by == "poll_escrow"
    unknown = "Its runway is unknown." if funds else _say_blindness(reading, account)
    title = account.traits.title
    remedies: tuple[Remedy, ...] = (
        advice.offer(f"The guard keeps trying. If this lasts, see whether {title} has an outage."),
        advice.offer("To try the account's endpoints yourself", advice.run("doctor")),
    )
    if reading.refused:
        remedies = (
            advice.offer("Check the account's key and endpoints in the config."),
            advice.offer("To try them", advice.run("doctor")),
        )
    if reading.is_too_large:
        remedies = (advice.offer("To see how to make room for them", advice.run("doctor")),)
    return Finding(
        kind="unreadable",
        account=reading.account,
        subject="funds" if funds else "rentals",
        as_of=now,
        summary=f"The {'funds' if funds else 'rentals'} of {reading.account} cannot be read: "
        f"{reading.error}. {unknown}",
        remedies=remedies,
        urgent=not funds,
        quiet=now - (reading.failing_since or now) < BLIP,
    )


def _say_blindness(reading: Reading, account: Account) -> str:
    if reading.is_too_large:
        return (
            "The rentals that the guard knows already keep their limits, top-ups and rescue "
            "snapshots. New rentals and losses go unseen, and no new job is admitted."
        )
    if reading.refused and account.reading_with_write_key():
        return (
            "The guard tries to read pods with the write key, so jobs' limits still apply unless "
            "`cannot_close` is open too. Orphans, losses, credit and the day's spend are not "
            "watched meanwhile."
        )
    caps = "No cap is kept without a read of the chain. " * account.traits.can_halt
    return f"{caps}Losses and new rentals go unseen meanwhile."


def doubts(known: Known, clock: Clock, now: datetime) -> Iterator[Finding]:
    doubted = [
        record
        for record in known.rentals.values()
        if record.doubt or (record.is_open and not record.seen and not record.job)
    ]
    if doubted:
        worst = min(doubted, key=lambda r: (r.doubt in _PASSING, r.doubt == "not_asked", r.id))
        passing, patience = worst.doubt in _PASSING, _QUEUE if worst.doubt == "not_asked" else BLIP
        since = min(clock.time_at(r.as_of) if r.doubt else r.known_since for r in doubted)
        yield Finding(
            kind="unreadable",
            account=known.account,
            subject="doubts",
            as_of=now,
            summary=f"The state of {len(doubted)} of the rentals of {known.account} is unknown. "
            f"{worst}: {updates.DOUBTS[worst.doubt or 'no_answer']}.",
            remedies=(
                advice.offer("Check that the config names the same account as before."),
                advice.offer("To try its keys", advice.run("doctor")),
            ),
            urgent=not passing,
            quiet=passing and now - since < patience,
        )
    if known.damaged:
        yield Finding(
            kind="unreadable",
            account=known.account,
            subject="records",
            as_of=now,
            summary=f"The stored records of {', '.join(sorted(known.damaged)[:10])} cannot be "
            "opened, so they are not guarded.",
            remedies=(
                advice.offer(
                    "Deploy the newest release with `sam build && sam deploy`, or restore those "
                    "items from the table's backup."
                ),
            ),
            urgent=True,
        )
