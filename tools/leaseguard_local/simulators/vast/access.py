"""Keys, and the least gap that each endpoint wants between two calls with one key."""

from dataclasses import dataclass, field
from typing import Any

from leaseguard_local.simulators.server import Response
from leaseguard_local.simulators.vast.account import Account

READ_KEY, WRITE_KEY = "vast_read_key", "vast_write_key"
READ_SCOPES = frozenset({"instance_read", "user_read", "billing_read", "misc"})
ALL_SCOPES = READ_SCOPES | {"instance_write"}

TOO_FREQUENT = "API requests too frequent"


class Refusal(Exception):
    def __init__(self, status: int, body: Any, headers: dict[str, str] | None = None) -> None:
        self.response = Response(status, body, headers or {})


def refusal(status: int, error: str, msg: str) -> Refusal:
    return Refusal(status, {"success": False, "error": error, "msg": msg})


@dataclass
class Key:
    name: str
    account: Account
    scopes: frozenset[str] = ALL_SCOPES
    instance: int | None = None  # An instance's own key reaches only that instance.
    last_calls: dict[str, float] = field(default_factory=dict)

    def keep_gap(self, endpoint: str, gap: float, body: str) -> None:
        """Each endpoint refuses in one of three ways, and none says when to try again."""
        now = self.account.now
        if self.account.settings.has_gaps and now - self.last_calls.get(endpoint, 0) < gap:
            text = f"{TOO_FREQUENT} endpoint threshold={gap:.1f}"
            if body == "error":
                raise refusal(429, "rate_limit_exceeded", text)
            raise Refusal(429, {"detail": text} if body == "detail" else TOO_FREQUENT.encode())
        self.last_calls[endpoint] = now
