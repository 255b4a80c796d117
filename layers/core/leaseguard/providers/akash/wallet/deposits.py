"""The rules for which escrows get how much. All amounts are in uact."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time
from decimal import Decimal
from math import ceil, floor

from leaseguard.model import advice
from leaseguard.model.finding import Finding
from leaseguard.model.money import MICRO, UACT, ZERO, say_rounded_up, say_usd
from leaseguard.model.rental import Escrow, View
from leaseguard.model.times import DAY, MINUTE, Clock
from leaseguard.providers.akash.account import AkashAccount, TopUp
from leaseguard.providers.akash.wallet.records import Grants, Intent

LEAST_DAILY_LIMIT_USD = Decimal(100)
_DAYS_OF_RENT = 3
_DAYS_FORESEEN = 3650
# When money is short, a deposit that buys less time than this is not sent.
WORTH_THE_GAS = 10 * MINUTE


@dataclass(frozen=True)
class Need:
    dseq: str
    job: str | None
    rate: Decimal  # The rate is for one block.
    remaining: Decimal  # This is negative when the escrow is in arrears.
    funded: Decimal
    wanted: int

    def share(self, blocks: Decimal) -> int:
        """Returns the deposit that brings the runway up to `blocks`, but at most `wanted`."""
        return min(max(floor(self.rate * blocks - self.remaining), 0), self.wanted)


@dataclass(frozen=True)
class Means:
    """What the wallet, today's limit and the deposit grant each allow to be spent now."""

    wallet: int
    today: int
    grant: int | None

    @property
    def total(self) -> int:
        return max(min(n for n in (self.wallet, self.today, self.grant) if n is not None), 0)


def daily_rent(escrows: Iterable[Escrow], clock: Clock) -> Decimal:
    return sum((escrow.rate for escrow in escrows), ZERO) * clock.ticks_in(DAY)


def daily_limit(rule: TopUp, rent: Decimal) -> int:
    """The default limit stops a runaway, but is always high enough to pay the rent."""
    if rule.daily_limit_usd is not None:
        return floor(rule.daily_limit_usd / MICRO)
    return floor(max(LEAST_DAILY_LIMIT_USD / MICRO, _DAYS_OF_RENT * rent))


def means(rule: TopUp, wallet_usd: Decimal, left_today: int, grants: Grants) -> Means:
    return Means(
        wallet=floor((wallet_usd - rule.reserve_usd) / MICRO),
        today=left_today,
        grant=grants.deposit.left if grants.deposit else 0,
    )


def needs(
    rule: TopUp, escrows: Iterable[Escrow], most_for: Callable[[Escrow], int | None], clock: Clock
) -> list[Need]:
    """Returns the needs of the escrows with less runway than `below`, the shortest first."""
    below, to, found = clock.ticks_in(rule.below), clock.ticks_in(rule.to), []
    for each in (escrow for escrow in escrows if escrow.remaining < escrow.rate * below):
        wanted = ceil(each.rate * to - each.remaining)
        if (allowed := most_for(each)) is not None:
            wanted = min(wanted, allowed)
        if wanted > 0:
            paid_in = each.rental.meter.funded or ZERO
            found.append(Need(each.rental.id, each.job, each.rate, each.remaining, paid_in, wanted))
    return sorted(found, key=lambda need: need.remaining / need.rate)


def low_limit(
    name: str, rule: TopUp, lasting: Sequence[Escrow], left_today: int, clock: Clock, now: datetime
) -> Finding | None:
    """A daily limit under the daily rent lets every lease run dry, all in the same hour."""
    rent = daily_rent(lasting, clock)
    if (limit := daily_limit(rule, rent)) >= rent:
        return None

    enough = say_rounded_up(rent * _DAYS_OF_RENT, UACT)
    return Finding(
        kind="shortfall",
        account=name,
        subject="daily_limit",
        as_of=now,
        summary=f"The daily limit for top-ups on {name} is {say_usd(limit * MICRO)}, and the "
        f"{len(lasting)} leases that they fund cost {say_rounded_up(rent, UACT)} a day. Those will "
        "run dry together, which closes them and erases all their files.",
        remedies=(
            advice.offer(
                f"Remove daily_limit_usd or raise it to {enough}, and run `leaseguard config push`."
            ),
        ),
        urgent=True,
        runs_out_at=_dry_at(rule, lasting, limit, max(left_today, 0), clock, now),
    )


