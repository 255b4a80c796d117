"""Reading, changing and ending pods."""

from leaseguard_local.simulators.runpod.api.call import Call
from leaseguard_local.simulators.runpod.api.inputs import PodAction, PodsQuery, UpdatePod
from leaseguard_local.simulators.runpod.api.paging import page
from leaseguard_local.simulators.runpod.api.problems import Problem, find
from leaseguard_local.simulators.runpod.api.views import listed_pod_view, pod_view
from leaseguard_local.simulators.runpod.placement import check_can_start
from leaseguard_local.simulators.runpod.resources import Pod
from leaseguard_local.simulators.server import Response

LABELS = {"name", "locked"}
CONTAINER_FIELDS = {"env", "image", "args", "disk", "ports", "registry"}


def list_pods(call: Call) -> Response:
    query, account = call.query(PodsQuery), call.account
    pods = account.pods.values() if account.frozen_list is None else account.frozen_list
    wanted = (pod for pod in pods if query.include_cluster_pods or not pod.cluster)
    return page(call, "pods", wanted, listed_pod_view, query)


def get_pod(call: Call) -> Response:
    return Response(200, pod_view(find(call.account.pods, call.id, "pod"), call.account.now))


def update_pod(call: Call) -> Response:
    body, account = call.body(UpdatePod), call.account
    pod, sent = _standalone_pod(call), body.model_fields_set
    if unknown := sent - LABELS - CONTAINER_FIELDS:
        raise Problem(501, f"the simulator cannot change {', '.join(sorted(unknown))}")
    resets = bool(sent & CONTAINER_FIELDS)
    if resets and (body.locked or "locked" not in sent):
        _refuse_if_locked(pod)
    for name in sent:
        setattr(pod, name, getattr(body, name))
    if resets:
        account.ledger.charge(pod.meter, pod.rate)
        account.restart_container(pod)
    return Response(200, pod_view(pod, account.now))


def delete_pod(call: Call) -> Response:
    pod = _standalone_pod(call)
    if call.settings.lock_blocks_terminate:
        _refuse_if_locked(pod)
    call.account.terminate(pod, call.key.token)
    return Response(204)


def act_on_pod(call: Call) -> Response:
    action, account = call.body(PodAction).action, call.account
    call.key.require("pods:write", call.id if action == "stop" else None)
    if action == "terminate":
        return delete_pod(call)
    pod = _standalone_pod(call)
    if action not in pod.actions:
        raise Problem(409, f"cannot {action} a pod whose status is {pod.status}")
    # The answer to a stop still carries the runtime of the container that it ended.
    stale = {"runtime": pod_view(pod, account.now)["runtime"]} if action == "stop" else {}
    if action == "start":
        check_can_start(account, pod.cost)
        account.start(pod)
    elif action == "stop":
        _refuse_if_locked(pod)
        account.stop(pod, call.key.token)
    else:
        _refuse_if_locked(pod)
        account.restart_container(pod)
    return Response(200, pod_view(pod, account.now) | stale)


def _standalone_pod(call: Call) -> Pod:
    pod = find(call.account.pods, call.id, "pod")
    if pod.cluster:
        raise Problem(409, f"pod is a member of cluster {pod.cluster['id']}")
    return pod


def _refuse_if_locked(pod: Pod) -> None:
    if pod.locked:
        raise Problem(409, "pod is locked")
