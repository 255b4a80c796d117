"""What the status page tells of the last day."""

from datetime import datetime

from leaseguard.model.record import FeedEntry
from leaseguard.model.summary import Recap
from leaseguard.model.times import DAY, HOUR

LATEST = 4  # This many events of each type can be shown.
_SHOWN = 6
# Each type of event that is told has the words that follow a count of such events.
# The gravest come first.
TOLD = {
    "job.budget_exceeded": "ended at a limit",
    "job.ended_by_policy": "ended by a policy",
    "job.over_cap": "past a cap",
    "job.lost": "lost",
    "rental.lost": "ended unasked",
    "job.recovered": "recovered",
    "job.recovery_failed": "not recovered",
    "job.resume_failed": "not resumed",
    "job.moved": "moved",
    "job.move_failed": "not moved",
    "job.paused": "paused",
    "rental.closed": "closed",
    "rental.left_running": "left running",
    "job.rescue": "saved ahead of a loss",
    "job.amended": "changed",
    "job.would_end": "that a policy would have ended",
    "deposit.confirmed": "topped up",
}


def absorb(recap: Recap, entry: FeedEntry) -> Recap:
    type_, hour = entry.event.type, entry.event.at.replace(minute=0, second=0, microsecond=0)
    counts = {at: n for at, n in recap.counts.get(type_, {}).items() if at >= hour - DAY}
    return recap.replace(
        latest=recap.latest | {type_: (entry.number, *recap.latest.get(type_, ()))[:LATEST]},
        counts=recap.counts | {type_: counts | {hour: counts.get(hour, 0) + 1}},
    )


def shown(recap: Recap, now: datetime) -> list[int]:
    """Returns the numbers of a few events: the latest of each type, and then the one before."""
    latest = [recap.latest[type_][:count] for type_, count in counts(recap, now).items()]
    return [each[turn] for turn in range(LATEST) for each in latest if each[turn:]][:_SHOWN]


def start(now: datetime) -> datetime:
    """Returns when the last day began. It is counted in whole hours, so it has up to 25."""
    return (now - DAY).replace(minute=0, second=0, microsecond=0)


def counts(recap: Recap, now: datetime) -> dict[str, int]:
    sums = {
        type_: sum(n for at, n in recap.counts.get(type_, {}).items() if at + HOUR > now - DAY)
        for type_ in TOLD
    }
    return {type_: count for type_, count in sums.items() if count}
