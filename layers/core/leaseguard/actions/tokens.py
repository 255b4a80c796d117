"""Issuing and checking bearer tokens."""

import secrets

from leaseguard.actions.guard import Guard
from leaseguard.model.event import Event
from leaseguard.model.times import utcnow
from leaseguard.model.token import POD_PREFIX, PodToken, Scope, Token, token_hash


def issue(guard: Guard, name: str, scope: Scope) -> tuple[Token, str]:
    """The record, and the secret, which exists nowhere else."""
    secret, now = f"lg_{secrets.token_urlsafe(32)}", utcnow()
    token = Token(hash=token_hash(secret), name=name, scope=scope, created_at=now)
    message = f"Token {token.id} ({name}) was issued with scope {scope}."
    return guard.table.save(
        token.noting(Event(type="token.issued", at=now, message=message))
    ), secret


def find(guard: Guard, secret: str) -> Token | PodToken | None:
    if secret.startswith(POD_PREFIX):
        return guard.table.get(PodToken, token_hash(secret))
    return guard.table.get(Token, token_hash(secret))
