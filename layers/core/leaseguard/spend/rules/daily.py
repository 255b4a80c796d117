"""An account's spend in a UTC day, from the provider's figures alone."""

from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from math import ceil

from leaseguard.funds.rules import runway
from leaseguard.model import advice, links
from leaseguard.model.config import Spend
from leaseguard.model.finding import Notice
from leaseguard.model.money import ZERO, round_up, say_usd, to_usd
from leaseguard.model.remedy import say_remedies
from leaseguard.model.rental import Funds, Rental, View, rate_usd_per_hour
from leaseguard.model.spend import OTHER, Bill, Day, Spender, Streak, Threshold
from leaseguard.model.times import DAY, HOUR, seconds

_NAMED = 5
_USUAL_FROM_DAYS = 3
_REMEDIES = (
    advice.offer("If you did not intend this, end them at the provider."),
    advice.offer(
        "To check the rest of the guard, which this alert does not depend on", advice.run("doctor")
    ),
)


def midnight(now: datetime) -> datetime:
    return datetime.combine(now.date(), time(), UTC)


def today(last: Day | None, now: datetime) -> Day:
    if last is None or last.day == now.date():
        return last or Day(day=now.date())
    streaks = {}
    for threshold in last.told if last.day == now.date() - DAY else ():
        old = last.streaks.get(threshold, Streak(days=0, highest_usd=ZERO))
        highest = max(old.highest_usd, last.total_usd)
        streaks[threshold] = Streak(days=old.days + 1, highest_usd=highest)
    return Day(day=now.date(), streaks=streaks, spenders=last.spenders)


def until_midnight(last: Day, view: View, now: datetime) -> Day:
    """Adds to yesterday what the rentals that still run spent after its last sample."""
    end = midnight(now) - timedelta.resolution
    if last.day != end.date() or last.sampled_at is None:
        return last
    return sample(last, view, Funds(), end).replace(sampled_at=last.sampled_at)


def with_spenders(day: Day, view: View) -> Day:
    """Names the day's costliest rentals, since the provider forgets one that has ended."""
    spenders = {}
    for id_ in day.costliest():
        spender, seen = day.spenders.get(id_, Spender()), view.rentals.get(id_)
        named = {"title": str(seen), "name": seen.name, "marker": seen.marker} if seen else {}
        spenders[id_] = spender.replace(**named)
    return day.replace(spenders=spenders)


def to_ask_about(day: Day, view: View, now: datetime) -> dict[str, Decimal]:
    """Returns the runs with no job's mark of which the audit log has yet to be asked, by id."""
    runs = {}
    for id_, spender in day.spenders.items():
        seen = view.rentals.get(id_)
        run = seen.started if seen else spender.run or view.clock.tick_at(midnight(now))
        if run and run != spender.run and not spender.marker and (seen is None or seen.is_instance):
            runs[id_] = run
    return runs


def with_starters(day: Day, runs: dict[str, Decimal], people: dict[str, str]) -> Day:
    asked = {
        id_: day.spenders[id_].replace(run=run, person=people.get(id_, day.spenders[id_].person))
        for id_, run in runs.items()
    }
    return day.replace(spenders=day.spenders | asked)


def with_bill(day: Day, bill: Bill, now: datetime) -> Day:
    if bill.is_current:  # It replaces all that was worked out from rates.
        total = sum(bill.by_rental.values(), ZERO)
        return day.replace(by_rental=bill.by_rental, by_hour={now.hour: total})
    billed = {id_: max(usd, day.by_rental.get(id_, ZERO)) for id_, usd in bill.by_rental.items()}
    return day.replace(
        by_rental=day.by_rental | billed, billed_by_hour=day.billed_by_hour | bill.by_hour
    )


