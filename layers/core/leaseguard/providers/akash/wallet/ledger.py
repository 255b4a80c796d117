"""What is recorded when a transaction of the stack's key is stored, and when it ends."""

from collections.abc import Collection, Mapping
from datetime import datetime
from decimal import Decimal
from math import floor

from leaseguard.model import advice
from leaseguard.model.event import Event
from leaseguard.model.money import UACT, Money
from leaseguard.model.rental import Rental
from leaseguard.providers.akash.account import GAS_MARGIN
from leaseguard.providers.akash.wallet.records import (
    Intent,
    Ledger,
    Outcome,
    Signer,
    Transaction,
)

_LATEST_KEPT = 20  # Each may take a read, in a minute in which the daily limit is in the way.
_AFTER_A_FAILED_DEPOSIT = (
    advice.offer("The guard will try again."),
    advice.offer("To check its grants", advice.run("akash grants")),
)


def gas_margin(signer: Signer) -> Decimal:
    return GAS_MARGIN * Decimal("1.6") ** min(signer.gas_shortfalls, 3)


def submit(signer: Signer, transaction: Transaction, now: datetime) -> Signer:
    events = [_event(each, transaction, "sent", "was signed", now) for each in transaction.intents]
    return signer.replace(pending=transaction, unsaved=tuple(events))


def reserve(ledger: Ledger, transaction: Transaction, now: datetime) -> Ledger:
    uact = ledger.uact_on(now.date()) + sum(intent.uact for intent in transaction.intents)
    latest = ledger.latest if ledger.day == now.date() else ()
    return ledger.replace(day=now.date(), uact=uact, latest=latest, in_flight=True)


def refunded(ledger: Ledger, rentals: Mapping[str, Rental]) -> int:
    """Returns how much of the latest deposits has come back, as their deployments closed."""
    ended = {id_: each.meter.spent for id_, each in rentals.items() if each.state == "ended"}
    return sum(
        min(max(floor(each.funded_before + each.uact - ended[each.dseq]), 0), each.uact)
        for each in ledger.latest
        if each.dseq in ended
    )


def conclude(
    signer: Signer,
    ledger: Ledger,
    transaction: Transaction,
    outcome: Outcome,
    took_effect: Collection[str],
    now: datetime,
) -> tuple[Signer, Ledger]:
    """`took_effect` lists the dseqs for which the chain shows the intended result."""
    events = []
    for intent in transaction.intents:
        if intent.dseq in took_effect:
            event = _event(intent, transaction, "confirmed", "is on the chain", now)
        else:
            how = f"failed: {outcome.error or 'the chain does not show its effect'}"
            event = _event(intent, transaction, "failed", how, now)
            # A failed close needs no alert here: it is tried again, and becomes `close_failing`.
            if intent.uact:
                event = event.replace(alert="normal").advising(_AFTER_A_FAILED_DEPOSIT)
        events.append(event.replace(evidence=event.evidence | {"height": outcome.height}))
    signer = signer.replace(
        pending=None,
        settled_height=outcome.height,
        gas_shortfalls=(signer.gas_shortfalls + outcome.is_out_of_gas) * bool(outcome.error),
        unsaved=tuple(events),
    )
    uact = sum(intent.uact for intent in transaction.intents)
    if not uact:
        return signer, ledger
    given_back = uact if outcome.result in ("failed", "expired") else 0
    landed = (each for each in transaction.intents if each.dseq in took_effect and not given_back)
    return signer, ledger.replace(
        uact=max(ledger.uact - given_back, 0),
        latest=(*ledger.latest, *landed)[-_LATEST_KEPT:],
        in_flight=False,
        settled_height=outcome.height,
    )


def _event(intent: Intent, transaction: Transaction, what: str, how: str, now: datetime) -> Event:
    money = Money(amount=Decimal(intent.uact), denom=UACT)
    subject = f"A deposit of {money} into" if intent.uact else "The close of"
    return Event(
        type=f"{'deposit' if intent.uact else 'close'}.{what}",
        at=now,
        account=transaction.account,
        job=intent.job,
        rental=intent.dseq,
        message=f"{subject} deployment {intent.dseq} {how}.",
        evidence={"transaction": transaction.hash}
        | ({"amount": money.model_dump(mode="json")} if intent.uact else {}),
    )
