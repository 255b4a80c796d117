"""What the guard knows of a provider without calling it.

Other code goes by these facts, and never asks which provider it has.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, JsonValue, field_validator

from leaseguard.model.money import UsdLimit
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import Rental
from leaseguard.model.times import HOUR, MINUTE, SECOND, Duration
from leaseguard.model.values import Value

FASTEST_LOOK = 10 * SECOND

Power = Literal["close", "launch"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The facts of one provider. No field has a default, so a new provider must answer each."""

    name: str  # The config and the provider's folder use this name.
    title: str  # Messages use this title and the three nouns below.
    rental_noun: str
    id_noun: str
    funds_noun: str
    has_numeric_ids: bool

    close_lead: timedelta  # Closing starts this long before a limit.
    close_takes: timedelta  # No read can confirm a close any sooner.
    close_gap: timedelta  # Two closes in one account are this far apart.
    shows_after: timedelta  # A read may show a rental as it was this long ago.
    rentals_a_fast_look: int  # An account with more rentals than this gets fewer looks.
    has_services: bool  # One rental can run several containers.
    can_stop: bool  # Some rentals can end their compute and keep their disk.
    stop_keeps_all: bool  # Every rental can stop, and that keeps all its files.
    bills_traffic: bool
    starts_by_itself: bool  # A stopped rental may start with no call, and a refused start later.
    deadline_by: Literal["agent", "escrow"] | None  # This ends a rental while the guard is down.

    can_halt: bool  # The provider's clock can stop, and then it takes no rent.
    dates_starts: bool  # A read says when a rental's present run began.
    dates_ends: bool  # A read says when a rental ended.
    tells_who_ended: bool
    restarts_under_same_id: bool
    # The provider says what each rental cost: late and for each hour, or soon and in all.
    bill: Literal["hourly", "running"] | None
    has_telemetry: bool  # A direct read gives a sample of the rental's container.
    ends_all_at_zero: bool  # The provider ends every rental once the account's funds are spent.

    finds_by_manifest: bool  # A launch can be recognised by the hash of its manifest.
    launches_in_two_steps: bool


class Refills(NamedTuple):
    """When and how far the guard tops up an escrow: from under `below` of runway, up to `to`."""

    below: timedelta
    to: timedelta


class OwnThresholds(Value):
    """One account's thresholds for a day's spend, where they differ from the stack's."""

    email_usd: UsdLimit | None = None
    slack_usd: UsdLimit | None = None


class Account(Value):
    """An account's table in the config. Each provider's subclass adds its own keys."""

    traits: ClassVar[Traits]
    # These config keys refer to secrets. Only roles that write can read the "write" secrets.
    secrets: ClassVar[dict[str, Literal["read", "write"]]]

    provider: str
    low_runway: Duration = 12 * HOUR
    protect: tuple[Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)], ...] = ()
    orphan_after: Duration = 30 * MINUTE
    inventory_stale_after: Duration = HOUR
    orphans: Literal["off", "report", "close"] = "report"
    never_started_after: Duration = 15 * MINUTE
    long_running_usd: UsdLimit = Decimal(25)
    spend: OwnThresholds = OwnThresholds()
    look_every: Duration = MINUTE

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "traits" in vars(cls):  # A base that several providers share has none.
            ACCOUNTS[cls.traits.name] = cls

    # Every provider must implement the methods that follow.

    def same_as(self) -> Hashable:
        """Returns a value that is equal for two entries of the same account."""
        raise NotImplementedError

    def lacks(self, power: Power) -> str | None:
        """Returns the config key that would give the guard this power, or None if it has it."""
        raise NotImplementedError

    @property
    def write_endpoints(self) -> tuple[str, ...]:
        raise NotImplementedError

    def only_watched(self) -> Self:
        raise NotImplementedError

    def close_command(self, rental: Rental, keep_disk: bool) -> str:
        """Returns the command for the provider's own tool that does what the guard would do."""
        raise NotImplementedError

    def renew_key(self) -> Remedy:
        """Returns the remedy that renews the key that closes."""
        raise NotImplementedError

    # The remaining methods have defaults.

    @property
    def can_write(self) -> bool:
        return self.lacks("close") is None

    @property
    def identity(self) -> str | None:
        """Returns the owner, where a rental's id means something only under its owner."""
        return None

    @property
    def signs_with(self) -> str | None:
        """Returns the config key by which the account asks for the stack's signing key."""
        return None

    @property
    def closes_locked_deposits(self) -> bool:
        return False

    @property
    def expected_other_usd_per_hour(self) -> Decimal | None:
        """Returns None where the provider has no rate of its own to compare with the rentals'."""
        return None

    def reading_with_write_key(self) -> Self | None:
        """Returns the account set to read with its write key, or None if that cannot read.

        The guard uses this while the read key is refused.
        """
        return None

    def check_launch(self, spec: JsonValue, job_id: str) -> None:
        """Raises BadInput, so that a wrong launch fails now and not at the resume."""

    def launch_warnings(self, spec: JsonValue) -> list[str]:
        """Returns a warning for each part of a launch that would keep its job from being saved."""
        return []

    def traffic_price(self, spec: JsonValue) -> Decimal:
        """Returns the most dollars that a rental of this launch would pay for a GB of traffic."""
        return Decimal(0)

    def agent_env(self) -> dict[str, str]:
        return {}

    def pays_for(self, rental: Rental) -> bool:
        return True

    def low_funds(self, name: str, needed: str, is_spent: bool) -> tuple[str, tuple[Remedy, ...]]:
        """Returns the summary and the remedies of the finding that the account's funds are low."""
        summary = (
            f"The {self.traits.funds_noun} of {name} {'has run' if is_spent else 'is running'} out."
        )
        return summary, (Remedy(purpose=f"Add {needed} or more at {self.traits.title}."),)

    def find_other_spend(self) -> Remedy:
        return Remedy(purpose=f"Look at your bill at {self.traits.title}.")

    def refill_by_hand(self, rental: Rental, amount: Decimal) -> tuple[Remedy, ...]:
        """Returns the remedies for a low escrow. `amount` is in the escrow's own unit."""
        return ()

    def refills(self, name: str, rental: Rental) -> Refills | str:
        """Returns how the guard refills this escrow once it is claimed, or why it does not."""
        return f"the guard cannot deposit at {self.traits.title}"

    @field_validator("look_every")
    @classmethod
    def _within_a_pass(cls, every: timedelta) -> timedelta:
        if not FASTEST_LOOK <= every <= MINUTE:
            raise ValueError('give a time from "10s" to "60s"')
        return every


# Each provider's account class adds itself here when the registry loads its folder.
ACCOUNTS: dict[str, type[Account]] = {}


def traits_of(provider: str) -> Traits:
    return ACCOUNTS[provider].traits
