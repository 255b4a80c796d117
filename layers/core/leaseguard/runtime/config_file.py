"""Turns the text of leaseguard.toml into a config."""

import tomllib
from decimal import Decimal
from typing import Any

from pydantic import ValidationError

from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput, explain
from leaseguard.providers import registry  # noqa: F401  # This loads each provider's account.


def parse_config(text: str) -> Config:
    try:
        return build_config(_in_lower_case(tomllib.loads(text, parse_float=Decimal)))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"not valid TOML: {error}; text values need straight quotes") from None
    except RecursionError:
        raise BadInput("nested too deeply; a config has three levels at most") from None


_KEYWORDS = ("provider", "orphans", "locked_deposits", "signer")


def _in_lower_case(table: dict[str, Any], holds_names: bool = False) -> dict[str, Any]:
    """Lowers the case of keys and keywords. The names of accounts and hooks stay as typed."""
    lowered: dict[str, Any] = {}
    for typed, value in table.items():
        key = typed if holds_names else typed.lower()
        if key in lowered:
            raise BadInput(f"{key}: is given twice; remove one")
        if isinstance(value, dict):
            value = _in_lower_case(
                value, holds_names=key in ("accounts", "hooks") and not holds_names
            )
        elif key in _KEYWORDS and isinstance(value, str):
            value = value.strip().lower()
        lowered[key] = value
    return lowered


def build_config(settings: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        # An error about a whole account names its own field, so the two paths are joined.
        raise BadInput(explain(error).replace(": provider: ", ".provider: ")) from None
