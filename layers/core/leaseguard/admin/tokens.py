"""Issuing, listing, revoking and checking bearer tokens."""

import secrets
from typing import Any

from leaseguard.model.documents import IssuedToken, TokenStatus
from leaseguard.model.errors import NotFound
from leaseguard.model.event import Event
from leaseguard.model.times import utcnow
from leaseguard.model.token import POD_PREFIX, PodToken, Token, token_hash
from leaseguard.model.words import Scope
from leaseguard.runtime.guard import Guard, until_committed

DEPLOYER = "the holder of AWS credentials"  # This caller needs no token.

# Lambda replaces an instance within hours, which bounds this cache.
_pod_tokens: dict[str, PodToken] = {}


def issue(guard: Guard, name: str, scope: Scope, by: str = DEPLOYER) -> IssuedToken:
    token, issued = new_token(name, scope, by)
    guard.table.save(token)
    return issued


def new_token(name: str, scope: Scope, by: str, **fields: Any) -> tuple[Token, IssuedToken]:
    """Returns the record to store, and the answer with its secret, which is stored nowhere."""
    secret = f"lg_{secrets.token_urlsafe(32)}"
    token = Token(hash=token_hash(secret), name=name, scope=scope, created_at=utcnow(), **fields)
    return _with_event("issued", token, by), IssuedToken(**dict(status_of(token)), token=secret)


def list_all(guard: Guard) -> list[TokenStatus]:
    """Returns the tokens, oldest first. Pods' tokens belong to their jobs, and are left out."""
    working = (token for token in guard.table.under(Token) if token.works_at(utcnow()))
    return sorted(map(status_of, working), key=lambda token: token.created_at)


def revoke(guard: Guard, token_id: str, by: str = DEPLOYER) -> TokenStatus:
    """Also revokes the devices that the token has signed in, since a thief may have done that."""

    def try_once() -> TokenStatus:
        stored = guard.table.under(Token)
        token = next((each for each in stored if each.id == token_id), None)
        if token is None:
            # The message leaves the id out, since it may be a secret that was pasted by mistake.
            raise NotFound("there is no token with that id; list the tokens, and copy its id")
        gone = [token, *(each for each in stored if each.parent == token_id)]
        guard.table.commit(delete=[_with_event("revoked", each, by) for each in gone])
        return status_of(token)

    return until_committed(try_once)


def find(guard: Guard, secret: str) -> Token | PodToken | None:
    if secret.startswith(POD_PREFIX):
        return _find_pod_token(guard, token_hash(secret))
    token = guard.table.get(Token, token_hash(secret))
    return token if token and token.works_at(utcnow()) else None


def _find_pod_token(guard: Guard, digest: str) -> PodToken | None:
    """Caches the token, since a pod's token never changes and is never revoked."""
    if digest not in _pod_tokens and (token := guard.table.get(PodToken, digest)):
        _pod_tokens[digest] = token
    return _pod_tokens.get(digest)


def status_of(token: Token) -> TokenStatus:
    return TokenStatus(id=token.id, **dict(token))


def _with_event(what: str, token: Token, by: str) -> Token:
    return token.with_unsaved(
        Event(
            type=f"token.{what}",
            at=utcnow(),
            message=f"Token {token.id} ({token.name}) with scope {token.scope} was {what} by {by}.",
            evidence={"token_id": token.id, "scope": token.scope, "by": by},
        )
    )
