"""All that the status page shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Literal

from leaseguard.model import links
from leaseguard.model.account import Census, Roll
from leaseguard.model.documents import (
    Document,
    LineStatus,
    PublicEvent,
    RentalStatus,
    SnapshotStatus,
    Status,
    Story,
    TenantTotal,
)
from leaseguard.model.remedy import Remedy, Step
from leaseguard.model.spend import Day

Tone = Literal["well", "unknown", "warning", "urgent"]
Deed = Literal[
    "pause",
    "resume",
    "move",
    "collect",
    "snapshot",
    "finish",
    "close",
    "unprotect",
    "hold",
    "release-brake",
]


@dataclass(frozen=True)
class Trouble:
    """Something that needs a person: a finding, or what the records show before any pass does."""

    kind: str
    account: str
    title: str
    text: str
    remedies: Sequence[Remedy] = ()
    urgent: bool = False
    job: str | None = None
    rental: str | None = None
    finding: str | None = None
    since: datetime | None = None
    runs_out_at: datetime | None = None
    usd_per_hour: Decimal | None = None
    cost_usd: Decimal | None = None
    snoozed_until: datetime | None = None
    will_close: bool = False  # The guard itself is about to end it.

    @property
    def tone(self) -> Tone:
        return "urgent" if self.urgent else "warning"

    @property
    def address(self) -> str:
        return links.to_subject(self.account, self.job, self.rental, self.kind)


@dataclass(frozen=True)
class Watch:
    """What the passes last noted of one account."""

    census: Census
    roll: Roll
    balance_at: datetime | None
    ticked_at: datetime | None
    sampled_at: datetime | None  # The day's spend was last read then.
    today_usd: Decimal | None


@dataclass(frozen=True)
class LastDay:
    counts: Mapping[str, int]  # The key is the type of event.
    events: Sequence[PublicEvent]  # These are a few of those counted, the newest first.


@dataclass(frozen=True)
class StackView:
    """What a stack knows, and one look at the providers does not."""

    watches: Mapping[str, Watch]  # The key is the account's name.
    last_day: LastDay
    is_held: bool
    more_setbacks: int  # This many more jobs have ended early than the troubles name.


@dataclass(frozen=True)
class Overview:
    """The first view. A stack's `status` has no findings, and only its foremost rentals."""

    status: Status
    troubles: Sequence[Trouble] = ()
    stack: StackView | None = None

    @property
    def rentals(self) -> int:
        if self.stack is None:
            return len(self.status.rentals)
        return sum(watch.census.rentals for watch in self.stack.watches.values())


@dataclass(frozen=True)
class Profile:
    """The view of one job or rental."""

    story: Story
    read_at: datetime | None
    troubles: Sequence[Trouble]
    choices: Sequence[Remedy]  # These are the ways on for a job at rest that is in no trouble.
    controls: Sequence[Step]
    snapshots: Sequence[SnapshotStatus]
    rentals: Sequence[RentalStatus] = field(default=())  # These are a job's open rentals.


@dataclass(frozen=True)
class Spending:
    at: datetime
    days: Sequence[date]
    # The outer key is the account's name. The spend of a missing day is unknown.
    by_day: Mapping[str, Mapping[date, Day]]
    alert_usd: Mapping[str, Decimal]  # An account's day raises an alert at this amount.
    tenants: Sequence[tuple[TenantTotal, Decimal]] = ()  # Each comes with its monthly cap.
    jobs: Sequence[LineStatus] = ()  # These are the month's costliest.
    left_out: str = ""  # This says why the tenants and jobs are not whole.


class Question(Document):
    """What the page asks before something that may erase data."""

    title: str
    lines: list[str]
    basis: str = ""  # If this changes before the answer is carried out, the page asks again.


class Outcome(Document):
    state: Literal["busy", "done", "waiting", "failed"]
    message: str
