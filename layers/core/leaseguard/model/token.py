"""Bearer tokens. Only their hashes are stored."""

import hashlib
from datetime import datetime
from typing import Literal

from leaseguard.model.event import Record

POD_PREFIX = "lgp_"
Scope = Literal["read", "jobs", "admin"]  # each includes those before it


def token_hash(secret: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


class Token(Record):
    hash: str
    name: str
    scope: Scope
    created_at: datetime

    @property
    def id(self) -> str:
        return self.hash[:12]


class PodToken(Record):
    """It reaches the agent's routes for one job, and nothing else."""

    hash: str
    job: str
