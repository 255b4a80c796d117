"""Issuing, listing, revoking and checking bearer tokens."""

import secrets

from leaseguard.model.documents import TokenStatus
from leaseguard.model.errors import NotFound
from leaseguard.model.event import Event
from leaseguard.model.times import utcnow
from leaseguard.model.token import POD_PREFIX, PodToken, Scope, Token, token_hash
from leaseguard.runtime.guard import Guard, until_committed

DEPLOYER = "the holder of AWS credentials"  # This caller needs no token.

# Lambda replaces an instance within hours, which bounds this cache.
_pod_tokens: dict[str, PodToken] = {}


def issue(guard: Guard, name: str, scope: Scope, by: str = DEPLOYER) -> tuple[Token, str]:
    """Returns the token's record and its secret, which is stored nowhere."""
    secret = f"lg_{secrets.token_urlsafe(32)}"
    token = Token(hash=token_hash(secret), name=name, scope=scope, created_at=utcnow())
    return guard.table.save(_with_event("issued", token, by)), secret


def list_all(guard: Guard) -> list[TokenStatus]:
    """Returns the tokens, oldest first. Pods' tokens belong to their jobs, and are left out."""
    return sorted(map(status_of, guard.table.under(Token)), key=lambda token: token.created_at)


def revoke(guard: Guard, token_id: str, by: str = DEPLOYER) -> TokenStatus:
    def try_once() -> TokenStatus:
        token = next((each for each in guard.table.under(Token) if each.id == token_id), None)
        if token is None:
            # The message leaves the id out, since it may be a secret that was pasted by mistake.
            raise NotFound("there is no token with that id; list the tokens, and copy its id")
        guard.table.commit(delete=[_with_event("revoked", token, by)])
        return status_of(token)

    return until_committed(try_once)


def find(guard: Guard, secret: str) -> Token | PodToken | None:
    if secret.startswith(POD_PREFIX):
        return _find_pod_token(guard, token_hash(secret))
    return guard.table.get(Token, token_hash(secret))


def _find_pod_token(guard: Guard, digest: str) -> PodToken | None:
    """Caches the token, since a pod's token never changes and is never revoked."""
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
