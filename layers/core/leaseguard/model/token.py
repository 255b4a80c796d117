"""Bearer tokens. Only their hashes are stored."""

import hashlib
from datetime import datetime
from typing import Annotated, get_args

from pydantic import Field

from leaseguard.model.record import Key, Record
from leaseguard.model.times import DAY, Duration
from leaseguard.model.values import Note, Value, shaped
from leaseguard.model.words import Scope

POD_PREFIX = "lgp_"
TokenId = Annotated[
    str,
    shaped("[0-9a-f]{12}", "give the 12 characters of its id from the list, never the secret"),
    Field(json_schema_extra={"pattern": "^[0-9a-f]{12}$"}),
]


def includes(scope: Scope, needed: Scope) -> bool:
    return get_args(Scope).index(scope) >= get_args(Scope).index(needed)


def token_hash(secret: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


class TokenRequest(Value):
    """The body of `POST /v1/tokens`."""

    name: Note
    scope: Scope


class SignInRequest(Value):
    """The body of `POST /v1/sign-ins`."""

    name: Note = Field("a device", description="The list of tokens shows it.")
    scope: Scope | None = Field(None, description="Default: that of the caller's token.")
    lasts: Duration = Field(30 * DAY, description="The device's token expires after this long.")


class Redemption(Value):
    """The body of `POST /v1/sign-ins/redeem`."""

    code: Annotated[str, Field(max_length=200, repr=False)]


class SignIn(Record, key=Key("sign-in", sort=("hash",), is_transient=True)):
    """A code that one device can trade for a token of its own, once."""

    hash: str
    name: str
    scope: Scope
    lasts: Duration
    expires_at: datetime
    parent: str | None


class Token(Record, key=Key("token", sort=("hash",))):
    hash: str
    name: str
    scope: Scope
    created_at: datetime
    expires_at: datetime | None = None  # Only a device's token expires.
    parent: str | None = None  # Revoking the token with this id revokes this one too.

    def works_at(self, now: datetime) -> bool:
        return self.expires_at is None or now < self.expires_at

    @property
    def id(self) -> str:
        return self.hash[:12]


class PodToken(Record, key=Key("pod-token", ("hash",))):
    """A token that reaches the agent's routes for one job, and nothing else."""

    hash: str
    job: str
    account: str | None = None  # It was issued for a rental there. None means the job's first.
