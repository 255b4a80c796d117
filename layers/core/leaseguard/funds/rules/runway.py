"""How long escrows, wallets and credit will last, and spend that no rental explains."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from decimal import Decimal

from leaseguard.alerts.rules import advice, by_hand
from leaseguard.budgets.rules import limits, stakes
from leaseguard.model.account import Known
from leaseguard.model.config import Account, AkashAccount, RunPodAccount
from leaseguard.model.finding import Finding
from leaseguard.model.money import USD, ZERO, say_rounded_up
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import Funds, Rental, View
from leaseguard.model.times import HOUR, WALL_CLOCK, Clock

URGENT_UNDER = HOUR
_CONSOLE = "https://console.akash.network"
_RUNPOD_BILLING = "https://console.runpod.io/user/billing"
_RUNPOD_SERVERLESS = "https://console.runpod.io/serverless"
_WATCH = advice.offer("To see what spends it", advice.run("status"))
_PRICE_NOISE = Decimal("0.05")  # dollars an hour; storage is priced from a list, not an answer


def rate_usd_per_hour(rentals: Iterable[Rental], clock: Clock) -> Decimal:
    """Of those that have a price."""
    return clock.hourly(sum((rental.meter.rate_usd or ZERO for rental in rentals), ZERO))


def account_rate(known_usd_per_hour: Decimal, funds: Funds | None) -> Decimal:
    """The provider's own figure may lag, and ours may miss something, so take the higher."""
    if funds is None:
        return known_usd_per_hour
    billed = known_usd_per_hour + (funds.other_usd_per_hour or ZERO)
    return max(billed, funds.spend_usd_per_hour or ZERO)


def paid_from_funds(account: Account, rentals: Iterable[Rental]) -> list[Rental]:
    """Another wallet's money fills a sponsored escrow, unless that is the credit at Console."""
    managed = account.provider == "akash" and account.console_key
    return [rental for rental in rentals if managed or not rental.sponsored]


def account_runway(funds: Funds, usd_per_hour: Decimal) -> timedelta | None:
    if funds.balance_usd is None or not funds.prepaid or not usd_per_hour:
        return None
    return WALL_CLOCK.span_of(max(funds.balance_usd, ZERO) * 3600 / usd_per_hour)


def low_escrows(account: Account, known: Known, view: View, now: datetime) -> Iterator[Finding]:
    if account.provider != "akash":
        return
    tick = Decimal(int(view.clock.tick_at(now)))
    for rental in view.rentals.values():
        runway = rental.meter.runway_at(tick, view.clock)
        if runway is None or runway >= account.low_runway or rental.state != "billing":
            continue
        job = known.job_of(rental.id)
        plan = limits.plan(job, view.clock, now) if job else None
        if plan and plan.hard_at and plan.hard_at <= now + runway:
            continue  # the money outlasts the job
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
            remedies=_refill(account, rental, enough),
            urgent=runway < URGENT_UNDER,
            runs_out_at=view.clock.time_at(
                meter.since + ((meter.funded or ZERO) - meter.spent) / (meter.rate or 1)
            ),
            usd_per_hour=view.clock.hourly(meter.rate_usd) if meter.rate_usd else None,
        )


def _refill(account: AkashAccount, rental: Rental, enough: Decimal) -> tuple[Remedy, ...]:
    amount = say_rounded_up(enough, rental.meter.denom)
    if by_hand.is_with_console(account, rental):
        credit = f"Console funds it from your credit there: have {amount} or more at {_CONSOLE}."
        return advice.offer(credit), _WATCH
    step = advice.elsewhere(by_hand.deposit(account, rental.id, enough, rental.meter.denom))
    late = "Do that only while it is open. Once it has closed, a deposit only pays its arrears."
    purpose = f"To deposit {amount} into {rental.id}"
    return (advice.offer(purpose, step.but(rental=rental.id), note=late),)


def low_balance(
    name: str, account: Account, view: View, funds: Funds, now: datetime
) -> Iterator[Finding]:
    rentals = paid_from_funds(account, view.rentals.values())
    rate = account_rate(rate_usd_per_hour(rentals, view.clock), funds)
    runway = account_runway(funds, rate)
    if (
        account.provider == "runpod" and funds.is_spent
    ):  # With everything deleted, nothing is draining.
        runway = timedelta(0)
    if runway is None or runway >= account.low_runway:
        return
    needed = say_rounded_up(max(rate * Decimal(2 * account.low_runway / HOUR), Decimal(10)), USD)
    urgent, stake = runway < URGENT_UNDER, None
    remedies: tuple[Remedy, ...]
    if account.provider == "runpod":
        if holding := sorted((r for r in rentals if r.state != "waiting"), key=lambda r: r.kind):
            # Snapshots are each job's own, so none is named here.
            stake = stakes.when("At zero", stakes.of(holding, "no_credit")).but(erases=False)
        urgent = urgent and stake is not None
        subject = "credit"
        summary = f"The credit of {name} {'has run' if funds.is_spent else 'is running'} out."
        remedies = advice.offer(f"Add {needed} or more of credit at {_RUNPOD_BILLING}."), _WATCH
    else:
        subject = "wallet"
        summary = f"The wallet of {name} has little ACT left to refill its escrows."
        remedies = (advice.mint(needed, account.owner),)
        if account.console_key:
            summary = f"The Console credit of {name}, which refills its escrows, is running out."
            remedies = advice.offer(f"Add {needed} or more at {_CONSOLE}."), _WATCH
        # Leases run on their escrows, so an empty wallet is no emergency while those are full.
        escrows = (rental.meter.runway_at(view.tick, view.clock) for rental in rentals)
        urgent = urgent and any(left is not None and left < account.low_runway for left in escrows)
    yield Finding(
        kind="low_runway",
        account=name,
        subject=subject,
        as_of=now,
        summary=summary,
        stake=stake,
        remedies=remedies,
        urgent=urgent,
        runs_out_at=now + runway if runway else None,
        usd_per_hour=rate,
    )


def unexplained_usd_per_hour(
    account: RunPodAccount, known: Known, view: View, funds: Funds
) -> Decimal:
    """A list may leave out what still bills, so each recorded rental explains its part too."""
    recorded = {r.id: r.seen for r in known.rentals.values() if r.seen and r.is_open}
    rate = rate_usd_per_hour((recorded | view.rentals).values(), view.clock)
    explained = rate + account.other_usd_per_hour
    gap = account_rate(rate, funds) - explained
    return gap if gap > max(_PRICE_NOISE, explained / 100) else ZERO


def unexplained_spend(name: str, usd_per_hour: Decimal, now: datetime) -> Finding:
    return Finding(
        kind="unexplained_spend",
        account=name,
        subject="account",
        as_of=now,
        summary=f"RunPod bills {name} for something that no pod, disk or volume explains.",
        remedies=(
            advice.offer(f"Look for serverless workers at {_RUNPOD_SERVERLESS}."),
            advice.offer(
                "If this spend is meant, allow for it with other_usd_per_hour, and run "
                "`leaseguard config push`."
            ),
        ),
        usd_per_hour=usd_per_hour,
    )
