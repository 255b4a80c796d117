"""The status page's headline. It says that all is well only while all is known and fresh."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from leaseguard.model.account import FRESH_FOR
from leaseguard.model.documents import JobStatus, Status
from leaseguard.model.overview import Overview, StackView
from leaseguard.model.spend import SPEND_FRESH_FOR
from leaseguard.model.times import MINUTE, say_time

Tone = Literal["well", "unknown", "warning", "urgent"]


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    headline: str
    details: list[str]
    good_until: datetime  # The first of the figures goes stale then.


def judge(overview: Overview) -> Verdict:
    status, stack = overview.status, overview.stack
    until = min(at for at in _expiries(overview) if at >= status.at)
    doubts = [*_doubts(status), *(_doubts_in_stack(status, stack) if stack else ())]
    if stack and stack.hold.since:
        note = f" ({stack.hold.note})" if stack.hold.note else ""
        held = f"Since {say_time(stack.hold.since)}{note}, nothing is closed, funded or launched."
        return Verdict("urgent", "On hold: no limit is kept", [held, *doubts], until)
    if not status.accounts:
        return Verdict("unknown", "Nothing is watched", ["The config has no accounts."], until)
    if over := [job for job in stack.jobs if is_overdue(job, status.at)] if stack else []:
        late = "The guard should have ended it by now, and no read has shown it ended."
        return Verdict("urgent", f"Job {over[0].id} is past its hard limit", [late, *doubts], until)
    if status.findings:
        urgent = sum(finding.urgent for finding in status.findings)
        headline = _count(len(status.findings), "open finding") + f", {urgent} urgent" * bool(
            urgent
        )
        return Verdict("urgent" if urgent else "warning", headline, doubts, until)
    if doubts:
        return Verdict("unknown", "Not everything is known", doubts, until)
    watched = (
        f"{_count(len(status.accounts), 'account')} and {_count(len(status.rentals), 'rental')}"
    )
    return Verdict("well", "All is well", [f"No findings in {watched}."], until)


def is_overdue(job: JobStatus, now: datetime) -> bool:
    """Returns whether the job is past its hard limit.

    The meter decides this, since a dead ticker opens no finding.
    """
    return job.stops_at is not None and job.stops_at + MINUTE < now


def _expiries(overview: Overview) -> Iterator[datetime]:
    status, stack = overview.status, overview.stack
    reads = [status.at, *(account.read_at for account in status.accounts)]
    if stack:
        reads += [stack.ticked_at, *(reading.read_at for reading in stack.balances.values())]
        yield from (at + SPEND_FRESH_FOR for name in stack.spend if (at := stack.sampled_at(name)))
    yield from (at + FRESH_FOR for at in reads if at)


def _doubts(status: Status) -> Iterator[str]:
    for account in status.accounts:
        if not account.readable or not account.read_at or status.at - account.read_at > FRESH_FOR:
            yield f"There is no fresh read of {account.name}."
        elif account.balance_usd is None or account.rate_usd_per_hour is None:
            figure = "balance" if account.balance_usd is None else "rate"
            yield f"The {figure} of {account.name} is unknown."
    readable = {account.name for account in status.accounts if account.readable}
    if unseen := sum(r.state is None and r.account in readable for r in status.rentals):
        yield f"The state of {_count(unseen, 'rental')} is unknown."
    if status.next:
        yield "This is only the first page of the status."


def _doubts_in_stack(status: Status, stack: StackView) -> Iterator[str]:
    for name in (account.name for account in status.accounts if account.readable):
        sampled_at = stack.sampled_at(name)
        if sampled_at is None or status.at - sampled_at > SPEND_FRESH_FOR:
            yield f"There is no fresh figure of what {name} has spent today."
    if stack.ticked_at is None or status.at - stack.ticked_at > FRESH_FOR:
        yield "The guard has not checked the limits lately, so they may not be kept."
    if stack.damaged_jobs:
        yield f"The records of {_count(stack.damaged_jobs, 'job')} cannot be opened."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
