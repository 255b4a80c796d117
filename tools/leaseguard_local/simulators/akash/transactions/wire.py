"""Transactions from their protobuf bytes."""

import hashlib
from dataclasses import dataclass
from typing import Any

from google.protobuf import any_pb2, json_format, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from leaseguard_local.simulators.akash.errors import rejected
from leaseguard_local.simulators.akash.queries.shapes import Json, b64

CLOSE = "/akash.deployment.v1beta4.MsgCloseDeployment"
DEPOSIT = "/akash.escrow.v1.MsgAccountDeposit"
EXEC = "/cosmos.authz.v1beta1.MsgExec"
PUBLIC_KEY = "/cosmos.crypto.secp256k1.PubKey"

# Each type comes after the types that it uses. Only a type inside an Any needs its real name.
_ENUMS = {
    "scope.Scope": "invalid deployment bid",
    "source.Source": "invalid balance grant",
    "mode.SignMode": "SIGN_MODE_UNSPECIFIED SIGN_MODE_DIRECT",
}
_MESSAGES = {
    "w.Coin": "1 denom string, 2 amount string",
    "w.DeploymentID": "1 owner string, 2 dseq uint64",
    "w.EscrowID": "1 scope Scope, 2 xid string",
    "w.Deposit": "1 amount Coin, 5 sources Source[]",
    CLOSE[1:]: "1 id DeploymentID",
    DEPOSIT[1:]: "1 signer string, 2 id EscrowID, 3 deposit Deposit",
    EXEC[1:]: "1 grantee string, 2 msgs Any[]",
    PUBLIC_KEY[1:]: "1 key bytes",
    "w.TxBody": "1 messages Any[], 2 memo string, 3 timeout_height uint64",
    "w.Single": "1 mode SignMode",
    "w.ModeInfo": "1 single Single",
    "w.SignerInfo": "1 public_key Any, 2 mode_info ModeInfo, 3 sequence uint64",
    "w.Fee": "1 amount Coin[], 2 gas_limit uint64, 3 payer string, 4 granter string",
    "w.AuthInfo": "1 signer_infos SignerInfo[], 2 fee Fee",
    "w.SignDoc": "1 body bytes, 2 auth_info bytes, 3 chain_id string, 4 account_number uint64",
    "w.TxRaw": "1 body bytes, 2 auth_info bytes, 3 signatures bytes[]",
}


def _build_pool() -> DescriptorPool:
    pool = DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    full_names = {"Any": "google.protobuf.Any"}
    files = [any_pb2.DESCRIPTOR.name]
    for full_name, members in (_ENUMS | _MESSAGES).items():
        package, _, name = full_name.rpartition(".")
        file = FileDescriptorProto(name=name, package=package, syntax="proto3", dependency=files)
        if full_name in _ENUMS:
            enum = file.enum_type.add(name=name)
            for number, value in enumerate(members.split()):
                enum.value.add(name=value, number=number)
        else:
            fields = [_field(member, full_names) for member in members.split(",")]
            file.message_type.add(name=name, field=fields)
        pool.AddSerializedFile(file.SerializeToString())
        full_names[name] = full_name
        files.append(name)
    return pool


def _field(text: str, full_names: dict[str, str]) -> FieldDescriptorProto:
    number, name, kind = text.removesuffix("[]").split()
    field = FieldDescriptorProto(name=name, number=int(number))
    field.label = field.LABEL_REPEATED if text.endswith("[]") else field.LABEL_OPTIONAL
    if kind in full_names:
        field.type_name = f".{full_names[kind]}"
        field.type = field.TYPE_ENUM if full_names[kind] in _ENUMS else field.TYPE_MESSAGE
    else:
        field.type = getattr(field, f"TYPE_{kind.upper()}")
    return field


_POOL = _build_pool()


@dataclass(frozen=True)
class Message:
    type_url: str
    fields: Any
    inner: tuple["Message", ...]  # These are the messages that a MsgExec carries.


@dataclass(frozen=True)
class Transaction:
    hash: str
    size: int
    raw: Any
    body: Any
    auth_info: Any
    messages: tuple[Message, ...]
    public_keys: tuple[bytes | None, ...]  # There is one key for each signer info.

    def sign_doc(self, chain_id: str, account_number: int) -> bytes:
        document = _new("w.SignDoc")
        document.body, document.auth_info = self.raw.body, self.raw.auth_info
        document.chain_id, document.account_number = chain_id, account_number
        return bytes(document.SerializeToString())

    def as_json(self) -> Json:
        return {
            "body": _as_json(self.body),
            "auth_info": _as_json(self.auth_info),
            "signatures": [b64(signature) for signature in self.raw.signatures],
        }


def hash_of(tx_bytes: bytes) -> str:
    return hashlib.sha256(tx_bytes).hexdigest().upper()


def decode(tx_bytes: bytes) -> Transaction:
    raw = _parse("w.TxRaw", tx_bytes)
    body, auth_info = _parse("w.TxBody", raw.body), _parse("w.AuthInfo", raw.auth_info)
    return Transaction(
        hash=hash_of(tx_bytes),
        size=len(tx_bytes),
        raw=raw,
        body=body,
        auth_info=auth_info,
        messages=tuple(map(_message, body.messages)),
        public_keys=tuple(
            _unpack(info.public_key, PUBLIC_KEY).key if info.HasField("public_key") else None
            for info in auth_info.signer_infos
        ),
    )


def _message(packed: Any) -> Message:
    fields = _unpack(packed, CLOSE, DEPOSIT, EXEC)
    inner = tuple(map(_message, fields.msgs)) if packed.type_url == EXEC else ()
    return Message(packed.type_url, fields, inner)


def _unpack(packed: Any, *known: str) -> Any:
    if packed.type_url not in known:
        raise rejected("sdk", 2, f"unable to resolve type URL {packed.type_url}")
    return _parse(packed.type_url[1:], packed.value)


def _new(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))()


def _parse(name: str, data: bytes) -> Any:
    message = _new(name)
    try:
        message.ParseFromString(data)
    except DecodeError as error:
        raise rejected("sdk", 2, str(error)) from None
    # Unlike ordinary protobuf, the chain refuses a field it does not know.
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        raise rejected("sdk", 2, f"errUnknownField in {message.DESCRIPTOR.name}")
    return message


def _as_json(message: Any) -> Json:
    return json_format.MessageToDict(
        message,
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
        descriptor_pool=_POOL,
    )
