"""What is checked before anything is sent."""

import re
from datetime import timedelta
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from leaseguard.model.errors import BadInput, explain
from leaseguard.model.times import parse_duration

D = TypeVar("D", bound=BaseModel)


def checked(shape: type[D], **fields: object) -> D:
    """Validates the fields by the API's own rules, and with the API's messages."""
    try:
        return shape.model_validate(fields)
    except ValidationError as error:
        raise BadInput(explain(error)) from None


def route(*parts: str) -> str:
    """Refuses an id that has a slash or is only dots, since that would name another route."""
    for part in parts:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:-]*", part):
            raise BadInput(
                f"{part[:60]!r} is not an id; "
                "use letters, digits or any of . _ : - and start with a letter or digit"
            )
    return "/" + "/".join(parts)


def duration(name: str, span: timedelta | str) -> timedelta:
    try:
        return parse_duration(span)
    except ValueError as error:
        raise BadInput(f"{name}: {error}") from None
