"""What each message does to the state."""

import re
from dataclasses import replace
from typing import Any

from google.protobuf import text_format

from leaseguard_local.simulators.akash import deployments
from leaseguard_local.simulators.akash.addresses import is_address
from leaseguard_local.simulators.akash.amounts import ONE
from leaseguard_local.simulators.akash.deployments import Deposit
from leaseguard_local.simulators.akash.errors import Rejected, rejected
from leaseguard_local.simulators.akash.state import State
from leaseguard_local.simulators.akash.transactions import gas
from leaseguard_local.simulators.akash.transactions.wire import CLOSE, DEPOSIT, Message

_DEPLOYMENT_SCOPE = 1
_BALANCE, _GRANT = 1, 2


def signer_of(message: Message) -> str:
    if message.type_url == CLOSE:
        return str(message.fields.id.owner)
    return str(message.fields.signer if message.type_url == DEPOSIT else message.fields.grantee)


def amount_of(coin: Any) -> int:
    if not re.fullmatch("[0-9]{1,77}", coin.amount):
        raise rejected("sdk", 10, f"{coin.amount}{coin.denom}")
    return int(coin.amount)


def validate(message: Message) -> None:
    """Makes the checks that need no state. A MsgExec's messages are checked only when they run."""
    if not is_address(signer_of(message)):
        raise rejected("sdk", 7, "decoding bech32 failed")
    if message.type_url == DEPOSIT:
        deposit = message.fields.deposit
        sources = set(deposit.sources)
        if not amount_of(deposit.amount):
            raise rejected("escrow", 16, "zero amount")
        if not sources or len(sources) < len(deposit.sources) or sources - {_BALANCE, _GRANT}:
            raise rejected("escrow", 16, "invalid deposit sources")


def run_all(state: State, messages: tuple[Message, ...], meter: gas.GasMeter) -> None:
    for index, message in enumerate(messages):
        meter.charge(_gas_for(message))
        try:
            _run(state, message, signer_of(message))
        except Rejected as error:
            # The index is that of the outer message, whichever one inside a MsgExec failed.
            raise error.within(f"failed to execute message; message index: {index}") from None


def _gas_for(message: Message) -> int:
    return gas.PER_MESSAGE[message.type_url] + sum(map(_gas_for, message.inner))


def _run(state: State, message: Message, sender: str) -> None:
    if message.type_url == CLOSE:
        deployment = state.deployment(message.fields.id.owner, message.fields.id.dseq)
        by = "owner" if sender == deployment.owner else sender
        state.save(deployments.close(deployment, state.height, by))
    elif message.type_url == DEPOSIT:
        _deposit(state, message.fields)
    else:
        _exec(state, message, sender)


def _exec(state: State, message: Message, sender: str) -> None:
    if not message.inner:
        raise rejected("sdk", 18, "messages cannot be empty")
    for inner in message.inner:
        validate(inner)
        if signer_of(inner) != message.fields.grantee:
            _use_grant(state, inner, message.fields.grantee)
        try:
            _run(state, inner, sender)
        except Rejected as error:
            raise error.within(f"failed to execute message; message {_go_text(inner)}") from None


def _go_text(message: Message) -> str:
    text = text_format.MessageToString(message.fields, as_one_line=True, pointy_brackets=True)
    return text.replace(": ", ":").replace(" < ", ":<")


def _use_grant(state: State, message: Message, grantee: str) -> None:
    granter = signer_of(message)
    key = granter, grantee, {CLOSE: "close", DEPOSIT: "deposit"}.get(message.type_url, "")
    grant = state.grant(*key)
    if grant is None:
        wanted = f"granter: {granter}, grantee: {grantee} & msgType: {message.type_url} "
        raise rejected("authz", 2, f"failed to get grant with given {wanted}")
    if grant.limit is None:
        return
    coin = message.fields.deposit.amount
    if message.fields.id.scope != _DEPLOYMENT_SCOPE:
        raise rejected("escrow", 15)
    if coin.denom != "uact":
        raise rejected("sdk", 4)
    left = grant.limit - amount_of(coin)
    if left < 0:
        raise rejected("sdk", 5)
    state.grants[key] = replace(grant, limit=left) if left else None


def _deposit(state: State, fields: Any) -> None:
    deposits = _gather(state, fields)
    xid = re.fullmatch("([^/]+)/([0-9]{1,20})", fields.id.xid)
    deployment = state.deployments.get((xid[1], int(xid[2]))) if xid else None
    if deployment is None or fields.id.scope != _DEPLOYMENT_SCOPE:
        raise rejected("escrow", 3)
    funded = deployments.top_up(deployment, deposits)
    for deposit in deposits:
        state.debit(deposit.owner, deposit.denom, deposit.balance // ONE)
    state.save(funded)


def _gather(state: State, fields: Any) -> list[Deposit]:
    """Takes what each source can give, in order, until the amount is made up."""
    denom, missing = fields.deposit.amount.denom, amount_of(fields.deposit.amount)
    deposits = []
    for source in fields.deposit.sources:
        if source == _BALANCE:
            spendable = state.balance(fields.signer, denom)
            name, parts = "balance", {fields.signer: min(spendable, missing)}
        else:
            name, parts = "grant", _draw_on_grants(state, fields.signer, denom, missing)
        deposits += [
            Deposit(payer, state.height, name, denom, part * ONE)
            for payer, part in parts.items()
            if part
        ]
        missing -= sum(parts.values())
    if missing:
        raise Rejected("market", 28, "deposit invalid: insufficient balance")
    return deposits


def _draw_on_grants(state: State, grantee: str, denom: str, wanted: int) -> dict[str, int]:
    """Looks at no granter's wallet, and leaves a spent grant in place."""
    parts: dict[str, int] = {}
    for key in state.grants.sorted_keys:
        grant = state.grant(*key)
        if key[1:] == (grantee, "deposit") and denom == "uact" and grant and grant.limit:
            parts[key[0]] = min(grant.limit, wanted - sum(parts.values()))
            state.grants[key] = replace(grant, limit=grant.limit - parts[key[0]])
    return parts
