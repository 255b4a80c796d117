"""leaseguard.toml."""

import ipaddress
import tomllib
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import bech32
from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from leaseguard.model.errors import BadInput, describe
from leaseguard.model.money import UsdLimit, UsdOrZero
from leaseguard.model.times import HOUR, MINUTE, SECOND, Duration
from leaseguard.model.values import AccountName, Name, Value, shaped

STACK = "guard"  # stands for the account in what concerns the whole stack
MOST_ACCOUNTS = 20
FASTEST_LOOK = 10 * SECOND
MOST_CONFIG_BYTES = 256 * 1024
AKASH_MAINNET = (
    "https://api.akashnet.net",
    "https://rpc.akt.dev/rest",
    "https://akash-api.polkachu.com",
    "https://akash-rest.publicnode.com",
)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_url(url: str) -> str:
    cure = "give a URL that starts with https:// (http:// is for loopback addresses only)"
    try:
        parts = urlsplit(url)
        whole = parts.hostname and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        raise ValueError(cure) from None
    if not whole or not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url))):
        raise ValueError(cure)
    if parts.username or parts.password:
        raise ValueError("take the user name and password out of the URL: the config is no secret")
    return url


def check_address(address: str) -> str:
    prefix, words = bech32.bech32_decode(address.strip())
    if prefix != "akash" or words is None or len(words) not in (32, 52):
        raise ValueError(
            "is not an Akash address, or has a typing error; "
            'copy the whole address, which starts with "akash1"'
        )
    return address.strip().lower()


Url = Annotated[str, AfterValidator(check_url)]
Endpoint = Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))]
Address = Annotated[str, AfterValidator(check_address)]
SecretRef = Annotated[
    str,
    shaped(
        r"env:[A-Za-z_][A-Za-z0-9_]*|ssm:(/[A-Za-z0-9_.-]+)+",
        'give a reference, "env:NAME" or "ssm:/path", never the secret itself',
    ),
]


class _Account(Value):
    low_runway: Duration = 12 * HOUR
    protect: tuple[Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)], ...] = ()
    orphan_after: Duration = 30 * MINUTE
    inventory_stale_after: Duration = HOUR
    orphans: Literal["report", "close"] = "report"
    look_every: Duration = MINUTE

    @field_validator("look_every")
    @classmethod
    def _within_a_pass(cls, every: timedelta) -> timedelta:
        if not FASTEST_LOOK <= every <= MINUTE:
            raise ValueError('give a time from "10s" to "60s"')
        return every


class TopUp(Value):
    below: Duration = 24 * HOUR
    to: Duration = 48 * HOUR
    reserve_usd: UsdOrZero = Decimal(5)
    daily_limit_usd: UsdLimit | None = None  # None: it follows the rent of what is funded.

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.to <= self.below:
            raise ValueError("`to` must be longer than `below`")
        return self


class AkashAccount(_Account):
    provider: Literal["akash"]
    owner: Address
    endpoints: tuple[Endpoint, ...] = Field(default=AKASH_MAINNET, min_length=1)
    chain_id: Name = "akashnet-2"
    locked_deposits: Literal["report", "close"] = "report"
    signer: Literal["kms"] | None = None
    console_key: SecretRef | None = None
    console_endpoint: Endpoint = "https://console-api.akash.network"
    top_up: TopUp | None = None

    @property
    def identity(self) -> str:
        """A dseq means something only under its owner, and the config may come to name another."""
        return f"{self.chain_id}/{self.owner[-12:]}"

    @property
    def can_write(self) -> bool:
        return bool(self.signer or self.console_key)

    @property
    def write_endpoints(self) -> tuple[str, ...]:
        return self.endpoints if self.signer else (self.console_endpoint,)

    def only_watched(self) -> Self:
        rules = {"orphans": "report", "locked_deposits": "report", "top_up": None}
        return self.but(signer=None, console_key=None, **rules)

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


