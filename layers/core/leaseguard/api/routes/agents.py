"""The routes for a pod's agent. The token names the job, so no path does."""

from leaseguard.api.router import Call, Route
from leaseguard.calls import agent_calls
from leaseguard.jobs.storage import load_job
from leaseguard.model.agent import (
    Orders,
    PackNames,
    PackRequest,
    PackUrls,
    PartRequest,
    PartUrl,
    Report,
)
from leaseguard.model.errors import Refused
from leaseguard.model.values import Name


def report(call: Call, body: Report) -> Orders:
    """Report that the agent is alive, and get orders."""
    return agent_calls.report(call.guard, call.job, call.account, body)


def sign_part(call: Call, snapshot_id: Name, body: PartRequest) -> PartUrl:
    """Get the URL to which an agent of the first release may send one part of a snapshot."""
    return agent_calls.part_url(call.guard, call.job, snapshot_id, body)


def sign_pack(call: Call, snapshot_id: Name, body: PackRequest) -> PartUrl:
    """Get the URL to which one pack of a snapshot may be sent."""
    return agent_calls.pack_url(call.guard, call.job, snapshot_id, body)


def sign_own_packs(call: Call, body: PackNames) -> PackUrls:
    """Get the URLs from which packs of the pod's job may be fetched."""
    if load_job(call.guard, call.job).state == "finished":
        raise Refused(f"job {call.job} has finished")
    return agent_calls.pack_download_urls(call.guard, call.job, body)


ROUTES = [
    Route("POST", "/v1/agent/report", "pod", report),
    Route("POST", "/v1/agent/snapshots/{snapshot_id}/parts", "pod", sign_part),
    Route("POST", "/v1/agent/snapshots/{snapshot_id}/packs", "pod", sign_pack),
    Route("POST", "/v1/agent/packs", "pod", sign_own_packs),
]
