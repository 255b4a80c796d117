"""Refusals, in the API's problem+json form."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import TypeVar

from leaseguard_local.simulators.server import Response

T = TypeVar("T")

# Python 3.13 renamed these two statuses, and the API did not.
_TITLES = {413: "Request Entity Too Large", 422: "Unprocessable Entity"}


class Problem(Exception):
    def __init__(self, status: int, detail: str, errors: list[str] | None = None) -> None:
        super().__init__(detail)
        title = _TITLES.get(status, HTTPStatus(status).phrase)
        body = {"title": title, "status": status, "detail": detail}
        self.response = Response(
            status,
            body | ({"errors": errors} if errors else {}),
            {"content-type": "application/problem+json"},
        )


def invalid(*errors: str) -> Problem:
    return Problem(422, "Request validation failed.", list(errors))


def find(things: Mapping[str, T], thing_id: str, kind: str) -> T:
    if thing_id not in things:
        raise Problem(404, f"{kind} not found")
    return things[thing_id]
