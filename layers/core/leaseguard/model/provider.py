"""What the guard knows of a provider without calling it. No other code asks which one it has."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, JsonValue, field_validator

from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import Rental
from leaseguard.model.times import HOUR, MINUTE, SECOND, Duration
from leaseguard.model.values import Value

FASTEST_LOOK = 10 * SECOND

Power = Literal["close", "launch"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """None has a default, so that a new provider must answer each."""

    name: str  # The config and its folder have this name.
    title: str  # Messages use the next four.
    rental_noun: str
    id_noun: str
    funds_noun: str
    has_numeric_ids: bool

    close_lead: timedelta  # Closing starts this long before a limit.
    close_takes: timedelta  # No read can confirm a close any sooner.
    close_gap: timedelta  # Two closes in one account are this far apart.
    can_stop: bool  # Some rentals can end their compute and keep their disk.
    deadline_by: Literal["agent", "escrow"] | None  # This ends a rental while the guard is down.

    can_halt: bool  # Its clock can stop, and then it takes no rent.
    dates_ends: bool  # A read says when a rental ended.
    tells_who_ended: bool
    restarts_under_same_id: bool
    has_bill: bool  # It says later what each rental cost in each hour.
    ends_all_at_zero: bool  # It ends every rental once the account's funds are spent.

    finds_by_manifest: bool  # A launch can be known by the hash of its manifest.
    launches_in_two_steps: bool


class Refills(NamedTuple):
    """The guard fills an escrow that has less than `below` left, up to `to`."""

    below: timedelta
    to: timedelta


class Account(Value):
    """An account's table in the config. Each provider's subclass adds its own keys."""

    traits: ClassVar[Traits]
    # These keys refer to secrets, and only roles that write can read those for writing.
    secrets: ClassVar[dict[str, Literal["read", "write"]]]

    provider: str
    low_runway: Duration = 12 * HOUR
    protect: tuple[Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)], ...] = ()
    orphan_after: Duration = 30 * MINUTE
    inventory_stale_after: Duration = HOUR
    orphans: Literal["report", "close"] = "report"
    look_every: Duration = MINUTE

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        ACCOUNTS[cls.traits.name] = cls

    # Every provider answers these.

    def same_as(self) -> Hashable:
        """Two accounts with equal answers are one."""
        raise NotImplementedError

    def lacks(self, power: Power) -> str | None:
        """The key of the config that would give the guard this power, if it does not have it."""
        raise NotImplementedError

    @property
    def write_endpoints(self) -> tuple[str, ...]:
        raise NotImplementedError

    def only_watched(self) -> Self:
        raise NotImplementedError

    def close_command(self, rental: Rental, keep_disk: bool) -> str:
        """For the provider's own tool. It does just what the guard would do."""
        raise NotImplementedError

    def renew_key(self) -> Remedy:
        """For the key that closes."""
        raise NotImplementedError

    # The rest have defaults.

    @property
    def can_write(self) -> bool:
        return self.lacks("close") is None

    @property
    def identity(self) -> str | None:
        """Where an id means something only under its owner, this names that owner."""
        return None

    @property
    def signs_with(self) -> str | None:
        """The key of the config by which it asks for the stack's signing key."""
        return None

    @property
    def closes_locked_deposits(self) -> bool:
        return False

    @property
    def expected_other_usd_per_hour(self) -> Decimal | None:
        """None where the provider gives no rate of its own to compare with the rentals'."""
        return None

    def reading_with_write_key(self) -> Self | None:
        """For when the read key is refused. None if no other key could read."""
        return None

    def check_launch(self, spec: JsonValue, job_id: str) -> None:
        """Raises BadInput, so that a wrong launch fails now and not at the resume."""

    def launch_warnings(self, spec: JsonValue) -> list[str]:
        """What in a launch would keep its job from being saved."""
        return []

    def agent_env(self) -> dict[str, str]:
        return {}

    def pays_for(self, rental: Rental) -> bool:
        return True

    def low_funds(self, name: str, needed: str, is_spent: bool) -> tuple[str, tuple[Remedy, ...]]:
        """The summary of that finding, and its remedies."""
        summary = (
            f"The {self.traits.funds_noun} of {name} {'has run' if is_spent else 'is running'} out."
        )
        return summary, (Remedy(purpose=f"Add {needed} or more at {self.traits.title}."),)

    def find_other_spend(self) -> Remedy:
        return Remedy(purpose=f"Look at your bill at {self.traits.title}.")

    def refill_by_hand(self, rental: Rental, amount: Decimal) -> tuple[Remedy, ...]:
        """For an escrow that is low. `amount` is in the escrow's own unit."""
        return ()

    def refills(self, name: str, rental: Rental) -> Refills | str:
        """How the guard refills this escrow once it is claimed, or why it does not."""
        return f"the guard cannot deposit at {self.traits.title}"

    @field_validator("look_every")
    @classmethod
    def _within_a_pass(cls, every: timedelta) -> timedelta:
        if not FASTEST_LOOK <= every <= MINUTE:
            raise ValueError('give a time from "10s" to "60s"')
        return every


# The registry loads each provider's folder, whose account class then enters itself here.
ACCOUNTS: dict[str, type[Account]] = {}


def traits_of(provider: str) -> Traits:
    return ACCOUNTS[provider].traits
