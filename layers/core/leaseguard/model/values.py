"""The base of every value, and the shapes of the names that users choose."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, WrapValidator

_set = object.__setattr__


class Value(BaseModel):
    # Inputs stay out of errors because they may be secrets. Building late keeps imports fast.
    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True
    )

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with some fields changed."""
        if not changes.keys() <= self.__dict__.keys():
            unknown = changes.keys() - self.__dict__.keys()
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        # This does what `model_copy` does, in a third of the time. Every rule calls it.
        new = object.__new__(type(self))
        _set(new, "__dict__", self.__dict__ | changes)
        _set(new, "__pydantic_fields_set__", self.__pydantic_fields_set__ | changes.keys())
        _set(new, "__pydantic_extra__", self.__pydantic_extra__)
        _set(new, "__pydantic_private__", self.__pydantic_private__)
        return new


def shaped(pattern: str, fix: str) -> AfterValidator:
    """Returns a check on text whose error gives the fix, and not the pattern."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(fix)
        return text

    return AfterValidator(check)


def or_none(kind: Any) -> WrapValidator:
    """Lets a field also take "none". Its errors are those of `kind`, and not of a union."""
    adapter = functools.cache(lambda: TypeAdapter(kind))

    def check(value: Any, _union: Any) -> Any:
        if isinstance(value, str) and value.strip().lower() == "none":
            return "none"
        return None if value is None else adapter().validate_python(value)

    return WrapValidator(check)


def printable(text: str, longest: int = 80) -> str:
    """Returns other people's text on one line and without control characters."""
    return "".join(sign if sign.isprintable() else " " for sign in text[:longest]).strip()


def say_some(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def say_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say_labels(labels: Mapping[str, str]) -> str:
    """Returns a sentence that goes after a message, or nothing."""
    pairs = ", ".join(f"{name}={text}" for name, text in labels.items())
    return f" Labels: {pairs}." if labels else ""


def _name(longest: int, signs: str) -> tuple[Any, ...]:
    pattern = f"[A-Za-z0-9][A-Za-z0-9{signs}]{{0,{longest - 1}}}"
    fix = (
        f"use 1 to {longest} letters, digits or any of {' '.join(signs)} "
        "and start with a letter or digit"
    )
    return shaped(pattern, fix), Field(json_schema_extra={"pattern": f"^{pattern}$"})


NUMERIC_ID = "[1-9][0-9]{0,19}"

# Each of these names is safe as it stands in a URL path, a table key and a shell command.
Name = Annotated[str, *_name(100, "._:-")]
AccountName = Annotated[str, *_name(40, "_-")]
# The name begins the id of each job that the policy registers, so it must be short.
PolicyName = Annotated[str, *_name(20, "_-")]
RentalId = Annotated[str, *_name(64, "_-"), Field(coerce_numbers_to_str=True)]
MemberName = Annotated[str, *_name(70, "_-")]
FindingId = Annotated[str, *_name(200, "._:-")]
Note = Annotated[
    str, shaped(r"[^\x00-\x1f\x7f-\x9f]{1,200}", "give 1 to 200 characters on one line")
]
Labels = Annotated[dict[AccountName, Note], Field(max_length=8)]
Foreign = Annotated[str, AfterValidator(lambda text: printable(text, 300))]
