"""The way of a request: Cloudflare, the key, the quota, the route, the scope, the handler."""

import re
from collections.abc import Callable
from dataclasses import replace

from leaseguard_local.simulators.runpod import audit, history, placement
from leaseguard_local.simulators.runpod.api import account_routes, pod_routes
from leaseguard_local.simulators.runpod.api.access import (
    CLOUDFLARE_BLOCK,
    Key,
    authenticate,
    looks_like_a_bot,
)
from leaseguard_local.simulators.runpod.api.call import Call
from leaseguard_local.simulators.runpod.api.problems import Problem, invalid
from leaseguard_local.simulators.server import Request, Response

Handler = Callable[[Call], Response]

# Each route has a path, the resource whose scope it needs, and its handlers.
ROUTES: list[tuple[str, str, dict[str, Handler]]] = [
    ("/pods", "pods", {"GET": pod_routes.list_pods, "POST": placement.create_pod}),
    (
        "/pods/{id}",
        "pods",
        {
            "GET": pod_routes.get_pod,
            "PATCH": pod_routes.update_pod,
            "DELETE": pod_routes.delete_pod,
        },
    ),
    ("/pods/{id}/action", "pods", {"POST": pod_routes.act_on_pod}),
    ("/queued-pods", "pods", {"GET": account_routes.list_queued}),
    (
        "/queued-pods/{id}",
        "pods",
        {"GET": account_routes.get_queued, "DELETE": account_routes.cancel_queued},
    ),
    ("/clusters", "clusters", {"GET": account_routes.list_clusters}),
    (
        "/clusters/{id}",
        "clusters",
        {"GET": account_routes.get_cluster, "DELETE": account_routes.delete_cluster},
    ),
    ("/clusters/{id}/pods", "clusters", {"GET": account_routes.list_cluster_pods}),
    ("/network-volumes", "volumes", {"GET": account_routes.list_volumes}),
    (
        "/network-volumes/{id}",
        "volumes",
        {"GET": account_routes.get_volume, "DELETE": account_routes.delete_volume},
    ),
    ("/billing", "billing", {"GET": history.account_history}),
    ("/billing/pods", "billing", {"GET": history.pod_history}),
    ("/billing/balance", "billing", {"GET": account_routes.get_balance}),
    ("/account", "account", {"GET": account_routes.get_account}),
    ("/account/limits", "account", {"GET": account_routes.get_limits}),
    ("/audit-logs", "audit", {"GET": audit.list_entries}),
    ("/catalog/gpus", "catalog", {"GET": account_routes.list_gpus}),
]
OPEN_TO_POD_KEYS = {pod_routes.get_pod, pod_routes.delete_pod, pod_routes.act_on_pod}


def route(request: Request, keys: dict[str, Key]) -> Response:
    if looks_like_a_bot(request):
        return CLOUDFLARE_BLOCK
    quota_headers: dict[str, str] = {}
    try:
        key = authenticate(keys, request)
        key.account.catch_up()
        quota_headers = key.usage.take(key.account.settings.quotas, key.account.now)
        if "Retry-After" in quota_headers:
            raise Problem(429, "rate limit exceeded")
        response = _dispatch(request, key)
    except Problem as problem:
        response = problem.response
    return replace(response, headers=response.headers | quota_headers)


def _dispatch(request: Request, key: Key) -> Response:
    handler, resource, path_id = _match(request)
    scope = f"{resource}:{'read' if request.method == 'GET' else 'write'}"
    key.require(scope, path_id if handler in OPEN_TO_POD_KEYS else None)
    if request.body and request.method in ("GET", "DELETE"):
        raise invalid("$: this operation takes no request body")
    return handler(Call(request, key, path_id))


def _match(request: Request) -> tuple[Handler, str, str]:
    for path, resource, handlers in ROUTES:
        if match := re.fullmatch("/v2" + path.replace("{id}", "([^/]+)"), request.path):
            if request.method not in handlers:
                raise Problem(405, f"{request.method} is not allowed on this path")
            return handlers[request.method], resource, "".join(match.groups())
    raise Problem(404, "the requested path was not found")
