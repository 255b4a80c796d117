"""The status page's headline. It says that all is well only while all is known and fresh."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from leaseguard.model.documents import Status
from leaseguard.model.overview import Overview, StackView, Tone
from leaseguard.model.spend import SPEND_FRESH_FOR
from leaseguard.model.times import FRESH_FOR
from leaseguard.model.values import say_count
from leaseguard.status.rules.doubts import doubts
from leaseguard.status.rules.page import troubles

# After one of these, nothing may be left to do, but somebody's work may be gone.
_ENDINGS = {"job.budget_exceeded", "job.ended_by_policy", "job.over_cap", "job.lost"}
_ENDINGS |= {"rental.lost", "rental.closed"}


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    headline: str
    details: list[str]
    groups: list[troubles.Group]  # The first has the trouble that the headline names.
    good_until: datetime  # The first of the figures goes stale then.


def judge(overview: Overview) -> Verdict:
    status, stack = overview.status, overview.stack
    until = min(at for at in _expiries(overview) if at >= status.at)
    unsure = [*doubts(status), *(_doubts_in_stack(status, stack) if stack else ())]
    if groups := troubles.grouped(
        overview.troubles, status.at, stack.more_setbacks if stack else 0
    ):
        return Verdict(groups[0].worst.tone, groups[0].worst.title, unsure, groups, until)
    if unsure:
        headline = "Not everything is known" if status.accounts else "Nothing is watched"
        return Verdict("unknown", headline, unsure, [], until)
    seen = (
        f"{say_count(len(status.accounts), 'account')} and {say_count(overview.rentals, 'rental')}"
    )
    if stack and not _ENDINGS.isdisjoint(stack.last_day.counts):
        details = [f"No findings in {seen}, but something was ended or lost in the last day."]
        return Verdict("well", "Nothing needs you now", details, [], until)
    return Verdict("well", "All is well", [f"No findings in {seen}."], [], until)


def _expiries(overview: Overview) -> Iterator[datetime]:
    reads = [overview.status.at, *(account.read_at for account in overview.status.accounts)]
    for watch in overview.stack.watches.values() if overview.stack else ():
        reads += [watch.ticked_at, watch.balance_at]
        if watch.sampled_at:
            yield watch.sampled_at + SPEND_FRESH_FOR
    yield from (at + FRESH_FOR for at in reads if at)


def _doubts_in_stack(status: Status, stack: StackView) -> Iterator[str]:
    readable = {a.name: stack.watches[a.name] for a in status.accounts if a.readable}
    for name, watch in readable.items():
        if watch.sampled_at is None or status.at - watch.sampled_at > SPEND_FRESH_FOR:
            yield f"There is no fresh figure of what {name} has spent today."
    if unseen := sum(watch.census.unknown for watch in readable.values()):
        yield f"The state of {say_count(unseen, 'rental')} is unknown."
    if not all(watch.ticked_at for watch in stack.watches.values()):
        yield "The guard has not checked the limits yet."
    if damaged := sum(watch.roll.damaged for watch in stack.watches.values()):
        yield f"The records of {say_count(damaged, 'job')} cannot be opened."
