"""Where the API is, and the token for it: from the environment, or else from the user's file."""

import os
import tempfile
from pathlib import Path

import typer
from pydantic import Field, ValidationError

from leaseguard.model.errors import BadInput
from leaseguard.model.values import Value
from leaseguard_cli.files import read_text
from leaseguard_client import Client
from leaseguard_client.connection import from_environment

FIRST_TOKEN = "`leaseguard tokens create NAME --scope admin --save`"


class Login(Value):
    url: str
    token: str = Field(repr=False)


def path() -> Path:
    return Path(typer.get_app_dir("leaseguard"), "login.json")


def connect() -> Client:
    if client := find():
        return client
    raise BadInput(
        f"no guard is set up here; run {FIRST_TOKEN} with the deployer's AWS credentials, "
        "or export LEASEGUARD_URL and LEASEGUARD_TOKEN"
    )


def find() -> Client | None:
    """The environment and the file are never mixed, so a saved token goes only to its own URL."""
    if found := from_environment():
        return Client(*found)
    file = path()
    # Path.exists would raise on a folder that may not be read.
    if not os.path.exists(file):  # noqa: PTH110
        return None
    if os.name == "posix" and file.stat().st_mode & 0o077:
        raise BadInput(f"{file}: others can read its token; run: chmod 600 '{file}'")
    try:
        login = Login.model_validate_json(read_text(file, 10_000))
    except ValidationError:
        raise BadInput(f"{file}: is damaged; delete it, and run {FIRST_TOKEN}") from None
    return Client(login.url, login.token)


def save(login: Login) -> None:
    """The file is private from its first byte, and is written whole or not at all."""
    path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path().parent, delete=False) as file:
        file.write(login.model_dump_json(indent=2))
    Path(file.name).replace(path())
