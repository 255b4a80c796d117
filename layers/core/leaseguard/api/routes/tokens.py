"""The routes that list, issue and revoke tokens."""

from leaseguard.admin import tokens
from leaseguard.api.router import Call, Cursor, Route
from leaseguard.model.documents import IssuedToken, TokenList, TokenStatus
from leaseguard.model.token import TokenId, TokenRequest
from leaseguard.runtime import paging


def list_tokens(call: Call, after: Cursor | None = None) -> TokenList:
    """The tokens that work, oldest first, without their secrets."""
    rows = {f"{t.created_at:%Y%m%d%H%M%S%f} {t.id}": t for t in tokens.list_all(call.guard)}
    page, cursor = paging.page_of(rows, after)
    return TokenList(tokens=page, next=cursor)


def issue_token(call: Call, body: TokenRequest) -> IssuedToken:
    """Issue a token. Its secret is in this answer and nowhere else."""
    token, secret = tokens.issue(call.guard, body.name, body.scope, call.caller)
    return IssuedToken(**dict(tokens.status_of(token)), token=secret)


def revoke_token(call: Call, token_id: TokenId) -> TokenStatus:
    """Revoke a token, from the next call on."""
    return tokens.revoke(call.guard, token_id, call.caller)


ROUTES = [
    Route("GET", "/v1/tokens", "admin", list_tokens),
    Route("POST", "/v1/tokens", "admin", issue_token, 201),
    Route("DELETE", "/v1/tokens/{token_id}", "admin", revoke_token),
]
