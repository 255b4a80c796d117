"""Answers the HTTP API."""

from typing import Any

from leaseguard.api.router import resolve
from leaseguard.api.routes import ROUTES
from leaseguard.runtime.guard import Guard


def handler(event: dict[str, Any], _context: object) -> dict[str, Any]:
    return resolve(ROUTES, Guard(), event)
