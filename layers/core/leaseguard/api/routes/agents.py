"""The routes for a pod's agent. The token names the job, so no path does."""

from leaseguard.api.router import Call, Route
from leaseguard.calls import agent_calls
from leaseguard.model.agent import Orders, PartRequest, PartUrl, Report
from leaseguard.model.values import Name


def report(call: Call, body: Report) -> Orders:
    """Report that the agent is alive, and get orders."""
    return agent_calls.report(call.guard, call.job, body)


def sign_part(call: Call, snapshot_id: Name, body: PartRequest) -> PartUrl:
    """Get the URL to which one part of a snapshot may be sent."""
    return agent_calls.part_url(call.guard, call.job, snapshot_id, body)


ROUTES = [
    Route("POST", "/v1/agent/report", "pod", report),
    Route("POST", "/v1/agent/snapshots/{snapshot_id}/parts", "pod", sign_part),
]
