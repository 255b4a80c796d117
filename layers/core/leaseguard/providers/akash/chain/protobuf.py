"""The bytes of a transaction. Protobuf omits zero and empty fields, so these are set to None."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import bech32
from pure_protobuf.annotations import Field, uint
from pure_protobuf.message import BaseMessage

from leaseguard.model.money import UACT, UAKT

CLOSE = "/akash.deployment.v1beta4.MsgCloseDeployment"
DEPOSIT = "/akash.escrow.v1.MsgAccountDeposit"
FROM_BALANCE, FROM_GRANT = uint(1), uint(2)
_DEPLOYMENT_SCOPE = _SIGN_MODE_DIRECT = uint(1)
_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141

Sign = Callable[[bytes], tuple[int, int]]  # A signer turns a digest into r and s.


@dataclass
class Message(BaseMessage):
    type_url: Annotated[str, Field(1)]
    value: Annotated[bytes, Field(2)]


@dataclass
class _Coin(BaseMessage):
    denom: Annotated[str, Field(1)]
    amount: Annotated[str, Field(2)]


@dataclass
class _DeploymentId(BaseMessage):
    owner: Annotated[str, Field(1)]
    dseq: Annotated[uint, Field(2)]


@dataclass
class _Close(BaseMessage):
    id: Annotated[_DeploymentId, Field(1)]


@dataclass
class _EscrowId(BaseMessage):
    scope: Annotated[uint, Field(1)]
    xid: Annotated[str, Field(2)]


@dataclass
class _Deposit(BaseMessage):
    amount: Annotated[_Coin, Field(1)]
    sources: Annotated[list[uint], Field(5, packed=False)]


@dataclass
class _AccountDeposit(BaseMessage):
    signer: Annotated[str, Field(1)]
    id: Annotated[_EscrowId, Field(2)]
    deposit: Annotated[_Deposit, Field(3)]


@dataclass
class _Exec(BaseMessage):
    grantee: Annotated[str, Field(1)]
    messages: Annotated[list[Message], Field(2)]


@dataclass
class _Body(BaseMessage):
    messages: Annotated[list[Message], Field(1)]
    memo: Annotated[str | None, Field(2)]
    timeout_height: Annotated[uint | None, Field(3)]


@dataclass
class _PublicKey(BaseMessage):
    key: Annotated[bytes, Field(1)]


@dataclass
class _Single(BaseMessage):
    mode: Annotated[uint, Field(1)]


@dataclass
class _ModeInfo(BaseMessage):
    single: Annotated[_Single, Field(1)]


@dataclass
class _SignerInfo(BaseMessage):
    public_key: Annotated[Message, Field(1)]
    mode_info: Annotated[_ModeInfo, Field(2)]
    sequence: Annotated[uint | None, Field(3)]


@dataclass
class _Fee(BaseMessage):
    amount: Annotated[_Coin | None, Field(1)]
    gas_limit: Annotated[uint | None, Field(2)]
    granter: Annotated[str | None, Field(4)]


@dataclass
class _AuthInfo(BaseMessage):
    signer: Annotated[_SignerInfo, Field(1)]
    fee: Annotated[_Fee, Field(2)]


@dataclass
class _SignDoc(BaseMessage):
    body: Annotated[bytes, Field(1)]
    auth_info: Annotated[bytes, Field(2)]
    chain_id: Annotated[str, Field(3)]
    account_number: Annotated[uint | None, Field(4)]


@dataclass
class _Raw(BaseMessage):
    body: Annotated[bytes, Field(1)]
    auth_info: Annotated[bytes, Field(2)]
    signature: Annotated[bytes, Field(3)]


def close(owner: str, dseq: str) -> Message:
    return Message(CLOSE, bytes(_Close(_DeploymentId(owner, uint(int(dseq))))))


def deposit(
    signer: str, owner: str, dseq: str, uact: int, sources: Sequence[uint] = (FROM_BALANCE,)
) -> Message:
    escrow = _EscrowId(_DEPLOYMENT_SCOPE, f"{owner}/{dseq}")
    money = _Deposit(_Coin(UACT, str(uact)), list(sources))
    return Message(DEPOSIT, bytes(_AccountDeposit(signer, escrow, money)))


def under_grant(grantee: str, *messages: Message) -> Message:
    return Message("/cosmos.authz.v1beta1.MsgExec", bytes(_Exec(grantee, list(messages))))


@dataclass(frozen=True)
class Envelope:
    """All of a transaction but its messages."""

    chain_id: str
    public_key: bytes
    account_number: int
    sequence: int
    timeout_height: int = 0
    gas_limit: int = 0
    fee_uakt: int = 0
    fee_granter: str = ""
    memo: str = ""

    def seal(self, messages: Sequence[Message], sign: Sign) -> bytes:
        body = bytes(_Body(list(messages), self.memo or None, uint(self.timeout_height) or None))
        key = Message("/cosmos.crypto.secp256k1.PubKey", bytes(_PublicKey(self.public_key)))
        signer = _SignerInfo(
            key, _ModeInfo(_Single(_SIGN_MODE_DIRECT)), uint(self.sequence) or None
        )
        coin = _Coin(UAKT, str(self.fee_uakt)) if self.fee_uakt else None
        fee = _Fee(coin, uint(self.gas_limit) or None, self.fee_granter or None)
        auth_info = bytes(_AuthInfo(signer, fee))
        document = _SignDoc(body, auth_info, self.chain_id, uint(self.account_number) or None)
        r, s = sign(hashlib.sha256(bytes(document)).digest())
        low_s = min(s, _CURVE_ORDER - s)  # The chain refuses a high s, and KMS may give one.
        return bytes(_Raw(body, auth_info, r.to_bytes(32) + low_s.to_bytes(32)))


def hash_of(signed: bytes) -> str:
    return hashlib.sha256(signed).hexdigest().upper()


def address_of(public_key: bytes) -> str:
    digest = hashlib.new("ripemd160", hashlib.sha256(public_key).digest()).digest()
    return bech32.bech32_encode("akash", bech32.convertbits(digest, 8, 5) or [])
