"""Whether the stack's key will be able to act when it must."""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from math import ceil

from leaseguard.model import advice
from leaseguard.model.finding import Finding, cannot_close
from leaseguard.model.money import MICRO, say_usd
from leaseguard.model.times import DAY
from leaseguard.providers.akash.account import AkashAccount
from leaseguard.providers.akash.wallet.records import Grants

EXPIRY_WARNING = 7 * DAY
DAYS_OF_RENT = 3  # A deposit grant that covers fewer days than this is nearly spent.
LOW_GAS_UAKT = 200_000  # This pays for about 20 closes.
ONE_CLOSE_UAKT = 15_000
_FIX = advice.offer("For the commands that renew it", advice.run("akash grants"))


def findings(
    name: str,
    account: AkashAccount,
    grants: Grants,
    usd_per_hour: Decimal,
    rentals: int,
    now: datetime,
) -> Iterator[Finding]:
    enough_uakt = max(LOW_GAS_UAKT, rentals * ONE_CLOSE_UAKT)
    about = Finding(kind="grant", account=name, subject="", summary="", remedies=(_FIX,), as_of=now)
    needed = {"close": grants.close} | ({"deposit": grants.deposit} if account.top_up else {})
    if grants.fees and grants.gas_uakt < enough_uakt:
        needed["fees"] = grants.fees
    for subject, grant in needed.items():
        which = f"The guard's {subject} grant on {name}"
        left_usd = grant.left * MICRO if grant and grant.left is not None else None
        if grant is None and subject == "close":
            why = "its close grant is missing or has expired"
            yield cannot_close(name, "grant", why, [_FIX], now)
        elif grant is None:
            summary = f"{which} is missing, spent or expired, so it cannot {subject} there."
            yield about.replace(subject=subject, summary=summary, urgent=True)
        elif (
            subject == "deposit"
            and left_usd is not None
            and left_usd < max(usd_per_hour * 24 * DAYS_OF_RENT, Decimal(1))
        ):
            summary = f"{which} is nearly spent: {say_usd(left_usd)} is left."
            yield about.replace(subject=subject, summary=summary)
        elif grant.expires_at and grant.expires_at - now < EXPIRY_WARNING:
            urgent = grant.expires_at - now < DAY
            yield about.replace(
                subject=subject,
                summary=f"{which} is expiring.",
                runs_out_at=grant.expires_at,
                urgent=urgent,
            )

    gas = max(grants.gas_uakt, (grants.fees.left or 0) if grants.fees else 0)
    akt = ceil(2 * enough_uakt * MICRO)
    send = account.tx_command(f"bank send {grants.address} {akt * 10**6}uakt")
    refill = advice.offer(f"To send it {akt} AKT", advice.elsewhere(send))
    if gas < ONE_CLOSE_UAKT:
        yield cannot_close(name, "gas", f"it has only {gas} uakt for gas", [refill], now)
    elif gas < enough_uakt:
        yield about.replace(
            kind="low_gas",
            subject="gas",
            summary=f"The guard has only {gas} uakt for gas; without it, it cannot act on {name}.",
            remedies=(refill,),
            urgent=gas < LOW_GAS_UAKT / 4,
        )
