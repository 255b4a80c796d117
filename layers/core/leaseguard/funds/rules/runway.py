"""How long escrows, wallets and credit will last, and spend that no rental explains."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from decimal import Decimal

from leaseguard.budgets.rules import limits, stakes
from leaseguard.model import advice
from leaseguard.model.account import Known, Reading
from leaseguard.model.finding import Finding
from leaseguard.model.money import USD, ZERO, say_rounded_up
from leaseguard.model.provider import Account
from leaseguard.model.rental import Funds, Rental, View, rate_usd_per_hour
from leaseguard.model.times import HOUR, WALL_CLOCK, seconds

URGENT_UNDER = HOUR
# A gap of this many dollars an hour is noise, since storage is priced from a list and not from the
# provider's answer.
_PRICE_NOISE = Decimal("0.05")
_TRAFFIC_HOURS = Decimal(
    "0.5"
)  # Traffic is averaged over about this long, as one download is no trend.


def account_rate(known_usd_per_hour: Decimal, funds: Funds | None) -> Decimal:
    """Returns the higher rate, since the provider's may lag and the guard's may miss something."""
    if funds is None:
        return known_usd_per_hour
    billed = known_usd_per_hour + (funds.other_usd_per_hour or ZERO)
    if funds.traffic_usd_per_hour > max(_PRICE_NOISE, billed / 4):
        billed += funds.traffic_usd_per_hour
    return max(billed, funds.spend_usd_per_hour or ZERO)


def with_traffic(
    account: Account, funds: Funds, usd_per_hour: Decimal, last: Reading, now: datetime
) -> Funds:
    """Traffic is in no rate, so it is taken from how much faster than that the balance falls."""
    before, balance = last.funds, funds.balance_usd
    if not (account.traits.bills_traffic and before and last.read_at and now > last.read_at):
        return funds
    if before.balance_usd is None or balance is None:
        return funds
    hours, average = seconds(now - last.read_at) / 3600, before.traffic_usd_per_hour
    if balance <= before.balance_usd:  # A payment hides what was spent meanwhile.
        beyond = (before.balance_usd - balance) / hours - usd_per_hour
        average += (beyond - average) * min(hours / _TRAFFIC_HOURS, Decimal(1))
    return funds.replace(traffic_usd_per_hour=round(average, 4))


def paid_from_funds(account: Account, rentals: Iterable[Rental]) -> list[Rental]:
    return [rental for rental in rentals if account.pays_for(rental)]


def account_runway(funds: Funds, usd_per_hour: Decimal) -> timedelta | None:
    if funds.balance_usd is None or not funds.prepaid or not usd_per_hour:
        return None
    return WALL_CLOCK.span_of(max(funds.balance_usd, ZERO) * 3600 / usd_per_hour)


def low_escrows(account: Account, known: Known, view: View, now: datetime) -> Iterator[Finding]:
    tick = Decimal(int(view.clock.tick_at(now)))
    for rental in view.rentals.values():
        runway = rental.meter.runway_at(tick, view.clock)
        if runway is None or runway >= account.low_runway or rental.state != "billing":
            continue
        job = known.job_of(rental.id)
        plan = limits.plan(job, view.clock, now) if job else None
        if plan and plan.hard_at and plan.hard_at <= now + runway:
            continue  # The money outlasts the job.
        meter = rental.meter
        arrears = max(meter.owed_at(tick) - (meter.funded or ZERO), ZERO)
        enough = arrears + (meter.rate or ZERO) * view.clock.ticks_in(2 * account.low_runway)
        yield Finding(
            kind="low_runway",
            account=known.account,
            subject=rental.id,
            rental=rental.id,
            job=job.id if job else None,
            as_of=now,
            summary=f"{rental}{f' of job {job.id}' if job else ''} is running out of escrow.",
            stake=stakes.when("If it runs dry", stakes.of_one(rental, "discard", job)),
            remedies=account.refill_by_hand(rental, enough),
            urgent=runway < URGENT_UNDER,
            runs_out_at=meter.dry_at(view.clock),
            usd_per_hour=view.clock.hourly(meter.rate_usd) if meter.rate_usd else None,
        )


def low_balance(
    name: str, account: Account, view: View, funds: Funds, now: datetime
) -> Iterator[Finding]:
    rentals = paid_from_funds(account, view.rentals.values())
    rate = account_rate(rate_usd_per_hour(rentals, view.clock), funds)
    runway = account_runway(funds, rate)
    # The provider has ended everything, so no rate is left to give a runway.
    if account.traits.ends_all_at_zero and funds.is_spent:
        runway = timedelta(0)
    if runway is None or runway >= account.low_runway:
        return
    needed = say_rounded_up(max(rate * Decimal(2 * account.low_runway / HOUR), Decimal(10)), USD)
    urgent, stake = runway < URGENT_UNDER, None
    summary, remedies = account.low_funds(name, needed, funds.is_spent)
    if account.traits.ends_all_at_zero:
        if holding := sorted((r for r in rentals if r.state != "waiting"), key=lambda r: r.kind):
            # Snapshots belong to single jobs, so this finding about the account names none.
            stake = stakes.when("At zero", stakes.of(holding, "no_credit")).replace(erases=False)
        urgent = urgent and stake is not None
    else:
        # Leases run on their escrows, so an empty wallet is no emergency while those are full.
        escrows = (rental.meter.runway_at(view.tick, view.clock) for rental in rentals)
        urgent = urgent and any(left is not None and left < account.low_runway for left in escrows)
    yield Finding(
        kind="low_runway",
        account=name,
        subject=account.traits.funds_noun,
        as_of=now,
        summary=summary,
        stake=stake,
        remedies=remedies,
        urgent=urgent,
        runs_out_at=now + runway if runway else None,
        usd_per_hour=rate,
    )


def known_rate(known: Known, view: View) -> Decimal:
    """Returns the rate of listed and recorded rentals, since a list may omit one that bills."""
    recorded = {r.id: r.seen for r in known.rentals.values() if r.seen and r.is_open}
    return rate_usd_per_hour((recorded | view.rentals).values(), view.clock)


def unexplained(expected: Decimal, rate: Decimal, funds: Funds) -> Decimal:
    """Returns the dollars an hour that the provider takes beyond `rate` and `expected`."""
    explained = rate + expected
    gap = account_rate(rate, funds) - explained
    return gap if gap > max(_PRICE_NOISE, explained / 100) else ZERO


def unexplained_spend(name: str, account: Account, usd_per_hour: Decimal, now: datetime) -> Finding:
    return Finding(
        kind="unexplained_spend",
        account=name,
        subject="account",
        as_of=now,
        summary=f"{account.traits.title} bills {name} for something that no "
        f"{account.traits.rental_noun}, disk or volume explains.",
        remedies=(
            account.find_other_spend(),
            advice.offer(
                "If you intend this spend, allow for it with other_usd_per_hour, and run "
                "`leaseguard config push`."
            ),
        ),
        usd_per_hour=usd_per_hour,
    )
