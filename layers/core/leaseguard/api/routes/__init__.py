"""Every route of the API."""

from leaseguard.api.routes import (
    admission,
    agents,
    controls,
    jobs,
    snapshots,
    status_page,
    tokens,
    watching,
)

ROUTES = [
    *jobs.ROUTES,
    *snapshots.ROUTES,
    *admission.ROUTES,
    *watching.ROUTES,
    *controls.ROUTES,
    *tokens.ROUTES,
    *agents.ROUTES,
    *status_page.ROUTES,
]
