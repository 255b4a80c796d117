"""What the guard sees, and what the owner believes."""

from typing import Annotated

from pydantic import Field

from leaseguard.api.router import Call, Cursor, Limit, Route
from leaseguard.model.account import InventoryReport
from leaseguard.model.documents import (
    EventPage,
    FindingPage,
    InventoryStatus,
    Status,
    Story,
    SubjectKind,
)
from leaseguard.model.errors import BadInput
from leaseguard.model.values import AccountName, Name
from leaseguard.rentals.inventory import replace_inventory
from leaseguard.status import queries, why


def put_inventory(call: Call, account: AccountName, body: InventoryReport) -> InventoryStatus:
    """Say which rentals your own database believes are running."""
    inventory = replace_inventory(call.guard, account, body)
    return InventoryStatus(account=account, as_of=inventory.as_of, count=len(inventory.rentals))


def get_status(
    call: Call, account: AccountName | None = None, after: Cursor | None = None
) -> Status:
    """Accounts, rentals and open findings. Follow `next` until it is null."""
    return queries.status_page(call.guard, after, account)


def list_findings(
    call: Call, account: AccountName | None = None, after: Cursor | None = None, limit: Limit = 500
) -> FindingPage:
    """Open findings, snoozed ones too. Follow `next` until it is null."""
    return queries.finding_page(call.guard, account, after, limit)


def list_events(
    call: Call,
    after: Annotated[int, Field(ge=0, lt=10**12)] | None = None,
    last: Annotated[int, Field(ge=0, le=500)] | None = None,
    limit: Limit = 500,
) -> EventPage:
    """The audit trail, oldest first. Pass `next` as `after` to go on.

    `last` starts so many events before the end; `last=0` gives the cursor of the end.
    """
    if last is not None and after is not None:
        raise BadInput("last: give it for the first page, and `after` alone for the next")
    start = (after or 0) if last is None else queries.before_last(call.guard, last)
    return queries.event_page(call.guard, start, limit)


def tell_story(
    call: Call, name: Name, account: AccountName | None = None, kind: SubjectKind | None = None
) -> Story:
    """The history of a job or a rental, and what the guard will do next and when.

    Where the id alone is ambiguous, `account` and `kind` choose.
    """
    return why.tell(call.guard, name, account, kind)


ROUTES = [
    Route("PUT", "/v1/accounts/{account}/inventory", "jobs", put_inventory),
    Route("GET", "/v1/status", "read", get_status),
    Route("GET", "/v1/findings", "read", list_findings),
    Route("GET", "/v1/events", "read", list_events),
    Route("GET", "/v1/why/{name}", "read", tell_story),
]
