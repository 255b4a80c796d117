"""Turns the text of leaseguard.toml into a config."""

import re
import tomllib
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import ValidationError

from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput, explain
from leaseguard.model.values import printable
from leaseguard.providers import registry  # noqa: F401  # This loads each provider's account.


def parse_config(text: str) -> Config:
    try:
        return build_config(_in_lower_case(tomllib.loads(text, parse_float=Decimal)))
    except tomllib.TOMLDecodeError as error:
        is_twice = "twice" in str(error) or "overwrite" in str(error)
        fix = "give each section and key once" if is_twice else "text values need straight quotes"
        raise BadInput(f"not valid TOML: {error}; {fix}") from None
    except RecursionError:
        raise BadInput("nested too deeply; a config has three levels at most") from None


_OF_NAMES = ("accounts", "hooks", "labels")
_KEYWORDS = ("provider", "orphans", "locked_deposits", "signer", "act", "summary")


def _in_lower_case(table: dict[str, Any], holds_names: bool = False) -> dict[str, Any]:
    """Lowers the case of keys and keywords. The names that the owner chose stay as typed."""
    lowered: dict[str, Any] = {}
    for typed, value in table.items():
        key = typed if holds_names else typed.lower()
        if key in lowered:
            raise BadInput(f"{key}: is given twice; remove one")
        if isinstance(value, dict):
            value = _in_lower_case(value, holds_names=key in _OF_NAMES and not holds_names)
        elif isinstance(value, list):
            value = [_in_lower_case(each) if isinstance(each, dict) else each for each in value]
        elif key in _KEYWORDS and isinstance(value, str) and not holds_names:
            value = value.strip().lower()
        lowered[key] = value
    return lowered


def build_config(settings: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        # An error about a whole account names its own field, so the two paths are joined.
        said = explain(error).replace(": provider: ", ".provider: ")
        if re.search(r"\.(act|match): is not a known", said):
            said += "; if these keys are a policy's, begin it with a line [[policies]]"
        raise BadInput(
            re.sub(r"\bpolicies\.(\d+)", partial(_name_policy, settings), said)
        ) from None


def _name_policy(settings: dict[str, Any], place: re.Match[str]) -> str:
    """Names a policy as its owner does, since nobody counts tables from zero."""
    with suppress(LookupError, TypeError):
        return f"policies.{printable(settings['policies'][int(place[1])]['name'], 40)}"
    return f"policies (number {int(place[1]) + 1})"
