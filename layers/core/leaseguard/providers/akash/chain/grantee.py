"""The stack's key on the chain, acting for one owner under that owner's grants."""

import base64
import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from math import ceil

from leaseguard.model.errors import RemoteError
from leaseguard.model.money import UACT, UAKT
from leaseguard.model.times import utcnow
from leaseguard.model.values import printable
from leaseguard.providers import remote
from leaseguard.providers.akash.account import GAS_PRICE_UAKT, AkashAccount
from leaseguard.providers.akash.chain import protobuf, wire
from leaseguard.providers.akash.chain.node import Failed, Node
from leaseguard.providers.akash.chain.reader import Akash
from leaseguard.providers.akash.wallet.records import (
    Grant,
    Grants,
    Intent,
    Outcome,
    Transaction,
)

# No node may drain the gas money. The dearest close on record was simulated at 650,000 gas.
MOST_GAS_A_MESSAGE = 6_000_000
LIFE_IN_BLOCKS = 10
_NOT_FOUND = 5
_IN_MEMPOOL = 19
_OUT_OF_GAS = ("sdk", 11)
_PANIC = re.compile("negative decimal|recovered|panic")
_TXS = "/cosmos/tx/v1beta1/txs"


@dataclass(frozen=True)
class Draft:
    transaction: Transaction | None  # The transaction holds the intents that would succeed.
    refused: dict[str, str]  # This says, by dseq, why each other intent would fail.


