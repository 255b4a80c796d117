"""Creating a pod over HTTP, and the checks that anything must pass to start."""

from fractions import Fraction

from leaseguard_local.simulators.runpod.account import QUEUE_PATIENCE, Account
from leaseguard_local.simulators.runpod.api.call import Call
from leaseguard_local.simulators.runpod.api.inputs import CreatePod, Queue
from leaseguard_local.simulators.runpod.api.problems import Problem, find, invalid
from leaseguard_local.simulators.runpod.api.views import pod_view, queued_view
from leaseguard_local.simulators.runpod.resources import (
    DATA_CENTER,
    DEFAULT_IMAGE,
    Pod,
    QueuedPod,
)
from leaseguard_local.simulators.runpod.units import millis
from leaseguard_local.simulators.server import Response

MAX_BODY_BYTES = 102400
MAX_GPUS = 8
DEFAULT_DISK_GB = 20
VCPU_PRICE = Fraction("0.03")
NO_CAPACITY = "There are no longer any instances available for this request."
# In a recorded answer, the pod was started 5 ms before it was created.
RECORDING_DELAY = 5


def create_pod(call: Call) -> Response:
    if len(call.request.body) > MAX_BODY_BYTES:
        raise Problem(413, f"request body is over {MAX_BODY_BYTES} bytes")
    body, account = call.body(CreatePod), call.account
    _check_hardware(body, account)
    _check_volumes(body, account)
    if body.queue is not None:
        return _enqueue(body, body.queue, account)
    pod = _new_pod(body, account)
    check_can_start(account, pod.cost)
    account.add_pod(pod, since=account.now)
    return Response(201, pod_view(pod, account.now))


def check_can_start(account: Account, cost: Fraction) -> None:
    ledger, limit = account.ledger, account.settings.spend_limit
    if not account.postpaid:
        if ledger.balance < cost:
            raise Problem(402, "balance is too low: an hour of credit is needed")
        if limit is not None and ledger.rate + cost > Fraction(limit):
            raise Problem(400, "this would exceed the account's spend limit")
    if not account.settings.in_stock:
        raise Problem(400, NO_CAPACITY)


def _check_hardware(body: CreatePod, account: Account) -> None:
    if not body.image and not body.template_id:
        raise invalid("$: missing property 'image'")
    if (body.gpu is None) == (body.cpu is None):
        raise Problem(400, "exactly one of gpu and cpu must be set")
    if body.gpu and body.gpu.id not in account.settings.gpu_prices:
        raise Problem(400, f"unknown GPU type: {body.gpu.id}")
    if body.gpu and body.gpu.count > MAX_GPUS:
        raise Problem(400, NO_CAPACITY)
    if body.cpu and body.mounts.persistent:
        raise Problem(400, "a CPU pod cannot have a persistent mount")


def _check_volumes(body: CreatePod, account: Account) -> None:
    for mount in body.mounts.network:
        find(account.volumes, mount.volume_id, "network volume")
        if body.cloud != "SECURE" or DATA_CENTER not in (body.data_center_ids or [DATA_CENTER]):
            raise Problem(400, "a network volume needs Secure Cloud, in its own data center")


def _new_pod(body: CreatePod, account: Account) -> Pod:
    pod = Pod(
        **account.identity("pod"),
        name=body.name,
        cost=VCPU_PRICE * body.cpu.vcpu_count if body.cpu else Fraction(),
        cpu=body.cpu.sent() if body.cpu else None,
        image=body.image or DEFAULT_IMAGE,
        args=body.args,
        disk=body.disk or DEFAULT_DISK_GB,
        mounts=body.mounts.sent(),
        env=({"JUPYTER_PASSWORD": "simulated"} if body.start_jupyter else {}) | body.env,
        ports=body.ports,
        registry=body.registry,
        cloud=body.cloud,
        data_center=_data_center(body),
    )
    pod.created += RECORDING_DELAY
    if body.gpu:
        pod.gpu, pod.gpu_count = body.gpu.id, body.gpu.count
        pod.cost = Fraction(account.settings.gpu_prices[pod.gpu]) * pod.gpu_count
    return pod


def _data_center(body: CreatePod) -> str | None:
    if body.cloud == "COMMUNITY":
        return None
    if body.mounts.network or not body.data_center_ids:
        return DATA_CENTER
    return body.data_center_ids[0]


def _enqueue(body: CreatePod, queue: Queue, account: Account) -> Response:
    if body.gpu is None:
        raise Problem(400, "only GPU pods can be queued")
    expires = queue.expires_at
    queued = QueuedPod(
        **account.identity("que"),
        name=body.name,
        expires=millis(expires.timestamp()) if expires else account.now + QUEUE_PATIENCE,
        image=body.image or None,
        template=body.template_id or None,
        gpu=body.gpu.id,
        gpu_count=body.gpu.count,
        cloud=body.cloud,
        data_centers=body.data_center_ids,
        env=body.env,
        terms=queue.sent(),
    )
    account.queued[queued.id] = queued
    return Response(202, queued_view(queued, account.now))
