"""What the events since the last summary add up to."""

from datetime import UTC, datetime, time
from decimal import Decimal

from leaseguard.model.event import Event
from leaseguard.model.summary import Tally, Waste
from leaseguard.model.times import EPOCH, HOUR, seconds

_MOST_LINES = 20
_BY_POLICIES = ("job.ended_by_policy", "job.would_end")


def counts(event: Event) -> bool:
    has_waste = event.type == "finding.resolved" and "since" in event.evidence
    return has_waste or event.type in _BY_POLICIES


def absorb(tally: Tally, event: Event) -> Tally:
    if event.type in _BY_POLICIES:
        lines = (*tally.by_policies, event.message)[:_MOST_LINES]
        return tally.replace(by_policies=lines, by_policies_count=tally.by_policies_count + 1)
    since = datetime.fromisoformat(str(event.evidence["since"]))
    hourly = Decimal(str(event.evidence["usd_per_hour"]))
    return with_unused(tally, str(event.account), since, event.at, hourly)


def with_unused(
    tally: Tally, account: str, since: datetime, until: datetime, usd_per_hour: Decimal
) -> Tally:
    """Adds the part of an unused time that no earlier summary has told."""
    told = datetime.combine(tally.reported_until, time(), UTC) if tally.reported_until else EPOCH
    hours = max(seconds(until - max(since, told)) / seconds(HOUR), Decimal(0))
    old = tally.unused.get(account, Waste())
    new = Waste(hours=round(old.hours + hours, 3), usd=round(old.usd + hours * usd_per_hour, 4))
    return tally.replace(unused=tally.unused | {account: new})
