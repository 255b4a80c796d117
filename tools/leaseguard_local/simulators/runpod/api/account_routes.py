"""Clusters, network volumes, queued pods, the balance, the limits and the catalogue."""

import hashlib

from leaseguard_local.simulators.runpod.api import views
from leaseguard_local.simulators.runpod.api.call import Call
from leaseguard_local.simulators.runpod.api.inputs import CatalogQuery
from leaseguard_local.simulators.runpod.api.paging import page
from leaseguard_local.simulators.runpod.api.problems import Problem, find
from leaseguard_local.simulators.runpod.placement import MAX_GPUS
from leaseguard_local.simulators.server import Response


def list_clusters(call: Call) -> Response:
    return page(call, "clusters", call.account.clusters.values(), views.cluster_view)


def get_cluster(call: Call) -> Response:
    return Response(200, views.cluster_view(find(call.account.clusters, call.id, "cluster")))


def list_cluster_pods(call: Call) -> Response:
    cluster = find(call.account.clusters, call.id, "cluster")
    return page(call, "pods", cluster.members, views.listed_pod_view)


def delete_cluster(call: Call) -> Response:
    for pod in list(find(call.account.clusters, call.id, "cluster").members):
        call.account.terminate(pod, call.key.token)
    return Response(204)


def list_volumes(call: Call) -> Response:
    return page(call, "networkVolumes", call.account.volumes.values(), views.volume_view)


def get_volume(call: Call) -> Response:
    return Response(200, views.volume_view(find(call.account.volumes, call.id, "network volume")))


def delete_volume(call: Call) -> Response:
    call.account.delete_volume(find(call.account.volumes, call.id, "network volume"))
    return Response(204)


def list_queued(call: Call) -> Response:
    # RunPod's documents leave this open, so the simulator gives the worse answer.
    if call.settings.organization:
        raise Problem(403, "queued pods are not available to organizations")
    now = call.account.now
    return page(
        call, "queuedPods", call.account.queued.values(), lambda q: views.queued_view(q, now)
    )


def get_queued(call: Call) -> Response:
    queued = find(call.account.queued, call.id, "queued pod")
    return Response(200, views.queued_view(queued, call.account.now))


def cancel_queued(call: Call) -> Response:
    queued = find(call.account.queued, call.id, "queued pod")
    status, _ = queued.state(call.account.now)
    if status != "QUEUED":
        raise Problem(409, f"queued pod is already {status}")
    queued.resolution = "CANCELLED", call.account.now
    return Response(204)


def get_balance(call: Call) -> Response:
    if not call.settings.has_billing_account:
        raise Problem(404, "billing account not found")
    mode = "POSTPAID" if call.account.postpaid else "PREPAID"
    return Response(200, {"balanceAmount": float(call.account.ledger.balance), "billingMode": mode})


def get_account(call: Call) -> Response:
    """A team's key shows the team's owner, but an organization's shows the member who made it."""
    maker = call.key.token if call.settings.organization else call.account.owner
    user = f"user_{hashlib.sha256(maker.encode()).hexdigest()[:12]}"
    return Response(200, {"id": user, "email": f"{user}@example.com"})


def get_limits(call: Call) -> Response:
    if call.settings.organization:
        raise Problem(403, "account limits are not available to organizations")
    limit = None if call.account.postpaid else call.settings.spend_limit
    spend_rate = {
        "current": float(call.account.ledger.rate),
        "limit": None if limit is None else float(limit),
    }
    return Response(200, {"spendRate": spend_rate, "serverlessWorkers": {"limit": 10}})


def list_gpus(call: Call) -> Response:
    query = call.query(CatalogQuery)
    if bool(query.include) != bool(query.product):
        raise Problem(400, "include=AVAILABILITY and product must be sent together")
    stock = {"availability": "HIGH" if call.settings.in_stock else "NONE"} if query.include else {}
    gpus = [_gpu(gpu, float(price)) | stock for gpu, price in call.settings.gpu_prices.items()]
    return Response(200, {"gpus": gpus})


def _gpu(gpu_id: str, price: float) -> views.Json:
    return {
        "id": gpu_id,
        "name": gpu_id.removeprefix("NVIDIA ").removeprefix("GeForce "),
        "manufacturer": "NVIDIA" if gpu_id.startswith("NVIDIA") else "UNKNOWN",
        "pool": None,
        "memory": 24,
        "secure": True,
        "community": True,
        "price": {"secure": price, "community": price},
        "maxCount": {"secure": MAX_GPUS, "community": MAX_GPUS},
    }
