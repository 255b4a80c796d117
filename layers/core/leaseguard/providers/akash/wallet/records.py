"""What the stack's key may do on Akash, and the one transaction that it has under way."""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal

from pydantic import Field

from leaseguard.model.money import ZERO
from leaseguard.model.record import Key, Record
from leaseguard.model.values import Value


class Intent(Value):
    """One message of a transaction: a deposit of `uact`, or a close if `uact` is 0."""

    dseq: str
    job: str | None = None
    uact: int = 0
    funded_before: Decimal = ZERO  # The escrow's rise above this shows that a deposit arrived.


class Transaction(Value):
    """A transaction is signed once and stored before it is sent. Any resend has the same bytes."""

    account: str
    intents: tuple[Intent, ...]
    hash: str
    signed: str  # The bytes are in base64.
    sequence: int
    timeout_height: int  # Past this height, the chain refuses the transaction for ever.
    rejection: str | None = None  # One node gave this reason; another may still accept the bytes.


class Outcome(Value):
    """How a transaction ended. `landed` means that its sequence is spent, with no known result."""

    result: Literal["succeeded", "failed", "expired", "landed"]
    height: int
    error: str | None = None
    is_out_of_gas: bool = False


class Signer(Record, key=Key("signer", ("chain_id",))):
    """The key on one chain. It sends one transaction at a time, so no two share a sequence."""

    chain_id: str
    pending: Transaction | None = None
    settled_height: int = 0
    gas_shortfalls: int = 0  # So many transactions in a row have run out of gas.
    # This is not stored: only the caller that has just settled the transaction sees it.
    last_error: str | None = Field(default=None, exclude=True)


class CloseRequest(Record, key=Key("close", ("account",), ("dseq",), is_transient=True)):
    """A claimed close that waits for the key. Whoever gets the key sends all that wait."""

    account: str
    dseq: str
    job: str | None
    asked_at: datetime


class Ledger(Record, key=Key("ledger", ("account",))):
    """An account's deposits. Each counts from when it is stored, unless it provably fails."""

    account: str
    day: date | None = None
    uact: int = 0  # This much was deposited on that UTC day.
    latest: tuple[Intent, ...] = ()  # These are that day's last few deposits that have landed.
    in_flight: bool = False
    settled_height: int = 0  # A read below this height may not show the last deposit.

    def uact_on(self, day: date) -> int:
        return self.uact if self.day == day else 0


class Grant(Value):
    expires_at: datetime | None = None
    left: int | None = None  # This is in micro-units, and None means no limit.


class Grants(Value):
    """What the owner has granted to the stack's key, and the key's own gas money."""

    address: str
    close: Grant | None
    deposit: Grant | None
    fees: Grant | None
    gas_uakt: int
