"""Limits in a rental's name, such as `lg-8h`, `lg-20usd` and `lg-keep`."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from leaseguard.model.times import parse_duration

_WORD = re.compile(r"(?<![a-z0-9])lg[-_ ]?(keep[a-z]*|[$]?[0-9][0-9a-z$]*(?:[.,][0-9][0-9a-z$]*)?)")
_DOLLARS = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,2})?)usd")


class Overrides(NamedTuple):
    terms: dict[str, Any]
    mistakes: list[str]  # These words look like limits, and are none.


def read(name: str) -> Overrides:
    found = Overrides({}, [])
    for word in _WORD.finditer(name.lower()):
        is_spelt = word[0][2] in "-_"
        if is_spelt and (term := _term(word[1])) and found.terms.get(term[0], term[1]) == term[1]:
            found.terms[term[0]] = term[1]
        elif is_spelt or _term(word[1]):
            found.mistakes.append(word[0])
    if found.terms.get("keeps"):
        found.terms.update(cap_usd=None, max_runtime=None, unused_after=None)
    return found


def say_mistakes(name: str) -> str | None:
    if not (mistakes := read(name).mistakes):
        return None
    return f"{mistakes[0]} in its name sets no limit; write one such as lg-8h, lg-20usd or lg-keep"


def _term(text: str) -> tuple[str, Any] | None:
    if text == "keep":
        return "keeps", True
    if (dollars := _DOLLARS.fullmatch(text)) and Decimal(dollars[1]):
        return "cap_usd", Decimal(dollars[1])
    if text.endswith(("h", "d")):  # In a name such as vit-lg-22m, the m means millions.
        with suppress(ValueError):
            return "max_runtime", parse_duration(text)
    return None
