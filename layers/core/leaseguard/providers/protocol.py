"""What a provider can do. Every provider reads, and gains other capabilities by inheritance.

A method raises RemoteError when it cannot tell. The answer to a write proves nothing; only a later
read does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple, Protocol, TypeVar

from pydantic import JsonValue

from leaseguard.model.account import Outlook, Reading
from leaseguard.model.charge import Billed, PodBills
from leaseguard.model.config import Config
from leaseguard.model.errors import GuardError
from leaseguard.model.finding import Finding
from leaseguard.model.record import Record
from leaseguard.model.rental import Escrow, Funds, RentalRecord, View
from leaseguard.model.spend import Bill
from leaseguard.model.times import Clock
from leaseguard.model.verdict import Verdict

R = TypeVar("R", bound=Record)


class Records(Protocol):
    """The table, for a provider's own kinds of record."""

    def get(self, kind: type[R], *key: str) -> R | None: ...
    def under(self, kind: type[R], *prefix: str) -> Sequence[R]: ...
    def save(self, record: R) -> R: ...
    def commit(self, put: Sequence[Record] = (), *, delete: Sequence[Record] = ()) -> None: ...


class SigningKey(Protocol):
    @property
    def public_key(self) -> bytes: ...
    def sign(self, digest: bytes) -> tuple[int, int]: ...


class Access(Protocol):
    """All that a provider gets of the stack. Each part is reached only when it is used."""

    @property
    def config(self) -> Config: ...
    @property
    def table(self) -> Records: ...
    @property
    def signing_key(self) -> SigningKey: ...
    def secret(self, reference: str) -> str: ...
    def is_held(self) -> bool: ...


class Provider(ABC):
    @abstractmethod
    def look(self, only: frozenset[str] | None = None) -> View:
        """Returns every open rental or raises an error, but never returns only some of them.

        With `only`, it keeps just those ids, for an account whose list would not fit in memory.
        """

    @abstractmethod
    def find(self, records: Collection[RentalRecord]) -> View:
        """Reads each rental directly, which alone proves absence. Omits ids with no answer."""

    @abstractmethod
    def funds(self) -> Funds: ...

    @abstractmethod
    def checks(self) -> Iterable[Verdict]:
        """Returns the verdicts that `leaseguard doctor` shows."""

    @property
    def spare_calls(self) -> int | None:
        """Returns how many more calls leave the owner enough quota, or None if none was shown."""
        return None

    def glance(self, records: Collection[RentalRecord]) -> View:
        """Looks in fewer calls. What cannot run, such as a volume, may be taken from `records`."""
        return self.look()

    def deletions(self, since: datetime) -> dict[str, Decimal]:
        """Returns the tick of each rental's deletion, where a direct read does not tell it."""
        return {}

    def starters(self, since: datetime) -> dict[str, str]:
        """Returns the person who last started each rental, where the provider tells that."""
        return {}


@dataclass(frozen=True)
class CloseBatch:
    records: Sequence[RentalRecord]
    discard: bool  # With this, disks that could be kept are erased too.
    together_with: Collection[str]  # These are all the ids that may end.
    # Call this just before closing, if a rental may have been started again meanwhile.
    still_wanted: Callable[[], object]


class Closes(ABC):
    @abstractmethod
    def close(self, batch: CloseBatch, accepted: dict[str, Decimal]) -> None:
        """Tries to close each rental, and raises the first failure. A repeat is safe.

        Where no read will date an end, `accepted` gets the tick at which each close was accepted.
        """

    @abstractmethod
    def try_key(self, last: Reading) -> Reading:
        """Tries the key that closes, with no effect. Returns `last` with what was learned."""

    def after_close(self) -> None:  # noqa: B027
        """The guard calls this once a read shows that the rentals are closed."""


class LaunchFailed(GuardError):
    """The launch has failed for certain. After any other error, the launch may have happened."""


class Launches(ABC):
    @abstractmethod
    def get_ready(self) -> None:
        """Does the part of a launch that is safe to repeat, such as reading a key."""

    @abstractmethod
    def launch(self, spec: JsonValue, job_id: str, env: Mapping[str, str]) -> str:
        """Marks a new rental with the job's id, and returns its id. The guard calls this once."""

    def complete(self, spec: JsonValue, rental_id: str, clock: Clock) -> None:  # noqa: B027
        """Takes a launch's second step, if any. The guard repeats it until it returns or fails."""


class Restarts(Launches):
    @abstractmethod
    def start(self, rental_id: str) -> None: ...


class Bills(ABC):
    @abstractmethod
    def bill(self, start: datetime, end: datetime) -> Bill:
        """Returns the provider's own history of charges, within one UTC day."""

    @abstractmethod
    def rental_totals(self, since: datetime) -> dict[str, Decimal]:
        """Returns all that each rental has been billed from that time on."""

    @abstractmethod
    def remembers(self, rental_id: str) -> bool:
        """Returns whether this account's bills name a rental that it no longer shows."""


class HourlyBills(Bills):
    @abstractmethod
    def rental_bills(self, start: datetime, end: datetime) -> tuple[PodBills, str]:
        """Returns each rental's cost in each hour, and the identity of the key that asked."""


class RunningBills(Bills):
    @abstractmethod
    def running_totals(self, since: datetime) -> tuple[dict[str, Billed], str]:
        """Returns each rental's cost since that day, and the identity of the key that asked."""


class Prices(ABC):
    @abstractmethod
    def price(self, gpu: str, count: int, tier: str) -> Decimal:
        """Returns the dollars that such a rental costs an hour, or raises BadInput."""


class Ceilings(Protocol):
    """Which escrows may be funded, and how far."""

    def escrows(self, view: View) -> list[Escrow]:
        """Returns the escrows that are claimed and billing."""

    def most_for(self, escrow: Escrow, view: View) -> int | None:
        """Returns the most to deposit, in the escrow's own unit, or None if no limit applies."""

    def ends_soon(self, escrow: Escrow, clock: Clock) -> bool:
        """Returns whether a hard limit ends the rental before its escrow runs dry."""

    def refresh(self, rental_ids: Collection[str]) -> None:
        """Reads these rentals and their jobs again, since an index may lag."""


@dataclass(frozen=True)
class Upkeep:
    view: View  # The view shows any deposits that were made.
    findings: list[Finding]
    complete: bool = True  # False means that some findings could not be judged.


class FundsEscrows(ABC):
    @abstractmethod
    def keep_funded(self, view: View, ceilings: Ceilings) -> Upkeep: ...

    @abstractmethod
    def stand_by(self, outlook: Outlook) -> list[Finding] | None:
        """Returns the findings of a minute with no low escrow, or None if they need a list."""


class Ending(NamedTuple):
    at: datetime | None  # The job's hard limit ends the rental then.
    is_over: bool = False


# An unknown rental is left out of the result.
Endings = Callable[[Collection[str]], Mapping[str, Ending]]


class KeepsDeadlines(ABC):
    """A provider that can end a rental by itself, in case the guard is down."""

    @abstractmethod
    def keep_deadlines(self, endings: Endings) -> list[Finding]:
        """Returns a finding for each deadline that comes too early and cannot be moved."""
