"""Giving a stack its config. This runs with the deployer's credentials, never on Lambda."""

import re
import secrets
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

from leaseguard.actions.guard import Guard
from leaseguard.model.config import Config, check_url
from leaseguard.model.errors import BadInput
from leaseguard.services import aws
from leaseguard.services.settings import CONFIG_KEY, read_secret

# Where each secret goes decides which roles can read it.
_FOLDERS = {
    "key": "read",
    "write_key": "write",
    "console_key": "write",
    "slack": "slack",
    "heartbeat": "notify",
    "secret": "notify",
}


def push_config(guard: Guard, config: Config) -> None:
    stored, values = move_secrets(config, guard.environment["STACK"])
    for name, value in values.items():
        aws.client("ssm").put_parameter(Name=name, Value=value, Type="SecureString", Overwrite=True)
    aws.client("s3").put_object(
        Bucket=guard.environment["BUCKET"],
        Key=CONFIG_KEY,
        Body=stored.model_dump_json().encode(),
        Metadata={"push": secrets.token_hex(8)},
    )


def move_secrets(config: Config, stack: str) -> tuple[Config, dict[str, str]]:
    """The config as the stack will hold it, and the SSM parameters that it then refers to."""
    settings, values = config.model_dump(), {}
    for place, reference in secret_references(config).items():
        folder = "hooks" if place[0] == "hooks" else _FOLDERS[place[-1]]
        name = f"/leaseguard/{stack}/{folder}/{'.'.join(place)}"
        try:
            values[name] = _checked(place[-1], read_secret(reference))
        except BadInput as error:
            raise BadInput(f"{'.'.join(place)}: {error}") from None
        reduce(getitem, place[:-1], settings)[place[-1]] = f"ssm:{name}"
    return Config.model_validate(settings), values


def secret_references(config: Config) -> dict[tuple[str, ...], str]:
    """By their place in the config."""

    def walk(table: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
        for field, value in table.items():
            if isinstance(value, dict):
                yield from walk(value, (*path, field))
            elif field in _FOLDERS and value:
                yield (*path, field), value

    return dict(walk(config.model_dump(), ()))


def _checked(field: str, secret: str) -> str:
    if field == "secret" and not re.fullmatch(
        r"(whsec_)?([A-Za-z0-9+/]{4}){8,}[A-Za-z0-9+/=]{0,4}", secret
    ):
        raise BadInput("must be 24 or more bytes in base64; make one with: openssl rand -base64 32")
    try:
        return check_url(secret) if field in ("slack", "heartbeat") else secret
    except ValueError as error:
        raise BadInput(str(error)) from None
