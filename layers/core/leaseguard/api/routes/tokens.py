"""The routes that list, issue and revoke tokens, and that sign devices in and out."""

from leaseguard.admin import sign_ins, tokens
from leaseguard.api.router import Call, Cursor, Rejection, Route
from leaseguard.model.documents import IssuedToken, SignInLink, TokenList, TokenStatus
from leaseguard.model.errors import Refused
from leaseguard.model.token import Redemption, SignInRequest, TokenId, TokenRequest
from leaseguard.runtime import paging


def list_tokens(call: Call, after: Cursor | None = None) -> TokenList:
    """The tokens that work, oldest first, without their secrets."""
    rows = {f"{t.created_at:%Y%m%d%H%M%S%f} {t.id}": t for t in tokens.list_all(call.guard)}
    page, cursor = paging.page_of(rows, after)
    return TokenList(tokens=page, next=cursor)


def issue_token(call: Call, body: TokenRequest) -> IssuedToken:
    """Issue a token. Its secret is in this answer and nowhere else."""
    _check_is_no_device(call)
    return tokens.issue(call.guard, body.name, body.scope, call.caller)


def revoke_token(call: Call, token_id: TokenId) -> TokenStatus:
    """Revoke a token, and the devices that it has signed in, from the next call on."""
    return tokens.revoke(call.guard, token_id, call.caller)


def begin_sign_in(call: Call, body: SignInRequest) -> SignInLink:
    """Make a link to the status page that signs one device in, once, within five minutes."""
    _check_is_no_device(call)
    return sign_ins.begin(call.guard, body, call.token)


def redeem_sign_in(call: Call, body: Redemption) -> IssuedToken:
    """Trade a link's code for a token. The page calls this when its button is pressed."""
    return sign_ins.redeem(call.guard, body.code)


def sign_out(call: Call) -> TokenStatus:
    """Revoke the caller's own token, which must be a device's."""
    if call.token is None or call.token.expires_at is None:
        raise Refused("this token is no device's; revoke it by its id")
    return tokens.revoke(call.guard, call.token.id, call.caller)


def _check_is_no_device(call: Call) -> None:
    if call.token and call.token.expires_at:
        raise Rejection(
            403, "Authorization: a device's token cannot make others; use a lasting one"
        )


ROUTES = [
    Route("GET", "/v1/tokens", "admin", list_tokens),
    Route("POST", "/v1/tokens", "admin", issue_token, 201),
    Route("DELETE", "/v1/tokens/{token_id}", "admin", revoke_token),
    Route("POST", "/v1/sign-ins", "read", begin_sign_in, 201),
    Route("POST", "/v1/sign-ins/redeem", "public", redeem_sign_in, 201),
    Route("POST", "/v1/sign-out", "read", sign_out),
]
