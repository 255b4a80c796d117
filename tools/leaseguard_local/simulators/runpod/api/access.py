"""Who may call, and how often."""

from dataclasses import dataclass, field

from leaseguard_local.simulators.runpod.account import Account
from leaseguard_local.simulators.runpod.api.problems import Problem
from leaseguard_local.simulators.runpod.units import SECOND
from leaseguard_local.simulators.server import Request, Response

READ_KEY = "rpa_simulated_read"
WRITE_KEY = "rpa_simulated_write"

READ_SCOPES = frozenset(
    f"{resource}:read"
    for resource in (
        "pods",
        "clusters",
        "volumes",
        "billing",
        "account",
        "catalog",
        "audit",
    )
)
# A team's role denies these scopes, whatever the key has. Admin denies nothing.
DENIED_TO_ROLE = {
    "Admin": (),
    "Dev": ("billing:", "clusters:", "audit:"),
    "Billing": ("pods:", "clusters:", "volumes:", "audit:"),
    "Basic": ("pods:write", "clusters:", "volumes:write", "billing:", "audit:"),
}
WINDOWS = {"minute": 60, "hour": 3600, "day": 86400}
CLOUDFLARE_BLOCK = Response(403, b"error code: 1010", {"content-type": "text/plain; charset=UTF-8"})


def looks_like_a_bot(request: Request) -> bool:
    agent = request.headers.get("user-agent", "")
    return not agent or agent.startswith("Python-urllib")


@dataclass
class Usage:
    """A user's calls in the current clock-aligned windows."""

    counts: dict[tuple[str, int], int] = field(default_factory=dict)

    def take(self, quotas: tuple[int, int, int] | None, now: int) -> dict[str, str]:
        """Counts a call and returns its headers, which have Retry-After if it is over the quota."""
        if quotas is None:
            return {}
        second = now // SECOND
        quota = dict(zip(WINDOWS, quotas, strict=True))
        reset = {name: length - second % length for name, length in WINDOWS.items()}
        used = {name: self.counts.get((name, second + reset[name]), 0) for name in WINDOWS}
        waits = [reset[name] for name in WINDOWS if used[name] >= quota[name]]
        if not waits:
            used = {name: count + 1 for name, count in used.items()}
            self.counts = {(name, second + reset[name]): used[name] for name in WINDOWS}
        return {
            "RateLimit-Policy": ", ".join(f'"{n}";q={quota[n]};w={WINDOWS[n]}' for n in WINDOWS),
            "RateLimit": ", ".join(
                f'"{n}";r={max(quota[n] - used[n], 0)};t={reset[n]}' for n in WINDOWS
            ),
        } | ({"Retry-After": str(max(waits))} if waits else {})


@dataclass(frozen=True)
class Key:
    token: str
    account: Account
    usage: Usage
    scopes: frozenset[str] | None = None  # None grants all scopes.
    pod_id: str | None = None  # Only the key that is injected into a pod has this.
    role: str = "Admin"  # The key's maker has this role in the team.

    def require(self, scope: str, pod_id: str | None) -> None:
        """`pod_id` is given only for the calls that a pod may make about itself."""
        if self.pod_id is not None:
            allowed = self.pod_id == pod_id
        else:
            allowed = self.scopes is None or scope in self.scopes
        if not allowed:
            raise Problem(403, f"API key lacks the required scope: {scope}")
        if scope.startswith(DENIED_TO_ROLE[self.role]):
            raise Problem(403, "forbidden")


def authenticate(keys: dict[str, Key], request: Request) -> Key:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    key = keys.get(token) if scheme.lower() == "bearer" else None
    if key is None or (key.pod_id is not None and key.pod_id not in key.account.pods):
        raise Problem(401, "Subject token is invalid or expired")
    return key