def _dry_at(
    rule: TopUp, escrows: Sequence[Escrow], limit: int, left_today: int, clock: Clock, now: datetime
) -> datetime | None:
    """Returns when the escrows run dry together, or None if they last for ten years.

    They do so once they lack more than the daily limits have allowed since the first ran low.
    """
    first_need = (
        now + clock.span_of(min(each.remaining / each.rate for each in escrows)) - rule.below
    )
    midnight = datetime.combine(max(first_need, now).date(), time(), UTC)
    given = Decimal(left_today if midnight <= now else limit)

    # From the moment that an escrow is empty, its rent adds to what all of them lack.
    waiting = sorted(escrows, key=lambda each: each.remaining / each.rate, reverse=True)
    rate = held = ZERO
    for _ in range(_DAYS_FORESEEN):
        midnight += DAY
        while waiting and (
            not rate or waiting[-1].remaining / waiting[-1].rate < (given + held) / rate
        ):
            rate, held = rate + waiting[-1].rate, held + waiting.pop().remaining
        if (at := now + clock.span_of((given + held) / rate)) < midnight:
            return at
        given += limit
    return None


def share_out(wanting: list[Need], budget: int, view: View) -> list[Intent]:
    """If money is short, all get the same runway, so that a costly lease starves no cheap one."""
    enough = max(((need.remaining + need.wanted + 1) / need.rate for need in wanting), default=ZERO)
    level = enough
    if sum(need.wanted for need in wanting) > budget:
        level, too_high = ZERO, enough
        for _ in range(48):
            middle = (level + too_high) / 2
            if sum(need.share(middle) for need in wanting) <= budget:
                level = middle
            else:
                too_high = middle
    intents = []
    for need in wanting:
        uact = need.share(level)
        least = min(need.wanted, ceil(need.rate * view.clock.ticks_in(WORTH_THE_GAS)))
        # A deposit that only pays arrears rescues nothing.
        if least <= uact <= budget and need.remaining + uact > 0:
            intents.append(
                Intent(dseq=need.dseq, job=need.job, uact=uact, funded_before=need.funded)
            )
            budget -= uact
    return intents


def shortfall(
    name: str, account: AkashAccount, wanting: list[Need], have: Means, now: datetime
) -> Finding | None:
    wanted = sum(need.wanted for need in wanting)
    if wanted <= have.total:
        return None

    def lacking(available: int) -> str:
        return say_rounded_up(Decimal(wanted - available), UACT)

    remedies = []
    if have.wallet < wanted:
        remedies.append(account.mint(lacking(have.wallet)))
    if have.today < wanted:
        more = f"Allow {lacking(have.today)} more a day with daily_limit_usd"
        remedies.append(advice.offer(f"{more}, and run `leaseguard config push`."))
    if have.grant is not None and have.grant < wanted:
        grant = f"For the command that grants {lacking(have.grant)} more"
        remedies.append(advice.offer(grant, advice.run("akash grants")))
    return Finding(
        kind="shortfall",
        account=name,
        subject="top_up",
        as_of=now,
        summary=f"The guard may not spend enough to fill {len(wanting)} low escrows of {name}.",
        remedies=tuple(remedies),
    )


def refusal(name: str, dseq: str | None, why: str, now: datetime) -> Finding:
    return Finding(
        kind="top_up_failing",
        account=name,
        subject=dseq or "account",
        rental=dseq,
        as_of=now,
        summary=f"{f'Deployment {dseq}' if dseq else name} cannot be topped up: {why}.",
        remedies=(
            advice.offer("Deposit by hand meanwhile."),
            advice.offer("To check the guard's grants", advice.run("akash grants")),
        ),
    )
