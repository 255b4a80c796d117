"""Issuing, listing, revoking and checking bearer tokens."""

import secrets

from leaseguard.model.documents import TokenStatus
from leaseguard.model.errors import NotFound
from leaseguard.model.event import Event
from leaseguard.model.times import utcnow
from leaseguard.model.token import POD_PREFIX, PodToken, Scope, Token, token_hash
from leaseguard.runtime.guard import Guard, until_committed

DEPLOYER = "the holder of AWS credentials"  # who needs no token

_pod_tokens: dict[str, PodToken] = {}  # Lambda replaces a function within hours, which bounds it.


def issue(guard: Guard, name: str, scope: Scope, by: str = DEPLOYER) -> tuple[Token, str]:
    """The record, and the secret, which exists nowhere else."""
    secret = f"lg_{secrets.token_urlsafe(32)}"
    token = Token(hash=token_hash(secret), name=name, scope=scope, created_at=utcnow())
    return guard.table.save(_with_event("issued", token, by)), secret


def list_all(guard: Guard) -> list[TokenStatus]:
    """Oldest first. A pod's token is not among them: it belongs to its job."""
    return sorted(map(status_of, guard.table.under(Token)), key=lambda token: token.created_at)


def revoke(guard: Guard, token_id: str, by: str = DEPLOYER) -> TokenStatus:
    def try_once() -> TokenStatus:
        token = next((each for each in guard.table.under(Token) if each.id == token_id), None)
        if token is None:
            # The id is not repeated: it may be a secret, pasted by mistake.
            raise NotFound("there is no token with that id; list the tokens, and copy its id")
        guard.table.commit(delete=[_with_event("revoked", token, by)])
        return status_of(token)

    return until_committed(try_once)


def find(guard: Guard, secret: str) -> Token | PodToken | None:
    if secret.startswith(POD_PREFIX):
        return _find_pod_token(guard, token_hash(secret))
    return guard.table.get(Token, token_hash(secret))


def _find_pod_token(guard: Guard, digest: str) -> PodToken | None:
    """One never changes and is never revoked, so a warm function need not read it again."""
    if digest not in _pod_tokens and (token := guard.table.get(PodToken, digest)):
        _pod_tokens[digest] = token
    return _pod_tokens.get(digest)


def status_of(token: Token) -> TokenStatus:
    return TokenStatus(id=token.id, name=token.name, scope=token.scope, created_at=token.created_at)


def _with_event(what: str, token: Token, by: str) -> Token:
    return token.with_unsaved(
        Event(
            type=f"token.{what}",
            at=utcnow(),
            message=f"Token {token.id} ({token.name}) with scope {token.scope} was {what} by {by}.",
            evidence={"token_id": token.id, "scope": token.scope, "by": by},
        )
    )
