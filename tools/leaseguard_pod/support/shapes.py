"""JSON into dataclasses, checked against their annotations. Unknown fields are ignored."""

import json
import math
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, Literal, Type, TypeVar, Union, cast, get_args, get_origin

from leaseguard_pod.support.failure import Failure

T = TypeVar("T")


class Malformed(Failure):
    """An error that names the field but never its value, which may be a secret."""


def parse(shape: Type[T], document: bytes, name: str) -> T:
    try:
        value = json.loads(document)
    except (ValueError, RecursionError):
        raise Malformed(f"{name} is not JSON") from None
    return convert(shape, value, name)


def convert(shape: Type[T], value: object, name: str) -> T:
    return cast(T, _convert(shape, value, name))


def _convert(shape: Any, value: Any, name: str) -> Any:
    origin, arguments = get_origin(shape), get_args(shape)
    if origin is Union:  # The only union in these shapes is Optional.
        return None if value is None else _convert(arguments[0], value, name)
    if origin is list and isinstance(value, list):
        return [_convert(arguments[0], item, name) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _convert(arguments[1], item, name) for key, item in value.items()}
    if is_dataclass(shape) and isinstance(value, dict):
        return _record(shape, value, name)
    if shape is object or _is_scalar(shape, value):
        return value
    raise Malformed(f"{name} is not valid")


def _record(shape: Any, value: Any, name: str) -> Any:
    known = {}
    for field in fields(shape):
        if field.name in value:
            known[field.name] = _convert(field.type, value[field.name], f"{name}.{field.name}")
        elif field.default is MISSING:
            raise Malformed(f"{name}.{field.name} is missing")
    return shape(**known)


def _is_scalar(shape: Any, value: Any) -> bool:
    if get_origin(shape) is Literal:
        return value in get_args(shape)
    if shape is float:
        return math.isfinite(value) if type(value) is float else type(value) is int
    return type(value) is shape
