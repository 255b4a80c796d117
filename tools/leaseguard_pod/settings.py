"""The agent's environment.

A bad value is a complaint and never an exit: exiting would restart the container, and the pod
would bill on with no deadline at all.
"""

import math
import os
import re
from dataclasses import dataclass
from typing import FrozenSet, List, Mapping, Optional
from urllib.parse import unquote

from leaseguard_pod.archive.paths import normalize
from leaseguard_pod.hosts import Host, all_hosts
from leaseguard_pod.limits import Limits
from leaseguard_pod.member import member_of
from leaseguard_pod.support.failure import Complaints, Failure
from leaseguard_pod.support.web import Access, has_ca_certificates, is_private_channel

POD_TOKEN = "LEASEGUARD_POD_TOKEN"
STOP_CODES = "LEASEGUARD_STOP_CODES"
OUTPUTS = "LEASEGUARD_OUTPUTS"
# A clean exit is 0, SIGTERM's number, or the code of a process that SIGTERM or Ctrl-C killed.
DEFAULT_STOP_CODES = frozenset((0, 15, 130, 143))
DEFAULT_STOP_SECONDS = 30
DEFAULT_WAIT_SECONDS = 300


@dataclass(frozen=True)
class Settings:
    rental: Optional[str]
    member: Optional[str]
    host: Optional[Host]
    in_kubernetes: bool
    guard: Optional[Access]
    provider: Optional[Access]
    limits: Limits
    restore_due: bool
    runs_once: bool
    state_dir: str
    stop_seconds: float
    stop_codes: FrozenSet[int]
    outputs: List[str]
    wait_seconds: float
    paths: Optional[List[str]]


def read_settings(environ: Mapping[str, str], complaints: Complaints) -> Settings:
    env = _Environment(environ, complaints)
    hosts = all_hosts()
    host = next((each for each in hosts if each.is_in(environ)), None)
    guard = provider = None
    if host and (key := host.own_key):
        provider = env.access(key.endpoint_variable, key.key_variable, "cannot end this pod")
    if host:
        guard = env.access("LEASEGUARD_API", POD_TOKEN, "cannot reach the guard")
    else:
        variables = " nor ".join(each.id_variable for each in hosts)
        complaints.add("rental", f"neither {variables} is set: nothing to guard")

    needs_tls = any(access and access.url.startswith("https") for access in (guard, provider))
    if needs_tls and not has_ca_certificates():
        complaints.add("tls", "the image has no CA certificates: install ca-certificates")
    limits = Limits(env.amount("LEASEGUARD_RUNTIME_SECONDS"), env.amount("LEASEGUARD_BUDGET_USD"))
    stop_seconds = env.amount("LEASEGUARD_STOP_SECONDS")
    wait_seconds = env.amount("LEASEGUARD_WAIT_SECONDS")
    in_kubernetes = bool(host and host.may_be_kubernetes and environ.get("KUBERNETES_SERVICE_HOST"))
    return Settings(
        rental=environ[host.id_variable] if host else None,
        member=member_of(environ, in_kubernetes, complaints),
        in_kubernetes=in_kubernetes,
        host=host,
        guard=guard,
        provider=provider,
        limits=limits,
        restore_due=environ.get("LEASEGUARD_RESTORE") == "1",
        runs_once=environ.get("LEASEGUARD_RUN_ONCE") == "1",
        state_dir=environ.get("LEASEGUARD_STATE_DIR") or _default_state_dir(),
        stop_seconds=DEFAULT_STOP_SECONDS if stop_seconds is None else stop_seconds,
        stop_codes=DEFAULT_STOP_CODES | env.codes(STOP_CODES),
        outputs=env.patterns(OUTPUTS),
        wait_seconds=DEFAULT_WAIT_SECONDS if wait_seconds is None else wait_seconds,
        paths=env.paths("LEASEGUARD_PATHS"),
    )


def _default_state_dir() -> str:
    return "/var/lib" if os.access("/var/lib", os.W_OK) else "/tmp"


@dataclass(frozen=True)
class _Environment:
    values: Mapping[str, str]
    complaints: Complaints

    def access(self, url_name: str, token_name: str, consequence: str) -> Optional[Access]:
        url, token = (self.values.get(name, "").strip() for name in (url_name, token_name))
        if not url or not token:
            problem = f"{token_name if url else url_name} is not set"
        elif not is_private_channel(url):
            problem = f"{url_name} is neither https nor on loopback"
        else:
            return Access(url.rstrip("/"), token)
        self.complaints.add(url_name, f"{problem}, so the agent {consequence}")
        return None

    def paths(self, name: str) -> Optional[List[str]]:
        if name not in self.values:
            return None
        try:
            return [normalize(unquote(path)) for path in self.values[name].split(":") if path]
        except Failure as failure:
            self.complaints.add(name, f"{name} is ignored: {failure}")
            return None

    def patterns(self, name: str) -> List[str]:
        """A pattern matches a file's whole name, or anything inside a folder, at any depth."""
        given = (each.strip().rstrip("/") for each in re.split("[:,]", self.values.get(name, "")))
        rooted = (each if each.startswith("/") else f"*/{each}" for each in given if each)
        return [pattern for each in rooted for pattern in (each, f"{each}/*")]

    def codes(self, name: str) -> FrozenSet[int]:
        try:
            return frozenset(map(int, self.values.get(name, "").replace(",", " ").split()))
        except ValueError:
            self.complaints.add(name, f"{name} is not a list such as 1,255, and is ignored")
            return frozenset()

    def amount(self, name: str) -> Optional[float]:
        if not self.values.get(name):
            return None
        try:
            amount = float(self.values[name])
        except ValueError:
            amount = math.nan
        if 0 <= amount < math.inf:
            return amount
        self.complaints.add(name, f"{name} is not a number of zero or more, and is ignored")
        return None
