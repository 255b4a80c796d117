"""The order in which troubles are shown: by urgency, then by time left and money."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from leaseguard.model import links
from leaseguard.model.documents import FindingStatus, Status
from leaseguard.model.money import ZERO
from leaseguard.model.overview import Trouble
from leaseguard.model.times import DAY, HOUR
from leaseguard.status.rules.page import titles

_FIRST = ("hold", "overdue", "unchecked")  # With these, the guard itself is not doing its job.
# These have no deadline, since the work has stopped already. A limit was at least meant to.
_HOURS_LEFT = {"lost": 0, "setback": 1}
_WASTE_USD = 25  # A trouble with no deadline ranks as due once it has cost this much more.


@dataclass(frozen=True)
class Group:
    """The troubles of one kind, the worst first."""

    troubles: Sequence[Trouble]
    count: int

    @property
    def worst(self) -> Trouble:
        return self.troubles[0]

    @property
    def title(self) -> str:
        return titles.of_many(self.worst.kind, self.count)

    @property
    def address(self) -> str:
        if self.count > len(self.troubles):
            return links.to(view="find", list="jobs", state="resting")
        return links.to(kind=self.worst.kind)

    @property
    def usd_per_hour(self) -> Decimal | None:
        """Returns the sum, unless it would count a rental twice, as part of its account."""
        rates = {(t.account, t.rental or t.job): t.usd_per_hour or ZERO for t in self.troubles}
        return sum(rates.values(), ZERO) if all(subject for _, subject in rates) else None


def of_finding(finding: FindingStatus, now: datetime, rental: str | None = None) -> Trouble:
    """`rental` is what to call the finding's rental."""
    rental = rental or (finding.rental and titles.of_rental(None, None, finding.rental))
    until = finding.snoozed_until
    return Trouble(
        kind=finding.kind,
        account=finding.account,
        title=titles.of_one(finding.kind, finding.account, finding.job, rental),
        text=finding.summary,
        remedies=finding.remedies,
        urgent=finding.urgent,
        job=finding.job,
        rental=finding.rental,
        finding=finding.id,
        since=finding.opened_at,
        runs_out_at=finding.runs_out_at,
        usd_per_hour=finding.usd_per_hour,
        cost_usd=finding.cost_usd,
        snoozed_until=until if until and until > now else None,
    )


def of_status(status: Status) -> list[Trouble]:
    names = {(r.account, r.id): titles.of_rental(r.kind, r.name, r.id) for r in status.rentals}
    return [
        of_finding(f, status.at, names.get((f.account, f.rental or ""))) for f in status.findings
    ]


def ranked(troubles: Iterable[Trouble], now: datetime) -> list[Trouble]:
    def rank(each: Trouble) -> tuple[object, ...]:
        first = _FIRST.index(each.kind) if each.kind in _FIRST else len(_FIRST)
        is_snoozed = each.snoozed_until is not None and not each.will_close
        hours, rate = _hours_left(each, now), each.usd_per_hour or ZERO
        return first, is_snoozed, not each.urgent, hours, -rate, each.title

    return sorted(troubles, key=rank)


def grouped(troubles: Iterable[Trouble], now: datetime, more_setbacks: int = 0) -> list[Group]:
    """Returns the groups in the order of their worst members."""
    alike: dict[str, list[Trouble]] = {}
    for each in ranked(troubles, now):
        alike.setdefault(each.kind, []).append(each)
    return [
        Group(own, len(own) + more_setbacks * (kind == "setback")) for kind, own in alike.items()
    ]


def _hours_left(trouble: Trouble, now: datetime) -> float:
    if trouble.runs_out_at:
        return max((trouble.runs_out_at - now) / HOUR, 0)
    if trouble.kind in _HOURS_LEFT:
        return _HOURS_LEFT[trouble.kind]
    return float(_WASTE_USD / trouble.usd_per_hour) if trouble.usd_per_hour else DAY / HOUR
