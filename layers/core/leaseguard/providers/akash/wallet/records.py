"""What the stack's key may do on Akash, and the one transaction that it has under way."""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal

from pydantic import Field

from leaseguard.model.event import Key, Record
from leaseguard.model.money import ZERO
from leaseguard.model.values import Value


class Intent(Value):
    """One message: a deposit of so many uact, or with none a close."""

    dseq: str
    job: str | None = None
    uact: int = 0
    funded_before: Decimal = ZERO  # to tell from the escrow whether a deposit arrived


class Transaction(Value):
    """Signed once and stored before it is sent. Only these very bytes are ever sent again."""

    account: str
    intents: tuple[Intent, ...]
    hash: str
    signed: str  # base64
    sequence: int
    timeout_height: int  # past it, the chain refuses it for ever
    rejection: str | None = None  # a node's, which another node need not share


class Outcome(Value):
    """`landed` means that its sequence is spent and no node gives its result."""

    result: Literal["succeeded", "failed", "expired", "landed"]
    height: int
    error: str | None = None
    is_out_of_gas: bool = False


class Signer(Record, key=Key("signer", ("chain_id",))):
    """The key on one chain. With one transaction at a time, no two share a sequence."""

    chain_id: str
    pending: Transaction | None = None
    settled_height: int = 0
    gas_shortfalls: int = 0  # So many transactions in a row have run out of gas.
    last_error: str | None = Field(default=None, exclude=True)  # for whoever just settled it


class CloseRequest(Record, key=Key("close", ("account",), ("dseq",), is_transient=True)):
    """A claimed close that waits for the key. Whoever gets the key sends all that wait."""

    account: str
    dseq: str
    job: str | None
    asked_at: datetime


class Ledger(Record, key=Key("ledger", ("account",))):
    """An account's deposits. One counts from the moment it is stored until it provably fails."""

    account: str
    day: date | None = None
    uact: int = 0  # on that UTC day
    in_flight: bool = False
    settled_height: int = 0  # an older read may not show the last deposit

    def uact_on(self, day: date) -> int:
        return self.uact if self.day == day else 0


class Grant(Value):
    expires_at: datetime | None = None
    left: int | None = None  # micro-units; None: no limit


class Grants(Value):
    """What the owner has granted to the stack's key, and the key's own gas money."""

    address: str
    close: Grant | None
    deposit: Grant | None
    fees: Grant | None
    gas_uakt: int
