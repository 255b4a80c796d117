"""The contents of leaseguard.toml."""

import json
from collections import Counter
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from leaseguard.model.chat import TITLES, Chat
from leaseguard.model.errors import BadInput
from leaseguard.model.money import UsdLimit
from leaseguard.model.policy import MOST_POLICIES, Policy
from leaseguard.model.provider import ACCOUNTS, Account
from leaseguard.model.urls import check_url
from leaseguard.model.values import AccountName, Value, shaped
from leaseguard.model.words import STACK

MOST_ACCOUNTS = 20
MOST_CONFIG_BYTES = 256 * 1024


Url = Annotated[str, AfterValidator(check_url)]
Endpoint = Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))]
SecretRef = Annotated[
    str,
    shaped(
        r"env:[A-Za-z_][A-Za-z0-9_]*|ssm:(/[A-Za-z0-9_.-]+)+",
        'give a reference, "env:NAME" or "ssm:/path", never the secret itself',
    ),
]


class SignedEndpoint(Value):
    url: Url
    secret: SecretRef


class Telegram(Value):
    token: SecretRef
    chat: Annotated[
        str,
        Field(coerce_numbers_to_str=True),
        shaped(r"-?[0-9]{1,20}|@\w{4,32}", "give the chat's number, or a public channel's @name"),
    ]
    endpoint: Endpoint = "https://api.telegram.org"


class Alerts(Value):
    slack: SecretRef | None = None
    ntfy: SecretRef | None = None
    discord: SecretRef | None = None
    telegram: Telegram | None = None
    webhook: SignedEndpoint | None = None
    heartbeat: SecretRef | None = None
    summary: Literal["weekly", "monthly", "off"] = "weekly"

    @property
    def chats(self) -> list[Chat]:
        return [chat for chat in TITLES if getattr(self, chat)]


class Spend(Value):
    email_usd: UsdLimit = Decimal(50)
    slack_usd: UsdLimit = Decimal(200)


def _as_account(table: Any) -> Account:
    if isinstance(table, Account):
        return table
    name = table.get("provider") if isinstance(table, dict) else None
    if not isinstance(name, str) or name not in ACCOUNTS:
        raise ValueError(f"provider: give {' or '.join(map(json.dumps, sorted(ACCOUNTS)))}")
    return ACCOUNTS[name].model_validate(table)


class Config(Value):
    format: Literal[1, 2] = 2  # Format 2 only adds keys.
    accounts: dict[
        AccountName, Annotated[SerializeAsAny[Account], BeforeValidator(_as_account)]
    ] = Field(default_factory=dict, max_length=MOST_ACCOUNTS)
    spend: Spend = Spend()
    alerts: Alerts = Alerts()
    hooks: dict[AccountName, SignedEndpoint] = Field(default_factory=dict, max_length=20)
    policies: tuple[Policy, ...] = Field(default=(), max_length=MOST_POLICIES)

    @field_validator("policies", mode="before")
    @classmethod
    def _as_a_list(cls, given: Any) -> Any:
        if isinstance(given, dict):
            raise ValueError("begin each policy with [[policies]], in double brackets")
        return given

    @model_validator(mode="after")
    def _policies_can_work(self) -> Self:
        names = Counter(policy.name for policy in self.policies)
        for policy in self.policies:
            place, account = f"policies.{policy.name}", self.accounts.get(policy.account)
            if names[policy.name] > 1:
                raise ValueError(f"{place}: two policies have this name; rename one")
            if account is None:
                known = ", ".join(self.accounts) or "none yet"
                raise ValueError(f"{place}.account: give one of the config's accounts: {known}")
            if policy.act != "tell" and (means := account.lacks("close")):
                raise ValueError(
                    f'{place}.act: "{policy.act}" needs a way to close; give account '
                    f"{policy.account} a {means}"
                )
            if policy.act == "stop" and not account.traits.can_stop:
                raise ValueError(
                    f"{place}.act: nothing on {account.traits.title} can be stopped with its "
                    'files kept; use "tell", or "close", which erases them'
                )
        return self

    @field_validator("accounts")
    @classmethod
    def _each_once(cls, accounts: dict[str, Account]) -> dict[str, Account]:
        if STACK in accounts:
            raise ValueError(f"the name {STACK} stands for the stack itself; choose another")
        # Two entries for one account would each take the other's rentals for orphans.
        names: dict[object, str] = {}
        for name, each in accounts.items():
            if (first := names.setdefault((each.provider, each.same_as()), name)) != name:
                raise ValueError(f"{first} and {name} are the same account; keep one of them")
        return accounts

    def policies_of(self, account: str) -> tuple[Policy, ...]:
        return tuple(policy for policy in self.policies if policy.account == account)

    def spend_of(self, account: str) -> Spend:
        """Returns the account's thresholds. Raising only the first raises the second above it."""
        own = self.account(account).spend
        slack_usd = own.slack_usd or max(self.spend.slack_usd, 2 * (own.email_usd or Decimal(0)))
        return Spend(email_usd=own.email_usd or self.spend.email_usd, slack_usd=slack_usd)

    def account(self, name: str) -> Account:
        if name not in self.accounts:
            known = ", ".join(self.accounts) or "none yet"
            raise BadInput(
                f"account: {name} is not in the config; use one of its accounts: {known}"
            )
        return self.accounts[name]
