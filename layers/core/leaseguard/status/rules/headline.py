"""The status page's headline. It says that all is well only while all is known and fresh."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from leaseguard.model.account import FRESH_FOR
from leaseguard.model.documents import Status
from leaseguard.model.overview import Overview, StackView, Tone
from leaseguard.model.spend import SPEND_FRESH_FOR
from leaseguard.status.rules import troubles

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
    seen = f"{count(len(status.accounts), 'account')} and {count(overview.rentals, 'rental')}"
    if stack and not _ENDINGS.isdisjoint(stack.last_day.counts):
        details = [f"No findings in {seen}, but something was ended or lost in the last day."]
        return Verdict("well", "Nothing needs you now", details, [], until)
    return Verdict("well", "All is well", [f"No findings in {seen}."], [], until)


def doubts(status: Status) -> Iterator[str]:
    if not status.accounts:
        yield "The config has no accounts."
    for account in status.accounts:
        if not account.readable or not account.read_at or status.at - account.read_at > FRESH_FOR:
            yield f"There is no fresh read of {account.name}."
        elif account.balance_usd is None or account.rate_usd_per_hour is None:
            figure = "balance" if account.balance_usd is None else "rate"
            yield f"The {figure} of {account.name} is unknown."
    readable = {account.name for account in status.accounts if account.readable}
    if unseen := sum(r.state is None and r.account in readable for r in status.rentals):
        yield f"The state of {count(unseen, 'rental')} is unknown."
    if status.next:
        yield "This is only the first page of the status."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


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
        yield f"The state of {count(unseen, 'rental')} is unknown."
    if not all(watch.ticked_at for watch in stack.watches.values()):
        yield "The guard has not checked the limits yet."
    if damaged := sum(watch.roll.damaged for watch in stack.watches.values()):
        yield f"The records of {count(damaged, 'job')} cannot be opened."