class Grantee:
    def __init__(self, account: AkashAccount, public_key: bytes, not_before: int = 0) -> None:
        self._account = account
        self._public_key = public_key
        self._chain = Akash(account, not_before)
        self.address = protobuf.address_of(public_key)

    def grants(self, after: Akash | None = None) -> Grants:
        """`after` is a reader that has just read the chain, so its node can be used again."""
        return (after or self._chain).on_the_last_node(self._grants)

    def draft(
        self, name: str, intents: Sequence[Intent], margin: Decimal, sign: protobuf.Sign
    ) -> Draft:
        """Simulates and signs as many intents as can succeed and be paid for. Sends nothing."""
        return self._chain.on_any_node(lambda node: self._draft(node, name, intents, margin, sign))

    def broadcast(self, transaction: Transaction) -> str | None:
        """Returns why a node rejected the transaction, or None if the node queued it.

        HTTP 200 proves nothing, and code 0 proves only that the transaction is queued.
        """
        body = {"tx_bytes": transaction.signed, "mode": "BROADCAST_MODE_SYNC"}
        response = self._chain.on_any_node(lambda node: node.call("POST", _TXS, json=body))
        answer = remote.parse(wire.TxAnswer, response)
        return None if answer.tx_response.code == _IN_MEMPOOL else _error(answer)

    def outcome(self, transaction: Transaction) -> Outcome | None:
        """Returns None while the transaction may still land."""
        return self._chain.on_any_node(lambda node: self._outcome(node, transaction))

    def _outcome(self, node: Node, transaction: Transaction) -> Outcome | None:
        # The sequence decides, not the hash: a node need not index transactions at all.
        if self._own_account(node).info.sequence <= transaction.sequence:
            if node.height < transaction.timeout_height:
                return None
            error = transaction.rejection or "it was in no block before its timeout"
            return Outcome(result="expired", height=node.height, error=error)
        try:
            answer = remote.parse(wire.TxAnswer, node.call("GET", f"{_TXS}/{transaction.hash}"))
        except Failed:
            return Outcome(result="landed", height=node.height)
        failure, result = _error(answer), answer.tx_response
        return Outcome(
            result="failed" if failure else "succeeded",
            height=node.height,
            error=failure,
            is_out_of_gas=(result.codespace, result.code) == _OUT_OF_GAS,
        )

    def _draft(
        self,
        node: Node,
        name: str,
        wanted: Sequence[Intent],
        margin: Decimal,
        sign: protobuf.Sign,
    ) -> Draft:
        own, granted = self._own_account(node).info, self._fee_grant(node)
        owners_uakt = (granted.left or 0) if granted else 0
        most_uakt = max(owners_uakt, int(Akash.balance(node, self.address, UAKT)))
        envelope = protobuf.Envelope(
            chain_id=self._account.chain_id,
            public_key=self._public_key,
            account_number=own.account_number,
            sequence=own.sequence,
            fee_uakt=min(most_uakt, 1),  # Paying a fee takes gas too.
            fee_granter=self._account.owner if owners_uakt else "",
        )

        intents, refused = list(wanted), dict[str, str]()
        while intents:
            try:
                gas = ceil(self._simulate(node, envelope, intents) * margin)
            except Failed as error:  # One failing message undoes all, so that one is left out.
                place, why = self._culprit(node, envelope, intents, error)
                refused[intents.pop(place).dseq] = why
                continue
            if gas > MOST_GAS_A_MESSAGE * len(intents):
                raise RemoteError(f"{node.host} asks for an absurd amount of gas")
            if (fee := ceil(gas * GAS_PRICE_UAKT)) <= most_uakt or len(intents) == 1:
                break
            del intents[max(len(intents) * most_uakt // fee, 1) :]
        else:
            return Draft(None, refused)

        timeout_height = max(int(node.clock().tick_at(utcnow())), node.height) + LIFE_IN_BLOCKS
        signed = replace(
            envelope,
            gas_limit=gas,
            fee_uakt=fee,
            fee_granter=self._account.owner if owners_uakt >= fee else "",
            timeout_height=timeout_height,
        ).seal(self._messages(intents), sign)
        transaction = Transaction(
            account=name,
            intents=tuple(intents),
            hash=protobuf.hash_of(signed),
            signed=base64.b64encode(signed).decode(),
            sequence=own.sequence,
            timeout_height=timeout_height,
        )
        return Draft(transaction, refused)

    def _simulate(self, node: Node, envelope: protobuf.Envelope, intents: list[Intent]) -> int:
        # A false signature keeps the node from broadcasting what it should only simulate.
        unsigned = envelope.seal(self._messages(intents), lambda _: (0, 0))
        body = {"tx_bytes": base64.b64encode(unsigned).decode()}
        answer = node.call("POST", "/cosmos/tx/v1beta1/simulate", json=body)
        return remote.parse(wire.Simulation, answer).gas_info.gas_used

    def _culprit(
        self, node: Node, envelope: protobuf.Envelope, intents: list[Intent], error: Failed
    ) -> tuple[int, str]:
        """Returns the index of the message that failed, and the reason.

        A panic names no message, so that one is found by bisection.
        """
        named = re.search(r"message index: ([0-9]+)", error.detail)
        if named and int(named[1]) < len(intents):
            return int(named[1]), error.detail[named.end() :].strip(": ")
        if not _PANIC.search(error.detail):
            raise error

        def fails_by(place: int) -> bool:
            try:
                self._simulate(node, envelope, intents[: place + 1])
            except Failed as again:
                if not _PANIC.search(again.detail):
                    raise
                return True
            return False

        return bisect_left(range(len(intents) - 1), True, key=fails_by), error.detail[:160]

    def _messages(self, intents: list[Intent]) -> list[protobuf.Message]:
        """Wraps each message in a MsgExec of its own, so that an error names the message.

        A deposit goes in the owner's name. Sent directly, it could draw on another owner's grant.
        """
        owner = self._account.owner
        return [
            protobuf.under_grant(
                self.address,
                protobuf.deposit(owner, owner, intent.dseq, intent.uact)
                if intent.uact
                else protobuf.close(owner, intent.dseq),
            )
            for intent in intents
        ]

    def _own_account(self, node: Node) -> wire.AccountAnswer:
        try:
            return node.get(wire.AccountAnswer, f"/cosmos/auth/v1beta1/account_info/{self.address}")
        except Failed as error:
            if error.code != _NOT_FOUND:
                raise
            fix = "give it the grants that `leaseguard akash grants` prints"
            raise RemoteError(
                f"the chain does not know the guard's key; {fix}", lasting=True
            ) from None

    def _grants(self, node: Node) -> Grants:
        query = {"granter": self._account.owner, "grantee": self.address}
        close = deposit = None
        for grant in node.get(wire.AuthzGrants, "/cosmos/authz/v1beta1/grants", query).grants:
            what, expires_at = grant.authorization, grant.expiration
            if expires_at and expires_at <= utcnow():
                continue
            if what.msg == protobuf.CLOSE:
                close = Grant(expires_at=expires_at)
            elif what.msg == protobuf.DEPOSIT:
                deposit = Grant(expires_at=expires_at)
            elif what.type.endswith(".DepositAuthorization") and "deployment" in what.scopes:
                deposit = Grant(expires_at=expires_at, left=_amount(what.spend_limits, UACT))
        return Grants(
            address=self.address,
            close=close,
            deposit=deposit,
            fees=self._fee_grant(node),
            gas_uakt=int(Akash.balance(node, self.address, UAKT)),
        )

    def _fee_grant(self, node: Node) -> Grant | None:
        path = f"/cosmos/feegrant/v1beta1/allowance/{self._account.owner}/{self.address}"
        try:
            allowance = node.get(wire.FeeGrantAnswer, path).allowance.allowance
        except Failed as error:
            if "not found" not in error.detail:
                raise
            return None
        if not allowance.type.endswith(".BasicAllowance"):
            # Other kinds keep their limits in other fields, and would read as unlimited.
            return Grant(left=0)
        if allowance.expiration and allowance.expiration <= utcnow():
            return None
        # An allowance is worth no more than its granter holds.
        left = int(Akash.balance(node, self._account.owner, UAKT))
        if allowance.spend_limit:
            left = min(left, _amount(allowance.spend_limit, UAKT))
        return Grant(expires_at=allowance.expiration, left=left)


def _amount(coins: list[wire.Coin], denom: str) -> int:
    return int(sum(coin.amount for coin in coins if coin.denom == denom))


def _error(answer: wire.TxAnswer) -> str | None:
    result = answer.tx_response
    log = printable(f"{result.codespace} code {result.code}: {result.raw_log}", 200)
    return log if result.code else None
