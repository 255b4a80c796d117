"""The bars that show the page's figures, with the most pressing first."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

from leaseguard.model.documents import AccountStatus, JobStatus, RentalStatus, TenantTotal
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.overview import Overview, StackView
from leaseguard.model.provider import traits_of
from leaseguard.model.times import DAY, SECOND, say_span
from leaseguard.status.rules.headline import Tone, is_overdue

FULL_RUNWAY = 3 * DAY
_NEAR_CAP = Decimal("0.8")
_PRESSING = ("urgent", "warning", "unknown", "well")


@dataclass(frozen=True)
class Bar:
    name: str
    about: str
    figure: str
    note: str
    tone: Tone
    read_at: datetime | None
    share: float | None  # The bar fills this share of its track. None means unknown.
    held: float = 0  # This further share is reserved for a tenant's jobs.


@dataclass(frozen=True)
class Column:
    day: date
    usd: Decimal | None
    share: float
    tone: Tone


def runways(overview: Overview) -> list[Bar]:
    status, stack = overview.status, overview.stack
    low: dict[tuple[str, str | None], Tone] = {
        (finding.account, finding.rental): "urgent" if finding.urgent else "warning"
        for finding in sorted(status.findings, key=lambda finding: finding.urgent)
        if finding.kind == "low_runway"
    }
    read_at = {account.name: account.read_at for account in status.accounts}
    accounts = [
        _account(
            account,
            low.get((account.name, None), "well"),
            stack.balances[account.name].read_at if stack else account.read_at,
        )
        for account in status.accounts
    ]
    escrows = [
        _escrow(rental, low.get((rental.account, rental.id), "well"), read_at.get(rental.account))
        for rental in sorted(status.rentals, key=lambda rental: rental.runway_seconds or 0)
        if rental.runway_seconds is not None and rental.billing
    ]
    return sorted(accounts + escrows, key=lambda bar: _PRESSING.index(bar.tone))


def _account(account: AccountStatus, tone: Tone, read_at: datetime | None) -> Bar:
    about = traits_of(account.provider).funds_noun
    note = _money(account.balance_usd, account.rate_usd_per_hour)
    if account.balance_usd is None or account.rate_usd_per_hour is None:
        return Bar(account.name, about, "unknown", note, "unknown", read_at, None)
    if account.runway_seconds is None:
        figure = "not prepaid" if account.rate_usd_per_hour else "not spending"
        return Bar(account.name, about, figure, note, tone, read_at, 0)
    left = account.runway_seconds * SECOND
    return Bar(account.name, about, say_span(left), note, tone, read_at, left / FULL_RUNWAY)


def _escrow(rental: RentalStatus, tone: Tone, read_at: datetime | None) -> Bar:
    left = (rental.runway_seconds or 0) * SECOND
    note = _money(rental.remaining_usd, rental.rate_usd_per_hour)
    if rental.remaining_usd is None:
        note = f"{rental.remaining} left, with no price in dollars"
    about = f"escrow of {rental.job}" if rental.job else "escrow"
    name = f"{rental.account}/{rental.id}"
    return Bar(name, about, say_span(left), note, tone, read_at, left / FULL_RUNWAY)


def _money(left: Decimal | None, rate: Decimal | None) -> str:
    balance = "balance unknown" if left is None else f"{say_usd(left)} left"
    return f"{balance}, {'rate unknown' if rate is None else f'{say_usd(rate)} an hour'}"


def caps(stack: StackView, now: datetime) -> list[Bar]:
    oldest: dict[str | None, datetime] = {}
    for job in stack.jobs:
        if job.observed_at and job.rate_usd_per_hour:
            oldest[job.tenant] = min(job.observed_at, oldest.get(job.tenant, now))
    bars = [
        *(_job(job, job.cap_usd, now) for job in stack.jobs if job.cap_usd),
        *(_tenant(total, cap, oldest.get(total.tenant, now)) for total, cap in stack.tenants),
    ]
    return sorted(bars, key=lambda bar: (_PRESSING.index(bar.tone), -(bar.share or 0), bar.name))


def _job(job: JobStatus, cap: Decimal, now: datetime) -> Bar:
    about = f"{job.kind} of {job.tenant}" if job.tenant else job.kind
    about += ", this month" if job.kind == "service" else ""
    note = job.state.replace("_", " ")
    if (at := job.pauses_at or job.stops_at) and at > now:
        ends = {"pause": "pauses", "stop": "stops"}.get(job.at_limit or "", "is erased")
        note += f", {ends} in {say_span(at - now)}"
    if job.spent_usd is None:
        return Bar(
            job.id, about, f"unknown of {say_usd(cap)}", note, "unknown", job.observed_at, None
        )
    tone: Tone = "warning" if job.spent_usd >= cap * _NEAR_CAP else "well"
    if job.health == "unknown":
        tone = "unknown"
    if is_overdue(job, now) or (job.spent_usd > cap and job.rate_usd_per_hour):
        tone = "urgent"
    figure = f"{say_usd(job.spent_usd)} of {say_usd(cap)}"
    return Bar(job.id, about, figure, note, tone, job.observed_at, float(job.spent_usd / cap))


def _tenant(total: TenantTotal, cap: Decimal, read_at: datetime) -> Bar:
    return Bar(
        name=str(total.tenant),
        about="tenant, this month",
        figure=f"{say_usd(total.spent_usd)} of {say_usd(cap)}",
        note=f"{say_usd(total.held_usd)} more is reserved for its jobs",
        tone="warning" if total.spent_usd >= cap * _NEAR_CAP else "well",
        read_at=read_at,
        share=float(total.spent_usd / cap) if cap else 1,
        held=float(total.held_usd / cap) if cap else 0,
    )


def columns(stack: StackView, account: str) -> Iterator[Column]:
    totals = {day: spend.total_usd for day, spend in stack.spend[account].items()}
    tallest = max(totals.values(), default=ZERO)
    for day in stack.days:
        if (usd := totals.get(day)) is None:
            yield Column(day, None, 0, "unknown")
        else:
            share = float(usd / tallest) if tallest else 0
            yield Column(day, usd, share, "warning" if usd >= stack.alert_usd[account] else "well")
