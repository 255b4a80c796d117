"""The lists of deployments, orders and leases, with Akash's own way of paging."""

import base64
import json
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from leaseguard_local.simulators.akash.deployments import Deployment
from leaseguard_local.simulators.akash.errors import INVALID_ARGUMENT, QueryFailed
from leaseguard_local.simulators.akash.queries import shapes
from leaseguard_local.simulators.akash.queries.parameters import number
from leaseguard_local.simulators.akash.queries.shapes import Json
from leaseguard_local.simulators.akash.state import State

DEFAULT_LIMIT = 100
# The prefix is "++//" in base64, so a key that is sent without URL-encoding always fails.
_KEY_PREFIX = b"\xfb\xef\xff"

Position = tuple[str, int, int, int]  # A position is owner, dseq, gseq and oseq.
Row = tuple[Position, Callable[[], Json]]


@dataclass(frozen=True)
class _Scan:
    """What a page key remembers. The other filters must be sent again."""

    owner: str
    state: str
    resume: Position | None


def list_deployments(state: State, query: dict[str, str], max_page: int | None) -> Json:
    scan = _scan(query, ("active", "closed"))
    rows = (
        ((*deployment.key, 0, 0), partial(shapes.deployment_entry, deployment))
        for deployment in _walk(state, scan, query)
        if scan.state in ("", deployment.state)
    )
    return _page("deployments", rows, scan, query, max_page)


def list_leases(state: State, query: dict[str, str], max_page: int | None) -> Json:
    scan = _scan(query, ("active", "reclaiming", "insufficient_funds", "closed"))
    gseq, oseq, bseq = (number(query.get(f"filters.{name}")) for name in ("gseq", "oseq", "bseq"))
    provider = query.get("filters.provider", "")
    rows = (
        ((*deployment.key, lease.gseq, lease.oseq), partial(shapes.lease_entry, deployment, lease))
        for deployment in _walk(state, scan, query)
        for lease in deployment.leases[:: _direction(query)]
        if scan.state in ("", lease.state)
        and provider in ("", lease.provider)
        and gseq in (0, lease.gseq)
        and oseq in (0, lease.oseq)
        and bseq == 0
    )
    return _page("leases", rows, scan, query, max_page)


def list_orders(state: State, query: dict[str, str], max_page: int | None) -> Json:
    scan = _scan(query, ("open", "active", "closed"))
    rows = (
        ((*deployment.key, *order[:2]), partial(shapes.order_entry, deployment, *order))
        for deployment in _walk(state, scan, query)
        for order in _orders(deployment)[:: _direction(query)]
        if scan.state in ("", order[2])
    )
    return _page("orders", rows, scan, query, max_page)


def _orders(deployment: Deployment) -> list[tuple[int, int, str]]:
    """Each lease has filled an order, and an open group with no live lease has one waiting."""
    orders = [
        (lease.gseq, lease.oseq, "active" if lease.state in ("active", "reclaiming") else "closed")
        for lease in deployment.leases
    ]
    for gseq, group in enumerate(deployment.groups, 1):
        own = [state for each, _, state in orders if each == gseq]
        if "active" not in own and (group == "open" or not own):
            orders.append((gseq, len(own) + 1, "open" if group == "open" else "closed"))
    return sorted(orders)


def _direction(query: dict[str, str]) -> int:
    return -1 if query.get("pagination.reverse") == "true" else 1


def _scan(query: dict[str, str], states: tuple[str, ...]) -> _Scan:
    owner, state = query.get("filters.owner", ""), query.get("filters.state", "")
    key, offset = query.get("pagination.key"), number(query.get("pagination.offset"))
    if offset and not state:
        raise QueryFailed(
            INVALID_ARGUMENT,
            "invalid request parameters. if offset is set, filter.state must be provided",
        )
    if key:
        return _decode_key(key)
    if state and state not in states:
        raise QueryFailed(INVALID_ARGUMENT, "invalid state value")
    return _Scan(owner, state, None)  # A mistyped owner is not refused, and just owns nothing.


def _decode_key(key: str) -> _Scan:
    try:
        raw = base64.b64decode(key, validate=True)
        owner, state, resume = json.loads(raw.removeprefix(_KEY_PREFIX))
        return _Scan(owner, state, tuple(resume))
    except (ValueError, TypeError):
        raise QueryFailed(INVALID_ARGUMENT, "illegal base64 data or invalid key") from None


def _walk(state: State, scan: _Scan, query: dict[str, str]) -> Iterator[Deployment]:
    """Seeks to where the page starts, so that reading all pages takes linear time."""
    keys, dseq = state.deployments.sorted_keys, number(query.get("filters.dseq"))
    start, stop = 0, len(keys)
    if scan.owner:
        start = bisect_left(keys, (scan.owner, dseq))
        stop = bisect_left(keys, (scan.owner, dseq + 1 if dseq else math.inf))
    if scan.resume:
        resume = bisect_left(keys, scan.resume[:2])
        forward = _direction(query) == 1
        start, stop = (max(start, resume), stop) if forward else (start, min(stop, resume + 1))
    for index in range(start, stop)[:: _direction(query)]:
        deployment = state.deployments.get(keys[index])
        if deployment and dseq in (0, deployment.dseq):
            yield deployment


def _page(
    name: str, rows: Iterator[Row], scan: _Scan, query: dict[str, str], max_page: int | None
) -> Json:
    limit = min(number(query.get("pagination.limit")) or DEFAULT_LIMIT, max_page or 2**32)
    # An offset beside a key is not refused: it silently skips rows.
    offset = min(number(query.get("pagination.offset")), 2**32)
    if resume := scan.resume:
        forward = _direction(query) == 1
        rows = (row for row in rows if (row[0] >= resume if forward else row[0] <= resume))
    entries = [render() for _, render in islice(rows, offset, offset + limit)]
    next_key = None
    if following := next(rows, None):
        remembered = json.dumps([scan.owner, scan.state, following[0]])
        next_key = shapes.b64(_KEY_PREFIX + remembered.encode())
    return {name: entries, "pagination": {"next_key": next_key, "total": str(len(entries))}}
