"""This agent's name among the agents of its job."""

import re
import socket
from typing import Mapping, Optional, Tuple

from leaseguard_pod.support.failure import Complaints

VARIABLE = "LEASEGUARD_MEMBER"
LONGEST = 63
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"  # Kubernetes makes up names from these characters.
_DEPLOYMENT_POD = re.compile(rf"(.+)-{_RANDOM}{{1,10}}-{_RANDOM}{{5}}")
_STATEFUL_POD = re.compile(r"(.+)-([0-9]{1,4})")


def member_of(
    environ: Mapping[str, str], in_kubernetes: bool, complaints: Complaints
) -> Optional[str]:
    given = environ.get(VARIABLE)
    if given and not _NAME.fullmatch(given):
        complaints.add(
            VARIABLE,
            f"{VARIABLE} is ignored: give at most {LONGEST} letters, digits, '-' and '_', "
            "with a letter or digit first",
        )
        given = None
    service, ordinal = _service(environ) if in_kubernetes else (None, 0)
    name = given or service
    if name is None:
        return None
    suffix = f"-{ordinal}" if ordinal else ""  # Replicas share one environment.
    return name[: LONGEST - len(suffix)] + suffix


def _service(environ: Mapping[str, str]) -> Tuple[Optional[str], int]:
    # Some images set HOSTNAME to an address for their server.
    for host in (environ.get("HOSTNAME", ""), socket.gethostname()):
        name = host.partition(".")[0]
        if not _NAME.fullmatch(name):
            continue
        if match := _DEPLOYMENT_POD.fullmatch(name):
            return match[1], 0
        if match := _STATEFUL_POD.fullmatch(name):
            return match[1], int(match[2])
    return None, 0
