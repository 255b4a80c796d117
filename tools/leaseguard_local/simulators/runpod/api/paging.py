"""Lists: newest first, a page at a time."""

import base64
import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from leaseguard_local.simulators.runpod.api.call import Call
from leaseguard_local.simulators.runpod.api.inputs import PageQuery
from leaseguard_local.simulators.runpod.api.problems import Problem, invalid
from leaseguard_local.simulators.runpod.resources import Resource
from leaseguard_local.simulators.server import Response

R = TypeVar("R", bound=Resource)


def page(
    call: Call,
    wrapper: str,
    things: Iterable[R],
    view: Callable[[R], dict[str, Any]],
    query: PageQuery | None = None,
) -> Response:
    query, settings = query or call.query(PageQuery), call.settings
    if settings.too_large_above is not None and query.limit > settings.too_large_above:
        raise Problem(413, "the page is too large; ask again with a lower limit")
    issuer = [call.request.path, query.model_dump(mode="json", exclude={"cursor"})]
    listed = [thing for thing in things if thing.id not in settings.hidden_from_list]
    if query.cursor:
        last_seen = _read_cursor(query.cursor, issuer)
        listed = [thing for thing in listed if thing.position > last_seen]
    listed.sort(key=lambda thing: thing.position)
    shown = listed[: min(query.limit, settings.max_page or query.limit)]
    more = len(shown) < len(listed)
    cursor = _write_cursor(shown[-1].position, issuer) if more else None
    pagination = {"nextCursor": cursor, "hasNextPage": more}
    return Response(200, {wrapper: [view(thing) for thing in shown], "pagination": pagination})


def _write_cursor(position: tuple[int, int], issuer: object) -> str:
    return base64.urlsafe_b64encode(json.dumps([*position, issuer]).encode()).decode()


def _read_cursor(cursor: str, issuer: object) -> tuple[int, int]:
    try:
        created, serial, issued_by = json.loads(base64.urlsafe_b64decode(cursor))
        position = int(created), int(serial)
    except (ValueError, TypeError) as failure:
        raise invalid("$.cursor: malformed") from failure
    if issued_by != issuer:
        raise invalid("$.cursor: issued for another operation or other parameters")
    return position
