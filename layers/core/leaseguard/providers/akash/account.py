"""An Akash account in the config, and what the guard tells its owner to do."""

import shlex
from collections.abc import Hashable
from decimal import Decimal
from typing import Annotated, ClassVar, Literal, Self

import bech32
from pydantic import AfterValidator, Field, JsonValue, model_validator

from leaseguard.model import advice
from leaseguard.model.config import Endpoint, SecretRef
from leaseguard.model.job import MARKER
from leaseguard.model.launch import AkashLaunch
from leaseguard.model.money import UACT, UAKT, UsdLimit, UsdOrZero, round_up, say_rounded_up
from leaseguard.model.provider import Account, Power, Refills, Traits
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import Rental
from leaseguard.model.times import HOUR, SECOND, Duration
from leaseguard.model.values import Name, Value

AKASH_MAINNET = (
    "https://api.akashnet.net",
    "https://rpc.akt.dev/rest",
    "https://akash-api.polkachu.com",
    "https://akash-rest.publicnode.com",
)
GROUP_PREFIX = "leaseguard-"  # With a job's id, this names the placement that marks its launch.
# The guard sets the price itself, since a node could name any price.
GAS_PRICE_UAKT = Decimal("0.025")
GAS_MARGIN = 2  # Closes on mainnet have run out at 1.4 times their simulation.
_CONSOLE = "https://console.akash.network"


def check_address(address: str) -> str:
    prefix, words = bech32.bech32_decode(address.strip())
    if prefix != "akash" or words is None or len(words) not in (32, 52):
        raise ValueError(
            "is not an Akash address, or has a typing error; "
            'copy the whole address, which starts with "akash1"'
        )
    return address.strip().lower()


Address = Annotated[str, AfterValidator(check_address)]


class TopUp(Value):
    below: Duration = 24 * HOUR
    to: Duration = 48 * HOUR
    reserve_usd: UsdOrZero = Decimal(5)
    # With None, the limit follows the rent of the funded escrows.
    daily_limit_usd: UsdLimit | None = None

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.to <= self.below:
            raise ValueError("`to` must be longer than `below`")
        return self


