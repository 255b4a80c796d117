"""What a provider does. Every one reads, and has any other capability by inheriting it.

A method raises RemoteError when it cannot tell. No answer to a write proves anything: a later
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
from leaseguard.model.charge import PodBills
from leaseguard.model.config import Config
from leaseguard.model.errors import GuardError
from leaseguard.model.event import Record
from leaseguard.model.finding import Finding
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
    def look(self) -> View:
        """Every open rental, or an error: never a part of them."""

    @abstractmethod
    def find(self, records: Collection[RentalRecord]) -> View:
        """Direct reads, which alone prove absence. An id that got no answer is left out."""

    @abstractmethod
    def funds(self) -> Funds: ...

    @abstractmethod
    def checks(self) -> Iterable[Verdict]:
        """For `leaseguard doctor`."""

    @property
    def spare_calls(self) -> int | None:
        """How many more leave enough of its quota to the owner. None if it has shown none."""
        return None

    def glance(self, records: Collection[RentalRecord]) -> View:
        """A look in fewer calls. What cannot run, such as a volume, may be taken as recorded."""
        return self.look()

    def deletions(self, since: datetime) -> dict[str, Decimal]:
        """The tick at which each rental was deleted, where a direct read does not tell."""
        return {}


@dataclass(frozen=True)
class CloseBatch:
    records: Sequence[RentalRecord]
    discard: bool  # Disks that could be kept go too.
    together_with: Collection[str]  # These are all the ids that may end.
    still_wanted: Callable[[], object]  # Ask last, where a rental may have been started again.


class Closes(ABC):
    @abstractmethod
    def close(self, batch: CloseBatch, accepted: dict[str, Decimal]) -> None:
        """Tries each, and raises the first failure. It is safe to repeat.

        Where no read will date an end, `accepted` gets the tick at which each close was taken.
        """

    @abstractmethod
    def try_key(self, last: Reading) -> Reading:
        """Tries the key that closes, with no effect. What it learns is kept in the reading."""

    def after_close(self) -> None:  # noqa: B027
        """It is called once a read shows them closed."""


class LaunchFailed(GuardError):
    """The launch has failed for certain. After any other failure it may have happened."""


class Launches(ABC):
    @abstractmethod
    def get_ready(self) -> None:
        """Does all that can be tried again, such as reading a key."""

    @abstractmethod
    def launch(self, spec: JsonValue, job_id: str, env: Mapping[str, str]) -> str:
        """The new rental's id. It is called once, and must mark the rental with the job's id."""

    def complete(self, spec: JsonValue, rental_id: str, clock: Clock) -> None:  # noqa: B027
        """The second step, where there are two. It is repeated until it returns or fails."""


class Restarts(Launches):
    @abstractmethod
    def start(self, rental_id: str) -> None: ...


class Bills(ABC):
    @abstractmethod
    def bill(self, start: datetime, end: datetime) -> Bill:
        """Its own history of charges, within one UTC day."""

    @abstractmethod
    def rental_bills(self, start: datetime, end: datetime) -> tuple[PodBills, str]:
        """What each rental cost in each hour, and the identity that was told so."""

    @abstractmethod
    def remembers(self, rental_id: str) -> bool:
        """Whether this account was ever billed for a rental that it no longer shows."""


class Prices(ABC):
    @abstractmethod
    def prices(self, tier: str) -> dict[str, Decimal]:
        """For one GPU and one hour, by the GPU's id."""


class Ceilings(Protocol):
    """Which escrows may be funded, and how far."""

    def escrows(self, view: View) -> list[Escrow]:
        """Those that are claimed and billing."""

    def most_for(self, escrow: Escrow, view: View) -> int | None:
        """In the escrow's own unit. None if no limit bounds it."""

    def ends_soon(self, escrow: Escrow, clock: Clock) -> bool:
        """Whether a hard limit ends it within what it holds."""

    def refresh(self, rental_ids: Collection[str]) -> None:
        """Reads these again, and their jobs, since an index may lag."""


@dataclass(frozen=True)
class Upkeep:
    view: View  # It shows any deposits that were made.
    findings: list[Finding]
    complete: bool = True  # If not, it could not judge all of its findings.


class FundsEscrows(ABC):
    @abstractmethod
    def keep_funded(self, view: View, ceilings: Ceilings) -> Upkeep: ...

    @abstractmethod
    def stand_by(self, outlook: Outlook, rentals: int) -> list[Finding] | None:
        """The findings of a minute in which no escrow is low. None if only a list can tell them."""


class Ending(NamedTuple):
    at: datetime | None  # Its job's hard limit ends it then.
    is_over: bool = False


Endings = Callable[[Collection[str]], Mapping[str, Ending]]  # One that is unknown is left out.


class KeepsDeadlines(ABC):
    """It can have the provider itself end a rental, in case the guard is down."""

    @abstractmethod
    def keep_deadlines(self, endings: Endings) -> list[Finding]:
        """The findings are for those that come too early, and cannot be moved."""
