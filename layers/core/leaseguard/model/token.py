"""Bearer tokens. Only their hashes are stored."""

import hashlib
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from leaseguard.model.event import Key, Record
from leaseguard.model.values import Note, Value, shaped

POD_PREFIX = "lgp_"
Scope = Literal["read", "jobs", "admin"]  # Each scope includes those before it.
TokenId = Annotated[
    str,
    shaped("[0-9a-f]{12}", "give the 12 characters of its id from the list, never the secret"),
    Field(json_schema_extra={"pattern": "^[0-9a-f]{12}$"}),
]


def token_hash(secret: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


class TokenRequest(Value):
    """The body of `POST /v1/tokens`."""

    name: Note
    scope: Scope


class Token(Record, key=Key("token", sort=("hash",))):
    hash: str
    name: str
    scope: Scope
    created_at: datetime

    @property
    def id(self) -> str:
        return self.hash[:12]


class PodToken(Record, key=Key("pod-token", ("hash",))):
    """A token that reaches the agent's routes for one job, and nothing else."""

    hash: str
    job: str
    account: str | None = None  # It was issued for a rental there. None means the job's first.
