"""How long escrows, wallets and credit will last, and spend that no rental explains."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from decimal import Decimal

from leaseguard.model.account import Known
from leaseguard.model.config import Account, AkashAccount, RunPodAccount
from leaseguard.model.finding import Finding
from leaseguard.model.money import USD, ZERO, say_rounded_up
from leaseguard.model.rental import Funds, Rental, View
from leaseguard.model.times import HOUR, WALL_CLOCK, Clock
from leaseguard.rules import advice, by_hand, limits

URGENT_UNDER = HOUR
_CONSOLE = "https://console.akash.network"
_RUNPOD_BILLING = "https://console.runpod.io/user/billing"
_PRICE_NOISE = Decimal("0.05")  # dollars an hour; storage is priced from a list, not an answer


def rate_usd_per_hour(rentals: Iterable[Rental], clock: Clock) -> Decimal:
    """Of those that have a price."""
    return clock.hourly(sum((rental.meter.rate_usd or ZERO for rental in rentals), ZERO))


def account_rate(known_usd_per_hour: Decimal, funds: Funds | None) -> Decimal:
    """The provider's own figure may lag, and ours may miss something, so take the higher."""
    return max(known_usd_per_hour, (funds.spend_usd_per_hour if funds else None) or ZERO)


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
        enough = (meter.rate or ZERO) * view.clock.ticks_in(2 * account.low_runway)
        yield Finding(
            kind="low_runway",
            account=known.account,
            subject=rental.id,
            rental=rental.id,
            job=job.id if job else None,
            as_of=now,
            summary=f"{rental}{f' of job {job.id}' if job else ''} is running out of escrow, and "
            "will then close for good, with its storage.",
            action=_refill(account, rental, enough),
            urgent=runway < URGENT_UNDER,
            runs_out_at=view.clock.time_at(
                meter.since + ((meter.funded or ZERO) - meter.spent) / (meter.rate or 1)
            ),
            usd_per_hour=view.clock.hourly(meter.rate_usd) if meter.rate_usd else None,
        )


def _refill(account: AkashAccount, rental: Rental, enough: Decimal) -> str:
    amount = say_rounded_up(enough, rental.meter.denom)
    if by_hand.is_with_console(account, rental):
        return (
            f"Console funds it from your credit there: have {amount} or more at {_CONSOLE}, "
            "then watch it with `leaseguard status`."
        )
    command = by_hand.deposit(account, rental.id, enough, rental.meter.denom)
    return f"Deposit {amount} or more into {rental.id}: `{command}`."


def low_balance(
    name: str, account: Account, view: View, funds: Funds, now: datetime
) -> Iterator[Finding]:
    rentals = paid_from_funds(account, view.rentals.values())
    rate = account_rate(rate_usd_per_hour(rentals, view.clock), funds)
    runway = account_runway(funds, rate)
    if runway is None or runway >= account.low_runway:
        return
    needed = say_rounded_up(rate * Decimal(2 * account.low_runway / HOUR), USD)
    urgent = runway < URGENT_UNDER
    if account.provider == "runpod":
        subject, summary = "credit", f"The credit of {name} is running out. {_at_zero(rentals)}"
        action = (
            f"Add {needed} or more of credit at {_RUNPOD_BILLING}, or end some of what "
            "`leaseguard status` lists."
        )
    else:
        subject = "wallet"
        summary = f"The wallet of {name} has little ACT left to refill its escrows."
        action = advice.mint(needed, account.owner)
        if account.console_key:
            summary = f"The Console credit of {name}, which refills its escrows, is running out."
            action = f"Add {needed} or more at {_CONSOLE}, then see `leaseguard status`."
        # Leases run on their escrows, so an empty wallet is no emergency while those are full.
        escrows = (rental.meter.runway_at(view.tick, view.clock) for rental in rentals)
        urgent = urgent and any(left is not None and left < account.low_runway for left in escrows)
    yield Finding(
        kind="low_runway",
        account=name,
        subject=subject,
        as_of=now,
        summary=summary,
        action=action,
        urgent=urgent,
        runs_out_at=now + runway if runway else None,
        usd_per_hour=rate,
    )


def unexplained_usd_per_hour(account: RunPodAccount, view: View, funds: Funds) -> Decimal:
    if funds.spend_usd_per_hour is None:
        return ZERO
    explained = rate_usd_per_hour(view.rentals.values(), view.clock) + account.other_usd_per_hour
    gap = funds.spend_usd_per_hour - explained
    return gap if gap > max(_PRICE_NOISE, explained / 100) else ZERO


def unexplained_spend(
    name: str, account: RunPodAccount, usd_per_hour: Decimal, now: datetime
) -> Finding:
    return Finding(
        kind="unexplained_spend",
        account=name,
        subject="account",
        as_of=now,
        summary=f"RunPod bills {name} for something that no pod, disk or volume explains.",
        action=f"Look for serverless workers: `{by_hand.list_serverless(account)}`. If this spend "
        "is meant, allow for it with other_usd_per_hour, and run `leaseguard config push`.",
        usd_per_hour=usd_per_hour,
    )


def _at_zero(rentals: list[Rental]) -> str:
    doomed = [rental for rental in rentals if rental.kind == "pod" and not rental.volumes]
    if not doomed:
        return "At zero, RunPod stops everything."
    names = sorted(f"{pod.id} ({pod.name})" if pod.name else pod.id for pod in doomed)
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f"At zero, RunPod deletes these pods with their data: {', '.join(names[:20])}{more}."
