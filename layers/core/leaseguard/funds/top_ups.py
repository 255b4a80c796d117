"""Keeping claimed escrows funded, and watching the grants that this takes."""

from dataclasses import dataclass

from leaseguard.funds import transactions
from leaseguard.funds.rules import grants as grant_rules
from leaseguard.funds.rules import runway, top_ups
from leaseguard.model.account import Known
from leaseguard.model.config import AkashAccount, TopUp
from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO
from leaseguard.model.rental import RentalRecord, View
from leaseguard.model.times import utcnow
from leaseguard.model.transaction import Grants, Intent, Ledger
from leaseguard.providers.akash.reader import Akash
from leaseguard.runtime.guard import Guard


@dataclass(frozen=True)
class Upkeep:
    view: View  # after any deposits
    findings: list[Finding]
    complete: bool = True  # False: it could not judge all of its findings


def keep_funded(
    guard: Guard, account: AkashAccount, known: Known, view: View, chain: Akash
) -> Upkeep:
    name, findings = known.account, list[Finding]()
    try:
        grants = transactions.grantee(guard, account, int(view.tick)).grants(after=chain)
        rate = runway.rate_usd_per_hour(view.rentals.values(), view.clock)
        findings += grant_rules.findings(
            name, account, grants, rate, len(view.rentals), known.jobs.values(), utcnow()
        )
        transactions.settle(guard, account)
        if account.top_up is None:
            return Upkeep(view, findings)
        upkeep = _top_up(guard, account, account.top_up, known, view, grants)
        findings += _low_limit(guard, account, account.top_up, known, upkeep.view)
    except RemoteError as error:
        failing = top_ups.refusal(name, None, str(error), utcnow())
        return Upkeep(view, [*findings, failing], complete=False)
    return Upkeep(upkeep.view, findings + upkeep.findings, upkeep.complete)


def _top_up(
    guard: Guard, account: AkashAccount, rule: TopUp, known: Known, view: View, grants: Grants
) -> Upkeep:
    name = known.account
    if not _needs(account, rule, known, view):
        return Upkeep(view, [])
    signer = transactions.await_free_key(guard, account)
    # Exactly once: the ledger is read before the chain, at a height that shows its last deposit,
    # and the new transaction is stored only if the ledger has not changed since.
    ledger = transactions.load_ledger(guard, name)
    if signer.pending or ledger.in_flight or guard.hold().on:
        return Upkeep(view, [], complete=False)
    view, wanting, have = _reckon(guard, account, rule, known, ledger, grants, view)
    refused: dict[str, str] = {}
    intents = top_ups.share_out(wanting, have.total, view)[: transactions.MOST_MESSAGES]
    if intents := _still_open(account, name, intents, view):
        draft = transactions.send_deposits(guard, account, signer, ledger, intents)
        if draft is None:
            return Upkeep(view, [], complete=False)
        refused = draft.refused
        if draft.transaction and transactions.await_free_key(guard, account).pending is None:
            ledger = transactions.load_ledger(guard, name)
            grants = transactions.grantee(guard, account, ledger.settled_height).grants()
            view, wanting, have = _reckon(guard, account, rule, known, ledger, grants, view)
    findings = [top_ups.refusal(name, dseq, why, utcnow()) for dseq, why in refused.items()]
    short = top_ups.shortfall(name, account.owner, wanting, have, utcnow())
    return Upkeep(view, [*findings, short] if short else findings)


def _reckon(
    guard: Guard,
    account: AkashAccount,
    rule: TopUp,
    known: Known,
    ledger: Ledger,
    grants: Grants,
    earlier: View,
) -> tuple[View, list[top_ups.Need], top_ups.Means]:
    chain = Akash(account, max(ledger.settled_height, int(earlier.tick)), earlier=earlier.clock)
    view, wallet_usd = chain.look(), chain.funds().balance_usd or ZERO
    low = _needs(account, rule, known, view)
    # The index may lag: a job may have taken the rental since, or had its cap lowered.
    records = guard.table.get_many(RentalRecord, [(known.account, need.dseq) for need in low])
    jobs = guard.table.get_many(Job, [(record.job,) for record in records if record.job])
    known.rentals.update({record.id: record for record in records})
    known.jobs.update({j.id: j for j in jobs if j.state != "finished" or j.id in known.jobs})
    escrows = top_ups.funded(account, known, view, utcnow())
    have = top_ups.means(rule, wallet_usd, _left_today(rule, escrows, ledger, view), grants)
    return view, top_ups.needs(rule, escrows, known, view, utcnow()), have


def _needs(account: AkashAccount, rule: TopUp, known: Known, view: View) -> list[top_ups.Need]:
    return top_ups.needs(
        rule, top_ups.funded(account, known, view, utcnow()), known, view, utcnow()
    )


def _left_today(rule: TopUp, escrows: list[top_ups.Escrow], ledger: Ledger, view: View) -> int:
    limit = top_ups.daily_limit(rule, top_ups.daily_rent(escrows, view.clock))
    return limit - ledger.uact_on(utcnow().date())


def _low_limit(
    guard: Guard, account: AkashAccount, rule: TopUp, known: Known, view: View
) -> list[Finding]:
    if rule.daily_limit_usd is None:
        return []
    escrows = top_ups.funded(account, known, view, utcnow())
    left = _left_today(rule, escrows, transactions.load_ledger(guard, known.account), view)
    finding = top_ups.low_limit(known.account, rule, escrows, left, view.clock, utcnow())
    return [finding] if finding else []


def _still_open(
    account: AkashAccount, name: str, intents: list[Intent], view: View
) -> list[Intent]:
    """A deposit into an overdrawn account succeeds and revives nothing, so look once more."""
    if not intents:
        return []
    records = [RentalRecord(account=name, id=each.dseq, known_since=utcnow()) for each in intents]
    rentals = Akash(account, int(view.tick)).find(records).rentals
    return [
        intent
        for intent in intents
        if (rental := rentals.get(intent.dseq))
        and (rental.state, rental.meter.funded) == ("billing", intent.funded_before)
    ]
