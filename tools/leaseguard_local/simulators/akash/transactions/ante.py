"""The checks a transaction passes before its messages run, in the chain's order."""

import math
from dataclasses import replace
from decimal import Decimal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.hashes import SHA256

from leaseguard_local.simulators.akash.addresses import address_of
from leaseguard_local.simulators.akash.errors import rejected
from leaseguard_local.simulators.akash.state import Account, State
from leaseguard_local.simulators.akash.transactions import gas, messages
from leaseguard_local.simulators.akash.transactions.wire import Transaction

_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
_SIGN_MODE_DIRECT = 1
_MAX_MEMO_BYTES = 256


def admit(
    state: State,
    tx: Transaction,
    meter: gas.GasMeter,
    *,
    verify_for_chain: str | None = None,
    minimum_gas_price: Decimal = Decimal(0),
) -> None:
    """Takes the fee and the sequence. Keys and signatures count only if a chain id is given."""
    signers = _signers(tx)
    _check_body(state, tx)
    meter.charge(gas.PER_TRANSACTION + gas.PER_BYTE * tx.size)
    _check_gas_price(tx, minimum_gas_price)
    _take_fee(state, tx, tx.auth_info.fee.payer or signers[0], meter)
    for index, signer in enumerate(signers):
        account = state.accounts.get(signer)
        if account is None:
            raise rejected("sdk", 9, f"account {signer} does not exist")
        account = replace(account, public_key=account.public_key or tx.public_keys[index])
        if verify_for_chain is not None:
            _check_key(tx.public_keys[index] or account.public_key, signer, index)
        sequence = tx.auth_info.signer_infos[index].sequence
        if sequence != account.sequence:
            mismatch = f"account sequence mismatch, expected {account.sequence}, got {sequence}"
            raise rejected("sdk", 32, mismatch)
        if verify_for_chain is not None:
            _check_signature(tx, index, account, verify_for_chain)
        state.accounts[signer] = replace(account, sequence=sequence + 1)


def _signers(tx: Transaction) -> list[str]:
    if not tx.messages:
        raise rejected("sdk", 18, "must contain at least one message")
    for message in tx.messages:
        messages.validate(message)
    named = [*map(messages.signer_of, tx.messages), tx.auth_info.fee.payer]
    signers = list(dict.fromkeys(filter(None, named)))
    if not tx.raw.signatures:  # Even a simulation needs a signature, which may be empty.
        raise rejected("sdk", 15)
    for given in (len(tx.raw.signatures), len(tx.public_keys)):
        if given != len(signers):
            counts = f"expected {len(signers)}, got {given}"
            raise rejected("sdk", 4, f"wrong number of signers; {counts}")
    return signers


def _check_body(state: State, tx: Transaction) -> None:
    timeout, memo_bytes = tx.body.timeout_height, len(tx.body.memo.encode())
    if 0 < timeout < state.height:
        raise rejected("sdk", 30, f"block height: {state.height}, timeout height: {timeout}")
    if memo_bytes > _MAX_MEMO_BYTES:
        lengths = f"{_MAX_MEMO_BYTES} but received {memo_bytes} characters"
        raise rejected("sdk", 12, f"maximum number of characters is {lengths}")


def _fee(tx: Transaction) -> dict[str, int]:
    return {coin.denom: messages.amount_of(coin) for coin in tx.auth_info.fee.amount}


def _check_gas_price(tx: Transaction, minimum: Decimal) -> None:
    fee, required = _fee(tx), math.ceil(minimum * tx.auth_info.fee.gas_limit)
    if fee.get("uakt", 0) < required:
        offered = ",".join(f"{amount}{denom}" for denom, amount in fee.items())
        raise rejected("sdk", 13, f"insufficient fees; got: {offered} required: {required}uakt")


def _take_fee(state: State, tx: Transaction, payer: str, meter: gas.GasMeter) -> None:
    fee, granter = _fee(tx), tx.auth_info.fee.granter
    if granter and granter != payer:
        meter.charge(gas.PER_FEE_GRANT)
        _use_allowance(state, granter, payer, fee)
    source = granter or payer
    if state.accounts.get(source) is None:
        raise rejected("sdk", 9, f"fee payer address: {source} does not exist")
    for denom, amount in fee.items():
        meter.charge(gas.PER_FEE_PAID)
        state.debit(source, denom, amount)


def _use_allowance(state: State, granter: str, grantee: str, fee: dict[str, int]) -> None:
    refusal = f"{granter} does not allow to pay fees for {grantee}"
    grant = state.grant(granter, grantee, "fees")
    if grant is None:
        raise rejected("sdk", 38, f"{refusal}: fee-grant not found")
    if grant.limit is None:
        return
    left = grant.limit - fee.get("uakt", 0)
    if left < 0 or fee.keys() - {"uakt"}:
        raise rejected("feegrant", 2, f"{refusal}: basic allowance")
    state.grants[granter, grantee, "fees"] = replace(grant, limit=left) if left else None


def _check_key(public_key: bytes | None, signer: str, index: int) -> None:
    if public_key is None:
        raise rejected("sdk", 8, "pubkey on account is not set")
    if address_of(public_key) != signer:
        mismatch = f"pubKey does not match signer address {signer} with signer index: {index}"
        raise rejected("sdk", 8, mismatch)


def _check_signature(tx: Transaction, index: int, account: Account, chain_id: str) -> None:
    direct = tx.auth_info.signer_infos[index].mode_info.single.mode == _SIGN_MODE_DIRECT
    document = tx.sign_doc(chain_id, account.number)
    if not (direct and _verifies(account.public_key or b"", tx.raw.signatures[index], document)):
        raise rejected(
            "sdk",
            4,
            f"signature verification failed; please verify account number ({account.number}) "
            f"and chain-id ({chain_id}): (unable to verify single signer signature)",
        )


def _verifies(public_key: bytes, signature: bytes, document: bytes) -> bool:
    r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
    # A high s is valid ECDSA, but would give one transaction two hashes.
    if len(public_key) != 33 or len(signature) != 64 or s > _CURVE_ORDER // 2:
        return False
    try:
        key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256K1(), public_key)
        key.verify(utils.encode_dss_signature(r, s), document, ec.ECDSA(SHA256()))
    except (InvalidSignature, ValueError):
        return False
    return True
