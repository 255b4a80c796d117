"""Every route of the API."""

from leaseguard.api.routes import controls, jobs, watching

ROUTES = [*jobs.ROUTES, *watching.ROUTES, *controls.ROUTES]
