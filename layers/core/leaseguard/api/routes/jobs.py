"""The routes by which an orchestrator manages its jobs."""

from leaseguard.api.router import Call, Created, Cursor, Limit, Route
from leaseguard.calls import agent_calls, owner_calls
from leaseguard.jobs.storage import load_job
from leaseguard.model.documents import (
    Admission,
    ChangedJob,
    JobPage,
    JobStatus,
)
from leaseguard.model.job import Job
from leaseguard.model.job_requests import Amendment, Finish, Registration
from leaseguard.model.launch import AttemptRequest, CollectRequest, MoveRequest, ResumeRequest
from leaseguard.model.snapshot import SaveRequest
from leaseguard.model.values import AccountName, Name
from leaseguard.model.words import JobState
from leaseguard.status import queries


def register_job(call: Call, job_id: Name, body: Registration) -> Admission | Created:
    """Register a job, before launch or after. A repeat changes nothing."""
    job, is_new = owner_calls.register(call.guard, job_id, body)
    admission = _admission(call, job, body.account).replace(
        warnings=owner_calls.warnings(call.guard, job, body.rentals, body.launch, is_launching=True)
    )
    return Created(admission) if is_new else admission


def amend_job(call: Call, job_id: Name, body: Amendment) -> ChangedJob:
    """Change a job's terms, such as its limits or labels, or say which rentals are its own."""
    job = owner_calls.amend(call.guard, job_id, body)
    warnings = owner_calls.warnings(call.guard, job, body.rentals, body.launch, is_launching=False)
    return ChangedJob(**dict(_status(call, job)), warnings=warnings)


def begin_attempt(call: Call, job_id: Name, body: AttemptRequest) -> Admission:
    """Ask before a retry. Refused when the cap is spent."""
    job = owner_calls.begin_attempt(call.guard, job_id, body.account)
    return _admission(call, job, job.account).replace(
        warnings=owner_calls.warnings(call.guard, job, (), None, is_launching=True)
    )


def pause_job(call: Call, job_id: Name, body: SaveRequest) -> JobStatus:
    """Snapshot, verify, then close. If the snapshot fails, nothing is closed."""
    return _status(call, owner_calls.save_state(call.guard, job_id, "pause", body.accept))


def snapshot_job(call: Call, job_id: Name, body: SaveRequest) -> JobStatus:
    """Take a snapshot, and go on running."""
    return _status(call, owner_calls.save_state(call.guard, job_id, "snapshot", body.accept))


def resume_job(call: Call, job_id: Name, body: ResumeRequest) -> JobStatus:
    """Run again, from the newest sound snapshot or from the one that is named."""
    return _status(call, owner_calls.resume(call.guard, job_id, body))


def move_job(call: Call, job_id: Name, body: MoveRequest) -> JobStatus:
    """Pause a job, then resume it in another account. If that fails, it stays paused."""
    return _status(call, owner_calls.move(call.guard, job_id, body.account))


def collect_job(call: Call, job_id: Name, body: CollectRequest) -> JobStatus:
    """Start a job's stopped pods for a few minutes, past its limits, and then stop them again."""
    return _status(call, owner_calls.collect(call.guard, job_id, body.duration))


def finish_job(call: Call, job_id: Name, body: Finish) -> JobStatus:
    """Close a job's rentals and end it for good."""
    return _status(call, owner_calls.finish(call.guard, job_id, body))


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
    return queries.job_page(call.guard, account, state, after, limit)


def _status(call: Call, job: Job) -> JobStatus:
    return queries.job_statuses(call.guard, [job])[0]


def _admission(call: Call, job: Job, account: str) -> Admission:
    pod_env = agent_calls.pod_env(call.guard, job, account, call.secret)
    return Admission(**dict(_status(call, job)), pod_env=pod_env)


ROUTES = [
    Route("GET", "/v1/jobs", "read", list_jobs),
    Route("GET", "/v1/jobs/{job_id}", "read", get_job),
    Route("PUT", "/v1/jobs/{job_id}", "jobs", register_job),
    Route("PATCH", "/v1/jobs/{job_id}", "jobs", amend_job),
    Route("POST", "/v1/jobs/{job_id}/attempts", "jobs", begin_attempt),
    Route("POST", "/v1/jobs/{job_id}/pause", "jobs", pause_job, 202),
    Route("POST", "/v1/jobs/{job_id}/snapshot", "jobs", snapshot_job, 202),
    Route("POST", "/v1/jobs/{job_id}/resume", "jobs", resume_job, 202),
    Route("POST", "/v1/jobs/{job_id}/move", "jobs", move_job, 202),
    Route("POST", "/v1/jobs/{job_id}/collect", "jobs", collect_job, 202),
    Route("POST", "/v1/jobs/{job_id}/finish", "jobs", finish_job, 202),
]