class RunPodAccount(_Account):
    provider: Literal["runpod"]
    endpoint: Endpoint = "https://api.runpod.io/v2"
    key: SecretRef
    write_key: SecretRef | None = None
    other_usd_per_hour: UsdOrZero = Decimal(0)  # expected spend that is no rental: serverless

    @property
    def can_write(self) -> bool:
        return self.write_key is not None

    @property
    def write_endpoints(self) -> tuple[str, ...]:
        return (self.endpoint,)

    def only_watched(self) -> Self:
        return self.but(write_key=None, orphans="report")

    @model_validator(mode="after")
    def _can_do_what_it_asks(self) -> Self:
        if self.orphans == "close" and not self.can_write:
            raise ValueError('orphans: "close" needs a way to close; add write_key')
        return self


Account = AkashAccount | RunPodAccount


class SignedEndpoint(Value):
    url: Url
    secret: SecretRef


class Alerts(Value):
    slack: SecretRef | None = None
    webhook: SignedEndpoint | None = None
    heartbeat: SecretRef | None = None


class Spend(Value):
    email_usd: UsdLimit = Decimal(50)
    slack_usd: UsdLimit = Decimal(200)


class Config(Value):
    format: Literal[1] = 1
    accounts: dict[AccountName, Annotated[Account, Field(discriminator="provider")]] = Field(
        default_factory=dict, max_length=MOST_ACCOUNTS
    )
    spend: Spend = Spend()
    alerts: Alerts = Alerts()
    hooks: dict[AccountName, SignedEndpoint] = Field(default_factory=dict, max_length=20)

    @field_validator("accounts")
    @classmethod
    def _each_once(cls, accounts: dict[str, Account]) -> dict[str, Account]:
        if STACK in accounts:
            raise ValueError(f"the name {STACK} stands for the stack itself; choose another")
        # Each would take the other's rentals for orphans.
        names: dict[object, str] = {}
        for name, each in accounts.items():
            same = (
                (each.chain_id, each.owner)
                if each.provider == "akash"
                else (each.endpoint, each.key)
            )
            if (first := names.setdefault(same, name)) != name:
                raise ValueError(f"{first} and {name} are the same account; keep one of them")
        return accounts

    def account(self, name: str) -> Account:
        if name not in self.accounts:
            known = ", ".join(self.accounts) or "none yet"
            raise BadInput(
                f"account: {name} is not in the config; use one of its accounts: {known}"
            )
        return self.accounts[name]


def parse_config(text: str) -> Config:
    try:
        return build_config(_in_lower_case(tomllib.loads(text, parse_float=Decimal)))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"not valid TOML: {error}; text values need straight quotes") from None
    except RecursionError:
        raise BadInput("nested too deeply; a config has three levels at most") from None


_KEYWORDS = ("provider", "orphans", "locked_deposits", "signer")


def _in_lower_case(table: dict[str, Any], holds_names: bool = False) -> dict[str, Any]:
    """Our own words may be typed in any case. The names of accounts and hooks stay as they are."""
    lowered: dict[str, Any] = {}
    for typed, value in table.items():
        key = typed if holds_names else typed.lower()
        if key in lowered:
            raise BadInput(f"{key}: is given twice; remove one")
        if isinstance(value, dict):
            value = _in_lower_case(
                value, holds_names=key in ("accounts", "hooks") and not holds_names
            )
        elif key in _KEYWORDS and isinstance(value, str):
            value = value.strip().lower()
        lowered[key] = value
    return lowered


def build_config(settings: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problems = error.errors()
    for problem in problems:
        # Name the field as the file does, without the branch of the union.
        place = problem["loc"]
        if problem["type"].startswith("union_tag"):
            problem["loc"], problem["msg"] = (*place, "provider"), 'give "akash" or "runpod"'
        elif place[:1] == ("accounts",):
            problem["loc"] = place[:2] + place[3:]
    raise BadInput("; ".join(describe(problem) for problem in problems[:5]))
