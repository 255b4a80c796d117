"""The audit log. RunPod names `create`, `start` and `delete` as actions, and no `stop`."""

from leaseguard_local.simulators.runpod.api.call import Call
from leaseguard_local.simulators.runpod.api.inputs import AuditQuery
from leaseguard_local.simulators.runpod.api.paging import page
from leaseguard_local.simulators.runpod.api.problems import Problem
from leaseguard_local.simulators.runpod.api.views import Json
from leaseguard_local.simulators.runpod.resources import AuditEntry
from leaseguard_local.simulators.runpod.units import millis, rfc3339
from leaseguard_local.simulators.server import Response


def list_entries(call: Call) -> Response:
    if not call.settings.has_audit_log:
        raise Problem(403, "audit logs are not available on this plan")

    query, account = call.query(AuditQuery), call.account
    start = millis(query.start_time.timestamp()) if query.start_time else 0
    end = account.now - millis(call.settings.audit_lag_seconds)
    end = min(end, millis(query.end_time.timestamp())) if query.end_time else end
    entries = (
        entry
        for entry in account.audit_log
        if start <= entry.created <= end
        and (not query.actions or entry.action in query.actions.split(","))
    )
    return page(call, "auditLogs", entries, _view, query)


def _view(entry: AuditEntry) -> Json:
    return {
        "id": entry.id,
        "actorId": "user_simulated",
        "email": entry.email,
        "resourceType": "pod",
        "resourceId": entry.pod_id,
        "action": entry.action,
        "value": entry.value,
        "timestamp": rfc3339(entry.created, "seconds"),
    }
