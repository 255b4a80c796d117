"""Sending with the stack's key. One transaction at a time is stored, sent and then concluded."""

import time
from collections.abc import Sequence
from contextlib import suppress

from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.money import ZERO
from leaseguard.model.record import Record
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import SECOND, utcnow
from leaseguard.providers.akash.account import AkashAccount
from leaseguard.providers.akash.chain.grantee import Draft, Grantee
from leaseguard.providers.akash.chain.reader import Akash
from leaseguard.providers.akash.wallet import ledger as ledgers
from leaseguard.providers.akash.wallet.records import (
    CloseRequest,
    Intent,
    Ledger,
    Outcome,
    Signer,
    Transaction,
)
from leaseguard.providers.protocol import Access

MOST_MESSAGES = 50
# Waiting closes go ahead of deposits only for this long, so that a close that cannot work starves
# no lease.
_PRIORITY_LASTS = 30 * SECOND
_PATIENCE_SECONDS = (2, 2, 3, 3, 5, 5)


def grantee(access: Access, account: AkashAccount, not_before: int = 0) -> Grantee:
    return Grantee(account, access.signing_key.public_key, not_before)


def load_ledger(access: Access, name: str) -> Ledger:
    return access.table.get(Ledger, name) or Ledger(account=name)


def settle(access: Access, account: AkashAccount) -> Signer:
    """Concludes the pending transaction if it has ended, or else sends the same bytes again."""
    signer = access.table.get(Signer, account.chain_id) or Signer(chain_id=account.chain_id)
    if (pending := signer.pending) is None:
        return signer
    key = grantee(access, account, signer.settled_height)
    if (outcome := key.outcome(pending)) is None:
        return _broadcast(access, key, signer, pending)
    ledger, done = load_ledger(access, pending.account), _took_effect(access, pending, outcome)
    freed, concluded = ledgers.conclude(signer, ledger, pending, outcome, done, utcnow())
    try:
        access.table.commit([freed] if concluded is ledger else [freed, concluded])
    except Conflict:
        # Another caller has concluded the transaction. Ours sees a busy key, and comes back.
        return signer
    return freed.stored().replace(last_error=outcome.error)


def await_free_key(access: Access, account: AkashAccount) -> Signer:
    """Waits for a few blocks at most, so the key may still be busy afterwards."""
    for pause in _PATIENCE_SECONDS:
        signer = settle(access, account)
        if signer.pending is None or signer.pending.rejection:
            return signer
        time.sleep(pause)
    return settle(access, account)


def send_closes(
    access: Access, name: str, account: AkashAccount, records: Sequence[RentalRecord]
) -> None:
    """Sends these closes with all others that wait, or queues them if the key is busy."""
    own = {record.id for record in records}
    signer = settle(access, account)
    under_way = signer.pending.intents if signer.pending and signer.pending.account == name else ()
    waiting = {request.dseq: request for request in access.table.under(CloseRequest, name)}
    for record in records:
        if not any(intent.dseq == record.id and not intent.uact for intent in under_way):
            revision = waiting[record.id].revision if record.id in waiting else 0
            request = CloseRequest(
                account=name, dseq=record.id, job=record.job, asked_at=utcnow(), revision=revision
            )
            with suppress(Conflict):
                waiting[record.id] = access.table.save(request)

    error = signer.pending.rejection if signer.pending else signer.last_error
    if signer.pending is None:
        fresh = [r for r in waiting.values() if _has_priority(r) or r.dseq in own]
        stale = [r for r in waiting.values() if r not in fresh]
        batch = sorted(fresh, key=lambda request: request.dseq not in own)[:MOST_MESSAGES]
        intents = [Intent(dseq=request.dseq, job=request.job) for request in batch]
        # On a conflict another workflow has the key, and our closes go with its own or next.
        with suppress(Conflict):
            draft = _submit(access, name, account, signer, intents, delete=[*batch, *stale[:30]])
            error = next((draft.refused[dseq] for dseq in own & draft.refused.keys()), error)
    if error:
        raise RemoteError(f"the chain refused the close ({error})")


def send_deposits(
    access: Access, account: AkashAccount, signer: Signer, ledger: Ledger, intents: Sequence[Intent]
) -> Draft | None:
    """Returns None if closes are waiting, or if `ledger` is out of date.

    A plan that was made from an old ledger may repeat a deposit.
    """
    neighbours = [
        name
        for name, other in access.config.accounts.items()
        if isinstance(other, AkashAccount) and other.signer and other.chain_id == account.chain_id
    ]
    if any(_has_priority(r) for name in neighbours for r in access.table.under(CloseRequest, name)):
        return None
    try:
        return _submit(access, ledger.account, account, signer, intents, ledger=ledger)
    except Conflict:
        return None


def _submit(
    access: Access,
    name: str,
    account: AkashAccount,
    signer: Signer,
    intents: Sequence[Intent],
    *,
    ledger: Ledger | None = None,
    delete: Sequence[Record] = (),
) -> Draft:
    key = grantee(access, account, signer.settled_height)
    draft = key.draft(name, intents, ledgers.gas_margin(signer), access.signing_key.sign)
    if (transaction := draft.transaction) is None:
        access.table.commit(delete=delete)
        return draft
    stored = ledgers.submit(signer, transaction, utcnow())
    reserved = [ledgers.reserve(ledger, transaction, utcnow())] if ledger else []
    access.table.commit([stored, *reserved], delete=delete)
    _broadcast(access, key, stored.stored(), transaction)
    return draft


def _broadcast(access: Access, key: Grantee, signer: Signer, transaction: Transaction) -> Signer:
    if access.is_held():
        return signer
    # A rejected transaction keeps the key until its timeout, since another node may have taken it.
    with suppress(RemoteError, Conflict):
        rejection = key.broadcast(transaction)
        if rejection and not transaction.rejection:
            return access.table.save(
                signer.replace(pending=transaction.replace(rejection=rejection))
            )
    return signer


def _took_effect(access: Access, transaction: Transaction, outcome: Outcome) -> set[str]:
    """Returns the dseqs whose intent took effect, by the result code and a fresh read."""
    account = access.config.accounts.get(transaction.account)
    if outcome.error or not isinstance(account, AkashAccount):
        return set()
    records = [
        RentalRecord(account=transaction.account, id=intent.dseq, known_since=utcnow())
        for intent in transaction.intents
    ]
    rentals, done = Akash(account, outcome.height).find(records).rentals, set()
    for intent in transaction.intents:
        rental = rentals.get(intent.dseq)
        if rental is None or rental.state == "ended":  # A refund hides any earlier deposit.
            shown = outcome.result == "succeeded" or (rental is not None and not intent.uact)
        else:
            shown = 0 < intent.uact <= (rental.meter.funded or ZERO) - intent.funded_before + 1
        if shown:
            done.add(intent.dseq)
    return done


def _has_priority(request: CloseRequest) -> bool:
    return utcnow() - request.asked_at < _PRIORITY_LASTS
