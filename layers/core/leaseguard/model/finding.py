"""Something wrong that is true now, and what people have been told of such things."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import Literal

from pydantic import Field

from leaseguard.model import links
from leaseguard.model.money import Money, say_usd
from leaseguard.model.record import Key, Record
from leaseguard.model.remedy import Remedy, say_remedies
from leaseguard.model.stake import Stake
from leaseguard.model.times import HOUR, say_span, say_time, seconds
from leaseguard.model.values import Value, say_labels

FindingKind = Literal[
    "low_runway",
    "unexplained_spend",
    "lost",
    "orphan",
    "locked_deposit",
    "stopped_disk",
    "unmounted_volume",
    "never_started",
    "crash_loop",
    "exited",
    "unused",
    "long_running",
    "unpriced",
    "reclaiming",
    "host_offline",
    "stale_inventory",
    "unreadable",
    "near_limit",
    "over_limit",
    "uncertain_spend",
    "relaunching",
    "cannot_close",
    "extra_rental",
    "close_failing",
    "shortfall",
    "top_up_failing",
    "early_close",
    "grant",
    "low_gas",
    "brake",
    "hold",
    "cannot_save",
    "snapshot_failed",
    "stale_snapshot",
    "restore_failed",
    "empty_start",
    "silent_agent",
    "agent_unfit",
    "channel_down",
    "unwatched",
    "low_memory",
]
Pass = Literal["poll_escrow", "reconcile_leases", "tick_budgets", "try_keys"]


class Finding(Record, key=Key("finding", ("account",), ("kind", "subject"), is_transient=True)):
    """Something wrong that is true now.

    A figure that runs with the clock is stored as a value at a time and a rate, so that an open
    finding need not be rewritten.
    """

    kind: FindingKind
    account: str
    subject: str  # This tells findings of the same kind and account apart.
    summary: str
    remedies: tuple[Remedy, ...]
    as_of: datetime
    stake: Stake | None = None
    rental: str | None = None
    job: str | None = None
    urgent: bool = False
    quiet: bool = False  # The finding is shown, but sends no alert of its own.
    level: int = 0  # Each rise in this sends an alert of its own.
    labels: dict[str, str] = Field(default_factory=dict)
    since: datetime | None = None  # The waste that the finding tells of began then.
    runs_out_at: datetime | None = None
    usd_per_hour: Decimal | None = None
    cost_usd: Decimal | None = None  # This is the cost up to `as_of`.
    locked: Money | None = None
    judged_by: Pass | None = None
    opened_at: datetime | None = None
    snoozed_until: datetime | None = None
    will_close: bool = False  # A rule will close the rental, after a notice.
    noticed_at: datetime | None = None
    told_at: datetime | None = None  # The notice of the close went out at this time.

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.account}:{self.subject}"

    @property
    def address(self) -> str:
        return links.to_subject(self.account, self.job, self.rental, self.kind)

    @property
    def action(self) -> str:
        return say_remedies(self.remedies)

    def cost_at(self, now: datetime) -> Decimal | None:
        if self.cost_usd is None:
            return None
        return self.cost_usd + (self.usd_per_hour or 0) * seconds(now - self.as_of) / seconds(HOUR)

    def without_figures(self, now: datetime) -> str:
        return f"{self.summary} {self.stake.say(now)}" if self.stake else self.summary

    def message(self, now: datetime) -> str:
        parts = [self.without_figures(now)]
        if self.runs_out_at and self.runs_out_at > now:
            left = say_span(self.runs_out_at - now)
            parts.append(f"{left} left, until {say_time(self.runs_out_at)}.")
        elif self.runs_out_at:
            parts.append(f"No time left since {say_time(self.runs_out_at)}.")
        if self.usd_per_hour:
            cost = f"It costs {say_usd(self.usd_per_hour)} an hour"
            if (so_far := self.cost_at(now)) is not None:
                cost += f", {say_usd(so_far)} so far"
            parts.append(f"{cost}.")
        return " ".join(parts) + say_labels(self.labels)


class Item(Value):
    message: str
    action: str | None = None
    finding: str | None = None
    address: str = links.to()
    overtaken: bool = False  # The finding ended because what it warned of happened.


class Digest(Record, key=Key("digest", sort=("account", "kind"))):
    """What people have yet to hear about one kind of finding or event on one account."""

    account: str
    kind: str
    news: tuple[Item, ...] = ()  # Only the first few of `news_count` items are kept.
    news_count: int = 0
    resolved: tuple[Item, ...] = ()
    resolved_count: int = 0
    urgent: bool = False
    waiting_since: datetime | None = None  # The oldest item has waited since this time.
    # Each digest that is sent moves this time on, which spaces digests out. See
    # alerts/rules/notices.py.
    paid_until: datetime | None = None
    sent_at: datetime | None = None  # The last notice has all that was found by then.
    delivered_at: datetime | None = None
    remind_at: datetime | None = None


class Notice(Value):
    """One message to people."""

    subject: str
    body: str
    urgent: bool = False
    for_chats: bool = True  # E-mail gets every notice, whatever this says.
    not_for: str | None = None  # The notice says that this chat is down.


def cannot_close(
    account: str, subject: str, why: str, remedies: Iterable[Remedy], now: datetime
) -> Finding:
    return Finding(
        kind="cannot_close",
        account=account,
        subject=subject,
        as_of=now,
        summary=f"The guard cannot close anything on {account}, because {why}.",
        remedies=tuple(remedies),
    )
