"""`leaseguard tokens` and `open`: by the API, or else by the deployer's AWS credentials."""

import io
import os
from datetime import timedelta
from typing import Annotated

import segno
import typer
from rich.text import Text

from leaseguard.admin import sign_ins, tokens
from leaseguard.model.documents import IssuedToken, SignInLink, TokenStatus
from leaseguard.model.errors import BadInput, NotFound
from leaseguard.model.times import say_span, say_time
from leaseguard.model.token import SignInRequest, TokenRequest
from leaseguard.model.words import Scope
from leaseguard_cli import login
from leaseguard_cli.deploying import stack
from leaseguard_cli.options import Json, Yes
from leaseguard_cli.terminal import Table, answer, confirm, err, print_json, show
from leaseguard_client import Client, Denied, RemoteError
from leaseguard_client.arguments import checked, duration
from leaseguard_client.connection import from_environment

ByStack = Annotated[
    str | None,
    typer.Option(
        "--stack",
        metavar="NAME",
        help="Use AWS credentials on this stack. Default: your token, or with none, leaseguard.",
    ),
]


class _Deployer:
    """The client's calls about tokens, made on the table itself."""

    def __init__(self, name: str) -> None:
        self._guard = stack.find_stack(name).guard
        self.url = self._guard.environment["API_URL"]

    def create_token(self, name: str, scope: Scope) -> IssuedToken:
        return tokens.issue(self._guard, name, scope)

    def sign_in_link(self, name: str, *, scope: Scope | None, lasts: timedelta) -> SignInLink:
        asked = checked(SignInRequest, name=name, scope=scope, lasts=lasts)
        return sign_ins.begin(self._guard, asked, None)

    def tokens(self) -> list[TokenStatus]:
        return tokens.list_all(self._guard)

    def revoke_token(self, token_id: str) -> TokenStatus:
        return tokens.revoke(self._guard, token_id)


def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who will use it.")],
    scope: Annotated[Scope, typer.Option(help="Each includes those before it.")] = "read",
    save: Annotated[
        bool, typer.Option("--save", help="Keep it in your private file, for later commands.")
    ] = False,
    by_stack: ByStack = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Issue a token. Its secret is shown this once, or with --save never."""
    checked(TokenRequest, name=name, scope=scope)
    issuer = _issuer(by_stack)
    # Path.exists would raise on a folder that may not be read.
    if save and os.path.exists(login.path()):  # noqa: PTH110
        lost = "Its secret is kept nowhere else, and it works until it is revoked."
        confirm(f"This replaces the token in {login.path()}.", [lost], yes)
    try:
        issued = issuer.create_token(name, scope)
    except (Denied, RemoteError):  # The token in use may belong to a stack that is gone.
        show("To use your AWS credentials in place of a token, add --stack NAME.", to=err)
        raise
    said = f"Token {issued.id} ({name}) has scope {scope}."
    if save:
        _save(issuer, issued)
        answer(
            issued.model_dump(mode="json", exclude={"token"}),
            json,
            f"{said} It is in {login.path()}.",
        )
    elif json:
        print_json({**issued.model_dump(mode="json"), "url": issuer.url})
    else:
        show(f"{said} It is shown only this once.", to=err)
        print(f"export LEASEGUARD_URL='{issuer.url}'\nexport LEASEGUARD_TOKEN={issued.token}")


def open_page(
    name: Annotated[
        str, typer.Argument(metavar="[NAME]", help="The device, for the list of tokens.")
    ] = "a device",
    scope: Annotated[Scope | None, typer.Option(help="Default: that of your token.")] = None,
    span: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="How long it stays signed in.")
    ] = "30d",
    by_stack: ByStack = None,
    json: Json = False,
) -> None:
    """Show a link and a QR code that sign one phone or browser in to the status page."""
    lasts = duration("--for", span)
    link = _issuer(by_stack).sign_in_link(name, scope=scope, lasts=lasts)
    may = "only look" if link.scope == "read" else f"look and act, with scope {link.scope}"
    said = (
        f"Scan or open this within five minutes, and press the page's button. It works once. "
        f"That device can then {may}, for {say_span(lasts)}. To end that sooner, find it with "
        "`leaseguard tokens list`, and revoke it."
    )
    answer(link, json, _qr_code(link.url), link.url, "", said)


def _qr_code(url: str) -> Text:
    drawing = io.StringIO()
    segno.make(url, error="l", micro=False).terminal(drawing, compact=True)
    # The blocks are the light modules, so the colours are set whatever the terminal's are.
    return Text(drawing.getvalue(), "bright_white on black", no_wrap=True, overflow="ignore")


def list_tokens(by_stack: ByStack = None, json: Json = False) -> None:
    """List the tokens that work, without their secrets."""
    found = _issuer(by_stack).tokens()
    rows = Table(["Id", "Name", "Scope", "Issued", "Expires"])
    for token in found:
        expires = say_time(token.expires_at) if token.expires_at else "never"
        rows.add_row(token.id, token.name, token.scope, say_time(token.created_at), expires)
    answer({"tokens": found}, json, rows if found else "No tokens.")


def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="From `leaseguard tokens list`.")],
    by_stack: ByStack = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Revoke a token, from its next call on."""
    issuer = _issuer(by_stack)
    token = next((each for each in issuer.tokens() if each.id == token_id), None)
    if token is None:  # The error omits the id, which may be a secret that was pasted by mistake.
        raise NotFound("there is no token with that id; copy one from `leaseguard tokens list`")
    lost = f"Whatever uses {token.name} (scope {token.scope}) is locked out at once."
    lost += "" if token.expires_at else " So is each device that it has signed in."
    confirm(f"This revokes token {token.id} for good.", [lost], yes)
    answer(issuer.revoke_token(token.id), json, f"Token {token.id} ({token.name}) is revoked.")


def _issuer(by_stack: str | None) -> Client | _Deployer:
    if by_stack is None and (client := login.find()):
        return client
    return _Deployer(by_stack or os.environ.get("LEASEGUARD_STACK") or stack.DEFAULT)


def _save(issuer: Client | _Deployer, issued: IssuedToken) -> None:
    try:
        login.save(login.Login(url=issuer.url, token=issued.token))
    except OSError as error:
        issuer.revoke_token(issued.id)  # Nobody has the token's secret.
        raise BadInput(f"{login.path()}: {error.strerror}; fix that, or drop --save") from None
    if from_environment():
        show("LEASEGUARD_URL and LEASEGUARD_TOKEN come first; unset them to use it.", to=err)
