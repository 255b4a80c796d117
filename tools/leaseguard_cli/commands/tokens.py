"""`leaseguard tokens`: by the API, or by the deployer's AWS credentials where there is no token."""

import os
from typing import Annotated

import typer

from leaseguard.admin import tokens
from leaseguard.model.documents import IssuedToken, TokenStatus
from leaseguard.model.errors import BadInput, NotFound
from leaseguard.model.times import say_time
from leaseguard.model.token import Scope, TokenRequest
from leaseguard_cli import login, tables
from leaseguard_cli.deploying import stack
from leaseguard_cli.options import Json, Yes
from leaseguard_cli.terminal import answer, confirm, err, print_json, show
from leaseguard_client import Client, Denied, RemoteError
from leaseguard_client.arguments import checked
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
        token, secret = tokens.issue(self._guard, name, scope)
        return IssuedToken(**dict(tokens.status_of(token)), token=secret)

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


def list_tokens(by_stack: ByStack = None, json: Json = False) -> None:
    """List the tokens that work, without their secrets."""
    found = _issuer(by_stack).tokens()
    rows = tables.table(["Id", "Name", "Scope", "Issued"])
    for token in found:
        rows.add_row(token.id, token.name, token.scope, say_time(token.created_at))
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
