"""Every route of the API."""

from typing import Annotated

from pydantic import Field

from leaseguard.actions import jobs, views
from leaseguard.actions.inventory import replace_inventory
from leaseguard.actions.saving import load_job
from leaseguard.api.router import Call, Created, Route
from leaseguard.model.account import InventoryReport
from leaseguard.model.documents import (
    Admission,
    EventPage,
    InventoryStatus,
    JobPage,
    JobStatus,
    Status,
)
from leaseguard.model.job import Amendment, Finish, Job, JobState, Registration
from leaseguard.model.values import AccountName, Name

Cursor = Annotated[str, Field(max_length=600)]
Limit = Annotated[int, Field(ge=1, le=500)]


def register_job(call: Call, job_id: Name, body: Registration) -> Admission | Created:
    """Register a job, before launch or after. A repeat changes nothing."""
    job, is_new = jobs.register(call.guard, job_id, body)
    return Created(_admission(call, job)) if is_new else _admission(call, job)


def amend_job(call: Call, job_id: Name, body: Amendment) -> JobStatus:
    """Change a job's limits, or add rentals."""
    return _status(call, jobs.amend(call.guard, job_id, body))


def begin_attempt(call: Call, job_id: Name) -> Admission:
    """Ask before a retry. Refused when the cap is spent."""
    return _admission(call, jobs.begin_attempt(call.guard, job_id))


def finish_job(call: Call, job_id: Name, body: Finish) -> JobStatus:
    """Close a job's rentals and end it for good."""
    return _status(call, jobs.finish(call.guard, job_id, body))


def get_job(call: Call, job_id: Name) -> JobStatus:
    """One job."""
    return _status(call, load_job(call.guard, job_id))


def list_jobs(
    call: Call,
    account: AccountName | None = None,
    state: JobState | None = None,
    after: Cursor | None = None,
    limit: Limit = 100,
) -> JobPage:
    """Jobs, unfinished ones first. Follow `next` until it is null."""
    return views.job_page(call.guard, account, state, after, limit)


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


def _status(call: Call, job: Job) -> JobStatus:
    return views.job_statuses(call.guard, [job])[0]


def _admission(call: Call, job: Job) -> Admission:
    return Admission(**dict(_status(call, job)), pod_env=jobs.pod_env(job))


ROUTES = [
    Route("GET", "/v1/jobs", "read", list_jobs),
    Route("GET", "/v1/jobs/{job_id}", "read", get_job),
    Route("PUT", "/v1/jobs/{job_id}", "jobs", register_job),
    Route("PATCH", "/v1/jobs/{job_id}", "jobs", amend_job),
    Route("POST", "/v1/jobs/{job_id}/attempts", "jobs", begin_attempt),
    Route("POST", "/v1/jobs/{job_id}/finish", "jobs", finish_job, 202),
    Route("PUT", "/v1/accounts/{account}/inventory", "jobs", put_inventory),
    Route("GET", "/v1/status", "read", get_status),
    Route("GET", "/v1/events", "read", list_events),
]