def sample(last: Day | None, view: View, funds: Funds, now: datetime) -> Day:
    """Adds what the rates say was spent since the last sample, which the bill does not show yet."""
    day = today(last, now)
    since = max(midnight(now), (last and last.sampled_at) or midnight(now))
    by_hour, by_rental = dict(day.by_hour), dict(day.by_rental)

    def add(name: str, usd: Decimal, start: datetime) -> None:
        if usd > 0:
            by_rental[name] = round(by_rental.get(name, ZERO) + usd, 6)
            for hour, part in _spread(start, now):
                by_hour[hour] = round(by_hour.get(hour, ZERO) + usd * part, 6)

    paid, tick = {}, view.clock.tick_at(now)
    for rental in view.rentals.values():
        began = view.clock.time_at(rental.started) if rental.started is not None else since
        # A rental that earlier samples missed counts from its own start.
        start = min(max(since if rental.id in day.by_rental else midnight(now), began), now)
        if rental.is_undated:  # It may have been stopped for most of that time.
            start = max(start, since if last and last.sampled_at else now)
        usd = _spent_since(rental, view.clock.tick_at(start), tick)
        total = to_usd(rental.meter.spent_at(tick), rental.meter.denom)
        if rental.meter.funded is not None and total is not None:
            paid[rental.id] = round(total, 6)
            usd = total - day.paid[rental.id] if rental.id in day.paid else usd
        add(rental.id, usd, start)
    known = rate_usd_per_hour(view.rentals.values(), view.clock)
    other = max((funds.spend_usd_per_hour or ZERO) - known, ZERO)
    if last:  # The other spend counts for a span only at the rate that both of its ends show.
        add(OTHER, min(other, last.other_usd_per_hour) * seconds(now - since) / 3600, since)

    return day.replace(
        sampled_at=now,
        by_hour=by_hour,
        by_rental=by_rental,
        paid={id_: usd for id_, usd in paid.items() if view.rentals[id_].state != "ended"},
        other_usd_per_hour=other,
    )


def _spent_since(rental: Rental, start: Decimal, end: Decimal) -> Decimal:
    meter = rental.meter
    if meter.rate and meter.funded is not None:
        end = min(end, meter.since + (meter.funded - meter.spent) / meter.rate)
    return (meter.rate_usd or ZERO) * (end - start)


def _spread(start: datetime, end: datetime) -> Iterator[tuple[int, Decimal]]:
    """Yields each hour that the span touches, with that hour's share of the span."""
    if start >= end:
        yield end.hour, Decimal(1)
        return
    for hour in range(start.hour, end.hour + 1):
        opens = midnight(end) + hour * HOUR
        yield hour, seconds(min(end, opens + HOUR) - max(start, opens)) / seconds(end - start)


def crossed(day: Day, limits: Spend) -> list[Threshold]:
    levels: dict[Threshold, Decimal] = {"email": limits.email_usd, "slack": limits.slack_usd}
    return [name for name, usd in levels.items() if day.total_usd >= usd and name not in day.told]


def notice(
    account: str,
    day: Day,
    threshold: Threshold,
    limits: Spend,
    view: View,
    funds: Funds,
    api_url: str,
) -> Notice:
    level = say_usd(limits.slack_usd if threshold == "slack" else limits.email_usd)
    rate = runway.account_rate(rate_usd_per_hour(view.rentals.values(), view.clock), funds)
    tone = "URGENT: " if threshold == "slack" else ""
    biggest = sorted(day.by_rental.items(), key=lambda pair: -pair[1])[:_NAMED]
    spenders = "\n".join(f"  {say_usd(usd)}  {_say_spender(id_, day)}" for id_, usd in biggest)
    return Notice(
        subject=f"[leaseguard] {tone}{account} has spent over {level} today",
        body=f"By the provider's own figures, {account} has spent {say_usd(day.total_usd)} on "
        f"{day.day} (UTC){f', and now spends {say_usd(rate)} an hour' if rate else ''}.\n\n"
        f"The biggest spenders:\n{spenders}\n\n"
        f"{_suggestion(account, day, threshold)}What to do: {say_remedies(_REMEDIES)}\n\n"
        + links.say(api_url, links.to(view="spend")),
        urgent=threshold == "slack",
        for_chats=threshold == "slack",
    )


def _say_spender(rental_id: str, day: Day) -> str:
    spender = day.spenders.get(rental_id, Spender())
    job = f" of job {spender.marker}" if spender.marker else ""
    person = f", started by {spender.person}" if spender.person else ""
    return f"{spender.title or rental_id}{job}{person}"


def _suggestion(account: str, day: Day, threshold: Threshold) -> str:
    streak = day.streaks.get(threshold)
    if streak is None or streak.days + 1 < _USUAL_FROM_DAYS:
        return ""
    usd = ceil(round_up(max(streak.highest_usd, day.total_usd) * Decimal("1.25")))
    push = advice.run("config push").command
    return (
        f"This is day {streak.days + 1} in a row, and the highest cost "
        f"{say_usd(streak.highest_usd)}. If that is usual, put this line under "
        f"[accounts.{account}] in the config, and run `{push}`:\n"
        f"  spend = {{ email_usd = {usd} }}\n\n"
    )
