"""The summary of a week or a month: all that was not worth an alert of its own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Literal

from leaseguard.alerts.rules import tallies
from leaseguard.model import advice
from leaseguard.model.documents import RentalSpend
from leaseguard.model.event import Event
from leaseguard.model.finding import Finding
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.spend import Day
from leaseguard.model.summary import Tally
from leaseguard.model.times import DAY, MINUTE
from leaseguard.model.values import say_some

Every = Literal["weekly", "monthly"]

_LAST_SAMPLE_TAKES = 15 * MINUTE  # A day's spend is kept only by the first sample after it.
_MOST_LINES = 10


def last_period(every: Every, now: datetime) -> list[date]:
    """Returns the days of the last whole week from Monday, or of the last whole month, in UTC."""
    today = (now - _LAST_SAMPLE_TAKES).date()
    end = today - (today.weekday() if every == "weekly" else today.day - 1) * DAY
    count = 7 if every == "weekly" else (end - DAY).day
    return [end - ago * DAY for ago in range(count, 0, -1)]


def compose(
    every: Every,
    days: Sequence[date],
    spend: Mapping[str, Mapping[date, Day]],
    rentals: Sequence[RentalSpend],
    findings: Sequence[Finding],
    tally: Tally,
    now: datetime,
) -> Event:
    end = datetime.combine(days[-1] + DAY, time(), UTC)
    for each in (each for each in findings if each.since):
        tally = tallies.with_unused(
            tally, each.account, each.since or end, end, each.usd_per_hour or ZERO
        )
    disks = [f for f in findings if f.kind in ("stopped_disk", "unmounted_volume") and not f.quiet]
    disks.sort(key=lambda finding: -(finding.usd_per_hour or ZERO))
    sections = [
        f"This covers {days[0]} to {days[-1]}, in UTC. Spend is by the providers' own figures.",
        _section("Spend by account", list(_by_account(spend, len(days)))),
        _section("Spend by label", list(_by_label(rentals))),
        _section("The costliest rentals", [_say_rental(each) for each in rentals[:5]]),
        _section("Unused", list(_unused(tally))),
        _section("Forgotten disks", [each.summary for each in disks[:_MOST_LINES]], len(disks)),
        _section("Policies", tally.by_policies, tally.by_policies_count),
    ]
    event = Event(
        type=f"summary.{every}", at=now, message="\n\n".join(filter(None, sections)), alert="normal"
    )
    remedies = [advice.offer("For the month by rental", advice.run("report", "--rentals"))]
    remedies += [advice.offer("To keep or delete the disks", advice.run("findings"))] * bool(disks)
    return event.advising(remedies)


def _section(title: str, lines: Sequence[str], count: int = 0) -> str:
    more = [f"And {count - len(lines):,} more."] * (count > len(lines))
    return "\n  ".join([f"{title}:", *lines, *more]) if lines else ""


def _by_account(spend: Mapping[str, Mapping[date, Day]], days: int) -> Iterator[str]:
    for account, own in spend.items():
        total = say_usd(sum((day.total_usd for day in own.values()), ZERO)) if own else "unknown"
        gaps = f", in the {len(own)} days that have figures" * (0 < len(own) < days)
        yield f"{account}: {total}{gaps}"


def _by_label(rentals: Sequence[RentalSpend]) -> Iterator[str]:
    totals: dict[str, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    for rental in rentals:
        for label, value in rental.labels.items():
            totals[label][value] += rental.spent_usd
    for label, by_value in sorted(totals.items())[:_MOST_LINES]:
        ranked = sorted(by_value.items(), key=lambda pair: -pair[1])
        parts = [f"{value} {say_usd(usd)}" for value, usd in ranked]
        yield f"{label}: {say_some(parts, _MOST_LINES)}"


def _say_rental(rental: RentalSpend) -> str:
    name = f' ("{rental.name}")' if rental.name else ""
    job = f" of job {rental.job}" if rental.job else ""
    return f"{rental.account}/{rental.id}{name}{job}: {say_usd(rental.spent_usd)}"


def _unused(tally: Tally) -> Iterator[str]:
    for account, waste in sorted(tally.unused.items()):
        if waste.hours:
            yield f"{account}: {waste.hours:,.1f} hours, which cost {say_usd(waste.usd)}"
