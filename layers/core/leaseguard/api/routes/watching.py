"""What the guard sees, and what the owner believes."""

from typing import Annotated

from pydantic import Field

from leaseguard.actions import views
from leaseguard.actions.inventory import replace_inventory
from leaseguard.api.router import Call, Cursor, Limit, Route
from leaseguard.model.account import InventoryReport
from leaseguard.model.documents import EventPage, InventoryStatus, Status
from leaseguard.model.values import AccountName


def put_inventory(call: Call, account: AccountName, body: InventoryReport) -> InventoryStatus:
    """Say which rentals your own database believes are running."""
    inventory = replace_inventory(call.guard, account, body)
    return InventoryStatus(account=account, as_of=inventory.as_of, count=len(inventory.rentals))


def get_status(call: Call, after: Cursor | None = None) -> Status:
    """Accounts, rentals and open findings. Follow `next` until it is null."""
    return views.status_page(call.guard, after)


def list_events(
    call: Call, after: Annotated[int, Field(ge=0, lt=10**12)] = 0, limit: Limit = 500
) -> EventPage:
    """The audit trail, oldest first. Pass `next` as `after` to go on."""
    return views.event_page(call.guard, after, limit)


ROUTES = [
    Route("PUT", "/v1/accounts/{account}/inventory", "jobs", put_inventory),
    Route("GET", "/v1/status", "read", get_status),
    Route("GET", "/v1/events", "read", list_events),
]
