"""Every route of the API."""

from leaseguard.api.routes import admission, agents, controls, jobs, snapshots, watching

ROUTES = [
    *jobs.ROUTES,
    *snapshots.ROUTES,
    *admission.ROUTES,
    *watching.ROUTES,
    *controls.ROUTES,
    *agents.ROUTES,
]
