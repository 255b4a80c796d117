"""The page's sums, bars and chart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from leaseguard.budgets.rules.limit_findings import WARN_AT
from leaseguard.model import links
from leaseguard.model.documents import AccountStatus, JobStatus, PublicEvent, RentalStatus
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.overview import Overview, Spending, Tone
from leaseguard.model.times import DAY, HOUR, SECOND, month_start, say_span

_FOREMOST = 5
Point = tuple[datetime, Decimal]


@dataclass(frozen=True)
class Bar:
    name: str
    figure: str
    tone: Tone
    share: float | None  # The bar fills this share of its track. None means that it has no track.
    held: float = 0  # This further share is reserved for a tenant's jobs.
    note: str = ""
    address: str | None = None


@dataclass(frozen=True)
class Chart:
    """Spend against the cap. Each line is a list of SVG points, in a box of 100 by 100."""

    spent: str
    ahead: str
    cap: str
    start: datetime
    end: datetime
    top_usd: Decimal


def total(amounts: Sequence[Decimal | None]) -> str:
    known = [each for each in amounts if each is not None]
    if not known:
        return "unknown"
    return say_usd(sum(known, ZERO)) + " or more" * (len(known) < len(amounts))


def runways(account: AccountStatus, overview: Overview) -> Iterator[str]:
    """A full wallet keeps no lease alive by itself, so the first escrow to run out is named too."""
    own = (r for r in overview.status.rentals if r.account == account.name and r.billing)
    escrows = [each.runway_seconds for each in own if each.runway_seconds is not None]
    if escrows:
        yield f"first escrow ends in {say_span(min(escrows) * SECOND)}"
    if (left := account.runway_seconds) is not None:
        span = "over a year" if left * SECOND > 365 * DAY else say_span(left * SECOND)
        yield f"balance covers {span}"


def is_unsure(job: JobStatus) -> bool:
    """Returns whether the range of a job's spend is wide enough to mention."""
    least, most = job.spent_min_usd, job.spent_max_usd
    if any(each.state == "idle" for each in job.meters):
        return (
            False  # The top of that range is a whole deposit, which only a new lease could spend.
        )
    return least is not None and (most is None or most - least > max(most / 50, Decimal("0.1")))


def costliest(overview: Overview) -> list[RentalStatus]:
    rentals = overview.status.rentals
    return sorted(rentals, key=lambda each: -(each.rate_usd_per_hour or ZERO))[:_FOREMOST]


def driest(overview: Overview) -> list[RentalStatus]:
    """Returns the first escrows to run out, but for those that are among the costliest."""
    escrows = (r for r in overview.status.rentals if r.runway_seconds is not None and r.billing)
    first, shown = sorted(escrows, key=lambda each: each.runway_seconds or 0), costliest(overview)
    return [each for each in first[: _FOREMOST - 2] if each not in shown]


def days(spending: Spending, account: str) -> Iterator[Bar]:
    """Returns the days back to the first that is known. All accounts share one scale."""
    totals = {day: each.total_usd for day, each in spending.by_day[account].items()}
    longest = max(
        (d.total_usd for own in spending.by_day.values() for d in own.values()), default=0
    )
    for day in (each for each in spending.days if totals and each >= min(totals)):
        if (usd := totals.get(day)) is None:
            yield Bar(f"{day:%a} {day.day}", "unknown", "unknown", 0)
        else:
            tone: Tone = "warning" if usd >= spending.alert_usd[account] else "well"
            yield Bar(f"{day:%a} {day.day}", say_usd(usd), tone, float(usd / (longest or 1)))


def tenants(spending: Spending) -> list[Bar]:
    bars = (
        against(
            str(own.tenant),
            own.spent_usd,
            cap,
            own.held_usd,
            f"{say_usd(own.held_usd)} more is reserved for its jobs" * bool(own.held_usd),
            links.to(view="find", q=f"tenant {own.tenant}"),
        )
        for own, cap in spending.tenants
    )
    return sorted(bars, key=lambda bar: (-(bar.share or 0), bar.name))


def jobs(spending: Spending) -> list[Bar]:
    return [
        against(each.job, each.spent_usd, each.cap_usd, address=links.to(job=each.job))
        for each in spending.jobs
    ]


def against(
    name: str,
    spent: Decimal | None,
    cap: Decimal | None,
    held: Decimal = ZERO,
    note: str = "",
    address: str | None = None,
) -> Bar:
    figure = "unknown" if spent is None else say_usd(spent)
    if cap is None or spent is None:
        return Bar(
            name, figure + (f" of {say_usd(cap)}" if cap else ""), "well", None, address=address
        )
    tone: Tone = "urgent" if spent > cap else "warning" if spent >= cap * WARN_AT else "well"
    share, more = (float(spent / cap), float(held / cap)) if cap else (1, 0)
    return Bar(name, f"{figure} of {say_usd(cap)}", tone, share, more, note, address)


def chart(job: JobStatus, events: Sequence[PublicEvent], now: datetime) -> Chart | None:
    """Joins the figures in the job's events. A service's cap is monthly, so its chart is too."""
    since = month_start(now) if job.kind == "service" else job.created_at
    spent = _points(events, "spent_usd", since)
    if job.kind == "service" and job.created_at < since:
        spent.insert(0, (since, ZERO))
    if job.spent_usd is None or not spent or not job.spent_usd:
        return None
    last = spent[-1][0] if job.state == "finished" else now
    spent.append((last, job.spent_usd))

    ahead, due = [], job.pauses_at or job.stops_at
    if due and due > now and job.rate_usd_per_hour:
        end = min(due, now + 3 * (now - spent[0][0]))  # A far limit must not squash the past.
        ahead = [
            spent[-1],
            (end, job.spent_usd + job.rate_usd_per_hour * Decimal((end - now) / HOUR)),
        ]
    start, end = spent[0][0], (ahead or spent)[-1][0]
    if end <= start:
        return None

    cap: list[Point] = []
    if job.cap_usd:
        for at, usd in [*_points(events, "cap_usd", start), (end, job.cap_usd)]:
            cap += [(at, cap[-1][1]), (at, usd)] if cap else [(start, usd)]
    top = max(usd for _, usd in (*spent, *ahead, *cap))

    def line(points: Sequence[Point]) -> str:
        return " ".join(
            f"{100 * (min(at, end) - start) / (end - start):.1f},{100 - 100 * usd / top:.1f}"
            for at, usd in points
        )

    return Chart(line(spent), line(ahead), line(cap), start, end, top)


def _points(events: Sequence[PublicEvent], name: str, since: datetime) -> list[Point]:
    own = (each for each in events if each.type.startswith("job.") and each.at >= since)
    return sorted((each.at, Decimal(str(usd))) for each in own if (usd := each.evidence.get(name)))
