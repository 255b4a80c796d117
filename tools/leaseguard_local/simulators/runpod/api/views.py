"""Resources as the API shows them."""

from collections import Counter
from typing import Any

from leaseguard_local.simulators.runpod.resources import (
    DATA_CENTER,
    Cluster,
    Pod,
    QueuedPod,
    Volume,
)
from leaseguard_local.simulators.runpod.units import SECOND, rfc3339

Json = dict[str, Any]

# These addresses are reserved for documentation, so a client that follows them reaches nobody.
PUBLIC_IP = "203.0.113.7"
SSH_PROXY = "ssh.runpod.invalid"
FIRST_PUBLIC_PORT = 40000


def pod_view(pod: Pod, now: int) -> Json:
    view = listed_pod_view(pod)
    view["runtime"] = _runtime(pod, now)
    if view["runtime"] and "22/tcp" in pod.ports:
        port = FIRST_PUBLIC_PORT + pod.ports.index("22/tcp")
        view["ssh"]["direct"] = _ssh_endpoint("root", PUBLIC_IP, port)
    return view


def listed_pod_view(pod: Pod) -> Json:
    return {
        "id": pod.id,
        "name": pod.name,
        "status": pod.status,
        "actions": pod.actions,
        "locked": pod.locked,
        "cost": float(pod.cost) if pod.shows_cost else None,
        "createdAt": rfc3339(pod.created),
        "startedAt": _optional_time(pod.started),
        "image": pod.image,
        "args": pod.args,
        "disk": pod.disk,
        "mounts": pod.mounts,
        "env": pod.env,
        "ports": pod.ports,
        "registry": pod.registry,
        "template": None,
        "tags": [],
        "cloud": pod.cloud,
        "dataCenterId": pod.data_center,
        "globalNetworking": {"enabled": False},
        "runtime": None,
        "ssh": {"proxy": _ssh_endpoint(f"{pod.id}-0", SSH_PROXY, 22), "direct": None},
        **_hardware(pod),
        **({"cluster": pod.cluster} if pod.cluster else {}),
    }


def cluster_view(cluster: Cluster) -> Json:
    first, size = cluster.members[0], len(cluster.members)
    return {
        "id": cluster.id,
        "name": cluster.name,
        "type": "TRAINING",
        "compute": {"gpuTypeId": first.gpu, "gpuCountPerPod": first.gpu_count, "podCount": size},
        "dataCenterId": DATA_CENTER,
        "pods": {"total": size, "byStatus": Counter(pod.status for pod in cluster.members)},
        "primary": {"podId": first.id, "status": first.status},
        "createdAt": rfc3339(cluster.created),
    }


def volume_view(volume: Volume) -> Json:
    return {
        "id": volume.id,
        "name": volume.name,
        "size": volume.size,
        "dataCenter": DATA_CENTER,
        "type": volume.kind,
    }


def queued_view(queued: QueuedPod, now: int) -> Json:
    status, resolved = queued.state(now)
    defaults = dict.fromkeys(("startsAt", "allowedHours", "notifyEmail"))
    return {
        "id": queued.id,
        "name": queued.name,
        "status": status,
        "podId": queued.pod_id,
        "failureReason": None,
        "image": queued.image,
        "templateId": queued.template,
        "gpu": {"id": queued.gpu, "count": queued.gpu_count},
        "cloud": queued.cloud,
        "dataCenterIds": queued.data_centers,
        "queue": defaults | queued.terms | {"expiresAt": rfc3339(queued.expires)},
        "createdAt": rfc3339(queued.created),
        "resolvedAt": _optional_time(resolved),
    }


def _optional_time(moment: int | None) -> str | None:
    return None if moment is None else rfc3339(moment)


def _hardware(pod: Pod) -> Json:
    if pod.cpu:
        return {"cpu": pod.cpu | {"memory": 2 * pod.cpu["vcpuCount"]}, "cudaVersion": None}
    count = pod.gpu_count
    gpu = {"id": pod.gpu, "count": count, "vcpuCount": 8 * count, "memory": 48 * count}
    return {"gpu": gpu, "cudaVersion": "12.8"}


def _runtime(pod: Pod, now: int) -> Json | None:
    if (uptime := pod.uptime(now)) is None or not pod.shows_runtime:
        return None
    uses = [*pod.gpu_use, *pod.gpu_use[-1:] * pod.gpu_count][: 0 if pod.cpu else pod.gpu_count]
    return {
        "uptime": uptime // SECOND,
        "gpus": [_use(each) | {"memoryUtil": 60} for each in uses],
        "cpu": _use(pod.cpu_use),
        "memory": {"util": 25},
        "ports": [
            {"ip": PUBLIC_IP, "private": int(number), "public": public, "type": protocol}
            for public, (number, protocol) in enumerate(
                (port.split("/") for port in pod.ports), FIRST_PUBLIC_PORT
            )
        ],
    }


def _use(percent: int | None) -> Json:
    return {} if percent is None else {"util": percent}


def _ssh_endpoint(user: str, host: str, port: int) -> Json:
    return {"command": f"ssh {user}@{host} -p {port}", "host": host, "port": port, "username": user}