class AkashAccount(Account):
    traits: ClassVar[Traits] = Traits(
        name="akash",
        title="Akash",
        rental_noun="deployment",
        id_noun="dseq",
        funds_noun="wallet",
        has_numeric_ids=True,
        close_lead=40 * SECOND,  # This is time for a cold start, and for a transaction to land.
        close_takes=7 * SECOND,
        close_gap=0.5 * SECOND,  # A transaction carries 50 closes, and lands in a few blocks.
        shows_after=0 * SECOND,
        rentals_a_fast_look=2000,
        has_services=True,
        can_stop=False,
        stop_keeps_all=False,
        bills_traffic=False,
        starts_by_itself=False,
        deadline_by="escrow",
        can_halt=True,
        dates_starts=True,
        dates_ends=True,
        tells_who_ended=True,
        restarts_under_same_id=False,
        bill=None,  # The escrows are the bill.
        has_telemetry=False,
        ends_all_at_zero=False,
        finds_by_manifest=True,
        launches_in_two_steps=True,
    )
    secrets: ClassVar[dict[str, Literal["read", "write"]]] = {"console_key": "write"}

    owner: Address
    endpoints: tuple[Endpoint, ...] = Field(default=AKASH_MAINNET, min_length=1)
    chain_id: Name = "akashnet-2"
    locked_deposits: Literal["report", "close"] = "report"
    signer: Literal["kms"] | None = None
    console_key: SecretRef | None = None
    console_endpoint: Endpoint = "https://console-api.akash.network"
    top_up: TopUp | None = None

    def same_as(self) -> Hashable:
        return self.chain_id, self.owner

    def lacks(self, power: Power) -> str | None:
        if self.console_key or (self.signer and power == "close"):
            return None
        return "signer or console_key" if power == "close" else "console_key"

    @property
    def identity(self) -> str:
        return f"{self.chain_id}/{self.owner[-12:]}"

    @property
    def signs_with(self) -> str | None:
        return "signer" if self.signer else None

    @property
    def closes_locked_deposits(self) -> bool:
        return self.locked_deposits == "close"

    @property
    def write_endpoints(self) -> tuple[str, ...]:
        return self.endpoints if self.signer else (self.console_endpoint,)

    def only_watched(self) -> Self:
        rules = {"orphans": "report", "locked_deposits": "report", "top_up": None}
        return self.replace(signer=None, console_key=None, **rules)

    def check_launch(self, spec: JsonValue, job_id: str) -> None:
        from leaseguard.providers.akash import sdl  # Few calls need YAML, which is slow to import.

        sdl.prepare(AkashLaunch.model_validate(spec).sdl, job_id, {MARKER: job_id})

    def launch_warnings(self, spec: JsonValue) -> list[str]:
        from leaseguard.providers.akash import sdl

        return [
            f"The `command` of service {name} takes the place of its image's entrypoint, so the "
            "agent will not run, and nothing there is saved or restored. Begin it with: "
            "leaseguard-pod --"
            for name in sdl.bypassing(AkashLaunch.model_validate(spec).sdl)[:20]
        ]

    def pays_for(self, rental: Rental) -> bool:
        """Another wallet fills a sponsored escrow. At Console, that money is the owner's credit."""
        return bool(self.console_key) or not rental.sponsored

    def refills(self, name: str, rental: Rental) -> Refills | str:
        if self.console_key:
            return "Console funds its own deployments"
        if self.top_up is None:
            return f"top_up is off for {name}"
        if rental.meter.denom != UACT:
            return "its escrow is not in ACT"
        return Refills(self.top_up.below, self.top_up.to)

    def close_command(self, rental: Rental, keep_disk: bool) -> str:
        if self._is_with_console(rental):
            url = shlex.quote(f"{self.console_endpoint}/v1/deployments/{rental.id}")
            return f'curl -X DELETE -H "x-api-key: $AKASH_CONSOLE_KEY" {url}'
        return self.tx_command(f"deployment close --dseq {rental.id}")

    def tx_command(self, words: str) -> str:
        # Despite its help text, the akash command has a gas limit of 0 unless one is given.
        gas = f"--gas auto --gas-adjustment {GAS_MARGIN} --gas-prices {GAS_PRICE_UAKT}{UAKT}"
        return f"akash tx {words} --from {self.owner} --chain-id {self.chain_id} {gas}"

    def renew_key(self) -> Remedy:
        if self.signer:
            return advice.offer("Enable the stack's signing key in KMS, and fix its policy.")
        return advice.offer("Make a new console_key, and run `leaseguard config push`.")

    def refill_by_hand(self, rental: Rental, amount: Decimal) -> tuple[Remedy, ...]:
        said = say_rounded_up(amount, rental.meter.denom)
        if self._is_with_console(rental):
            credit = f"Console funds it from your credit there: have {said} or more at {_CONSOLE}."
            return advice.offer(credit), advice.watch()
        coins = shlex.quote(f"{round_up(amount):.0f}{rental.meter.denom}")
        command = self.tx_command(f"escrow deposit deployment {coins} --dseq {rental.id}")
        step = advice.elsewhere(command).replace(rental=rental.id)
        late = "Do that only while it is open. Once it has closed, a deposit only pays its arrears."
        return (advice.offer(f"To deposit {said} into {rental.id}", step, note=late),)

    def low_funds(self, name: str, needed: str, is_spent: bool) -> tuple[str, tuple[Remedy, ...]]:
        if not self.console_key:
            summary = f"The wallet of {name} has little ACT left to refill its escrows."
            return summary, (self.mint(needed),)
        summary = f"The Console credit of {name}, which refills its escrows, is running out."
        return summary, (advice.offer(f"Add {needed} or more at {_CONSOLE}."), advice.watch())

    def mint(self, amount: str) -> Remedy:
        """Gives no full command, since the AKT to burn depends on the price of the moment."""
        return advice.offer(
            f"Mint {amount} or more of ACT in {self.owner}, from AKT of that worth: "
            "see `akash tx bme mint-act --help`."
        )

    def _is_with_console(self, rental: Rental) -> bool:
        """The owner of a deployment at Console has no key to sign with."""
        return bool(self.console_key) or (rental.sponsored and not self.signer)

    @model_validator(mode="after")
    def _can_do_what_it_asks(self) -> Self:
        if self.signer and self.console_key:
            raise ValueError(
                "give signer for your own wallet or console_key for Console's, not both"
            )
        if self.top_up and self.console_key:
            raise ValueError("top_up: Console funds its own deployments; remove top_up")
        if self.top_up and not self.signer:
            raise ValueError('top_up: needs a key to sign with; add signer = "kms"')
        for rule in ("orphans", "locked_deposits"):
            if getattr(self, rule) == "close" and not self.can_write:
                raise ValueError(f'{rule}: "close" needs a way to close; add signer or console_key')
        return self
