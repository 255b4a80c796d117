"""Signing a device in: a link that works once, and that it trades for a token of its own."""

import secrets

from leaseguard.admin import tokens
from leaseguard.model import links
from leaseguard.model.documents import IssuedToken, SignInLink
from leaseguard.model.errors import BadInput, NotFound, Refused
from leaseguard.model.times import DAY, MINUTE, utcnow
from leaseguard.model.token import SignIn, SignInRequest, Token, includes, token_hash
from leaseguard.runtime.guard import Guard, until_committed

LINK_LASTS = 5 * MINUTE
LONGEST = 90 * DAY
MOST_DEVICES = 40  # One transaction must be able to revoke all of a token's devices.


def begin(guard: Guard, asked: SignInRequest, parent: Token | None) -> SignInLink:
    """`parent` is the caller's token, or None for the deployer."""
    most = parent.scope if parent else "admin"
    scope = asked.scope or most
    if not includes(most, scope):
        raise BadInput(f"scope: a token with scope {most} cannot give a device more; ask for less")
    if asked.lasts > LONGEST:
        raise BadInput(f"lasts: give {LONGEST.days}d at most")
    code = f"lgs_{secrets.token_urlsafe(24)}"
    sign_in = SignIn(
        hash=token_hash(code),
        name=asked.name,
        scope=scope,
        lasts=asked.lasts,
        expires_at=utcnow() + LINK_LASTS,
        parent=parent and parent.id,
    )
    until_committed(lambda: _store(guard, sign_in))
    # A browser keeps the fragment to itself, so the code reaches no log.
    url = f"{links.whole(guard.api_url, links.to())}#{code}"
    return SignInLink(url=url, scope=scope, expires_at=sign_in.expires_at)


def redeem(guard: Guard, code: str) -> IssuedToken:
    def try_once() -> IssuedToken:
        sign_in = guard.table.get(SignIn, token_hash(code))
        if sign_in is None or utcnow() >= sign_in.expires_at:
            raise NotFound("this link has been used, or is over five minutes old; make a new one")
        parents = [each for each in guard.table.under(Token) if each.id == sign_in.parent]
        if sign_in.parent and not parents:
            raise NotFound("the token that made this link has been revoked; make a new one")
        token, issued = tokens.new_token(
            sign_in.name,
            sign_in.scope,
            f"a link of token {sign_in.parent}" if sign_in.parent else tokens.DEPLOYER,
            expires_at=utcnow() + sign_in.lasts,
            parent=sign_in.parent,
        )
        guard.table.commit([token], delete=[sign_in], unchanged=parents)
        return issued

    return until_committed(try_once)


def _store(guard: Guard, new: SignIn) -> None:
    """Stores the link, and clears away the links and tokens that have expired."""
    devices = (token for token in guard.table.under(Token) if token.expires_at)
    stored: list[SignIn | Token] = [*guard.table.under(SignIn), *devices]
    expired = [each for each in stored if each.expires_at and each.expires_at <= utcnow()]
    if sum(each.parent == new.parent and each not in expired for each in stored) >= MOST_DEVICES:
        raise Refused(
            f"this token has {MOST_DEVICES} devices and unused links already; revoke some devices, "
            "or wait five minutes"
        )
    guard.table.commit([new], delete=expired[:MOST_DEVICES])
