"""Keeping claimed escrows funded, and watching the grants that this takes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from leaseguard.model.errors import RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.money import UACT, ZERO
from leaseguard.model.rental import Escrow, Rental, RentalRecord, View, rate_usd_per_hour
from leaseguard.model.times import utcnow
from leaseguard.providers.akash.account import AkashAccount, TopUp
from leaseguard.providers.akash.chain.reader import Akash
from leaseguard.providers.akash.wallet import deposits, sending
from leaseguard.providers.akash.wallet import grants as grant_rules
from leaseguard.providers.akash.wallet import ledger as ledger_rules
from leaseguard.providers.akash.wallet.deposits import Means, Need
from leaseguard.providers.akash.wallet.records import Grants, Intent, Ledger
from leaseguard.providers.protocol import Access, Ceilings, Upkeep


@dataclass(frozen=True)
class TopUps:
    access: Access
    name: str
    account: AkashAccount
    ceilings: Ceilings

    def run(self, view: View, chain: Akash) -> Upkeep:
        """`chain` is the reader that has just read `view`."""
        findings, rule = list[Finding](), self.account.top_up
        try:
            grants = sending.grantee(self.access, self.account, int(view.tick)).grants(after=chain)
            rate, count = rate_usd_per_hour(view.rentals.values(), view.clock), len(view.rentals)
            findings += grant_rules.findings(self.name, self.account, grants, rate, count, utcnow())
            sending.settle(self.access, self.account)
            if rule is None:
                return Upkeep(view, findings)
            upkeep = self._top_up(rule, view, grants)
            findings += self._low_limit(rule, upkeep.view)
        except RemoteError as error:
            failing = deposits.refusal(self.name, None, str(error), utcnow())
            return Upkeep(view, [*findings, failing], complete=False)
        return Upkeep(upkeep.view, findings + upkeep.findings, upkeep.complete)

    def _top_up(self, rule: TopUp, view: View, grants: Grants) -> Upkeep:
        access, account, name = self.access, self.account, self.name
        if not self._needs(rule, self._escrows(view), view):
            return Upkeep(view, [])
        signer = sending.await_free_key(access, account)
        # These steps make each deposit happen exactly once. The ledger is read before the chain,
        # the chain is read at a height that shows the ledger's last deposit, and the new
        # transaction is stored only if the ledger has not changed since.
        ledger = sending.load_ledger(access, name)
        if signer.pending or ledger.in_flight or access.is_held():
            return Upkeep(view, [], complete=False)

        view, wanting, have = self._reckon(rule, ledger, grants, view)
        refused: dict[str, str] = {}
        intents = deposits.share_out(wanting, have.total, view)[: sending.MOST_MESSAGES]
        if intents := self._still_open(intents, view):
            draft = sending.send_deposits(access, account, signer, ledger, intents)
            if draft is None:
                return Upkeep(view, [], complete=False)
            refused = draft.refused
            if draft.transaction and sending.await_free_key(access, account).pending is None:
                ledger = sending.load_ledger(access, name)
                grants = sending.grantee(access, account, ledger.settled_height).grants()
                view, wanting, have = self._reckon(rule, ledger, grants, view)

        findings = [deposits.refusal(name, dseq, why, utcnow()) for dseq, why in refused.items()]
        short = deposits.shortfall(name, account, wanting, have, utcnow())
        return Upkeep(view, [*findings, short] if short else findings)

    def _reckon(
        self, rule: TopUp, ledger: Ledger, grants: Grants, earlier: View
    ) -> tuple[View, list[Need], Means]:
        height = max(ledger.settled_height, int(earlier.tick))
        chain = Akash(self.account, height, earlier=earlier.clock)
        view, wallet_usd = chain.look(earlier.only), chain.funds().balance_usd or ZERO
        self.ceilings.refresh([need.dseq for need in self._needs(rule, self._escrows(view), view)])
        escrows = self._escrows(view)
        needs, left = self._needs(rule, escrows, view), _left_today(rule, escrows, ledger, view)
        if rule.daily_limit_usd is None and left < sum(need.wanted for need in needs):
            left += self._refunded_today(ledger, view)
        return view, needs, deposits.means(rule, wallet_usd, left, grants)

    def _refunded_today(self, ledger: Ledger, view: View) -> int:
        """Each pause and resume makes a deposit, which the default limit must not add up."""
        gone = {each.dseq for each in ledger.latest} - view.rentals.keys()
        if not gone or ledger.day != utcnow().date():
            return 0
        return ledger_rules.refunded(ledger, self._find(gone, view))

    def _find(self, dseqs: Iterable[str], view: View) -> Mapping[str, Rental]:
        records = [RentalRecord(account=self.name, id=id_, known_since=utcnow()) for id_ in dseqs]
        return Akash(self.account, int(view.tick)).find(records).rentals

    def _escrows(self, view: View) -> list[Escrow]:
        return [each for each in self.ceilings.escrows(view) if each.rental.meter.denom == UACT]

    def _needs(self, rule: TopUp, escrows: list[Escrow], view: View) -> list[Need]:
        return deposits.needs(
            rule, escrows, lambda each: self.ceilings.most_for(each, view), view.clock
        )

    def _low_limit(self, rule: TopUp, view: View) -> list[Finding]:
        if rule.daily_limit_usd is None:
            return []
        escrows = self._escrows(view)
        left = _left_today(rule, escrows, sending.load_ledger(self.access, self.name), view)
        lasting = [each for each in escrows if not self.ceilings.ends_soon(each, view.clock)]
        finding = deposits.low_limit(self.name, rule, lasting, left, view.clock, utcnow())
        return [finding] if finding else []

    def _still_open(self, intents: list[Intent], view: View) -> list[Intent]:
        """Reads again, since a deposit into an overdrawn escrow succeeds but revives nothing."""
        if not intents:
            return []
        rentals = self._find((intent.dseq for intent in intents), view)
        return [
            intent
            for intent in intents
            if (rental := rentals.get(intent.dseq))
            and (rental.state, rental.meter.funded) == ("billing", intent.funded_before)
        ]


def _left_today(rule: TopUp, escrows: list[Escrow], ledger: Ledger, view: View) -> int:
    limit = deposits.daily_limit(rule, deposits.daily_rent(escrows, view.clock))
    return limit - ledger.uact_on(utcnow().date())
