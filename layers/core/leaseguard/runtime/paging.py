"""Pages that fit a Lambda's answer, and the cursors between them."""

import base64
from collections.abc import Iterable, Mapping
from typing import TypeVar

from leaseguard.model.errors import BadInput
from leaseguard.model.values import Value

V = TypeVar("V", bound=Value)

# Lambda's 6 MB limit counts the body after it is escaped as a JSON string, which can triple it.
MOST_PAGE_BYTES = 1_500_000


def fitting(rows: Iterable[V]) -> list[V]:
    """Returns the first rows that fit a page, and at least one, so that paging always advances."""
    page: list[V] = []
    size = 0
    for row in rows:
        size += len(row.model_dump_json().encode())
        if page and size > MOST_PAGE_BYTES:
            break
        page.append(row)
    return page


def page_of(
    rows: Mapping[str, V], after: str | None, limit: int | None = None
) -> tuple[list[V], str | None]:
    """Returns the rows past a cursor, in the order of their keys, and a cursor if more follow."""
    start = decode(after)
    places = sorted(place for place in rows if place > start)
    page = fitting(rows[place] for place in places[:limit])
    return page, encode(places[len(page) - 1]) if len(places) > len(page) else None


def encode(place: str) -> str:
    return base64.b16encode(place.encode()).decode()


def decode(cursor: str | None) -> str:
    try:
        place = base64.b16decode(cursor or "").decode("ascii")
        if place.isprintable() and "~" not in place:
            return place
    except ValueError:
        pass
    raise BadInput("after: is not a cursor; pass the `next` of the page before, unchanged")
