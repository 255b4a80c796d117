"""The life of a simulated pod, and of clusters and queued pods."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from leaseguard_local.simulators.runpod import WRITE_KEY

NEW_POD = {"name": "render", "image": "blender", "gpu": {"id": "NVIDIA RTX A2000", "count": 2}}

START = datetime(2027, 1, 13, 12, tzinfo=UTC)


def act(api, pod, action):
    return api.post(f"/pods/{pod}/action", json={"action": action})


def test_a_new_pod_is_running_and_billed_before_its_container_is_up(runpod, api, clock):
    pod = api.post("/pods", json=NEW_POD | {"env": {"JOB": "7"}, "disk": 72}).json()
    assert re.fullmatch("[a-z0-9]{14}", pod["id"])
    assert (pod["status"], pod["runtime"], pod["cost"]) == ("RUNNING", None, 0.24)
    assert pod["startedAt"] < pod["createdAt"]
    clock.shift(36)
    assert api.get(f"/pods/{pod['id']}").json()["runtime"]["uptime"] == 6
    assert runpod.cost_of(pod["id"]) == Decimal("0.0025")
    assert runpod.env_of(pod["id"]) == {"JOB": "7"}


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"terminateAfter": "2027-01-14T00:00:00Z"}, 422),
        ({"image": ""}, 422),
        ({"disk": "20"}, 422),
        ({"env": {"CAP": 5}}, 422),
        ({"gpu": None}, 400),
        ({"cpu": {"id": "cpu3c", "vcpuCount": 2}}, 400),
        ({"gpu": {"id": "abacus"}}, 400),
        ({"mounts": {"network": [{"volumeId": "absent", "path": "/data"}]}}, 404),
        ({"args": "x" * 102400}, 413),
    ],
)
def test_a_bad_create_makes_nothing(runpod, api, change, status):
    assert api.post("/pods", json=NEW_POD | change).status_code == status
    assert runpod.all_pod_ids() == []


def test_nothing_starts_without_stock(runpod, api):
    stopped = runpod.create_pod(status="EXITED")
    runpod.in_stock = False
    for refusal in api.post("/pods", json=NEW_POD), act(api, stopped, "start"):
        assert refusal.status_code == 400
        assert "no longer any instances available" in refusal.json()["detail"]
    assert not runpod.is_billing(stopped)


def test_stop_keeps_cost_and_start_time_and_answers_with_a_stale_runtime(runpod, api, clock):
    pod = runpod.create_pod(age_seconds=100)
    assert act(api, pod, "stop").json()["runtime"]["uptime"] == 70
    stopped = api.get(f"/pods/{pod}").json()
    assert (stopped["status"], stopped["cost"], stopped["runtime"]) == ("EXITED", 0.5, None)
    assert stopped["startedAt"] == "2027-01-13T11:58:20.000Z"
    clock.shift(60)
    assert act(api, pod, "start").json()["startedAt"] == "2027-01-13T12:01:00.000Z"
    assert (runpod.ended_at(pod), runpod.ended_by(pod)) == (START.timestamp(), WRITE_KEY)


@pytest.mark.parametrize(
    ("status", "allowed"),
    [
        ("RUNNING", {"stop", "restart", "terminate"}),
        ("PROVISIONING", {"stop", "terminate"}),
        ("STARTING", {"stop", "terminate"}),
        ("EXITED", {"start", "terminate"}),
        ("ERROR", {"start", "terminate"}),
    ],
)
def test_the_status_decides_the_actions(runpod, api, status, allowed):
    for action, success in {"start": 200, "stop": 200, "restart": 200, "terminate": 204}.items():
        answer = act(api, runpod.create_pod(status=status), action)
        assert answer.status_code == (success if action in allowed else 409)


def test_a_terminated_pod_vanishes(runpod, api):
    pod = runpod.create_pod()
    deleted = api.delete(f"/pods/{pod}")
    assert (deleted.status_code, deleted.content) == (204, b"")
    assert api.get(f"/pods/{pod}").json()["detail"] == "pod not found"
    assert api.delete(f"/pods/{pod}").status_code == 404
    assert api.get("/pods").json()["pods"] == []
    assert (runpod.status(pod), runpod.pod_ids(), runpod.all_pod_ids()) == (None, [], [pod])


def test_a_lock_holds_until_it_is_cleared(runpod, api):
    pod = runpod.create_pod(locked=True)
    assert {act(api, pod, a).status_code for a in ("stop", "restart", "terminate")} == {409}
    assert api.patch(f"/pods/{pod}", json={"env": {}}).status_code == 409
    assert api.patch(f"/pods/{pod}", json={"locked": False}).json()["locked"] is False
    assert api.delete(f"/pods/{pod}").status_code == 204


def test_a_lock_can_be_made_to_let_terminate_through(runpod, api):
    runpod.lock_blocks_terminate = False
    assert api.delete(f"/pods/{runpod.create_pod(locked=True)}").status_code == 204


def test_new_env_replaces_the_old_and_resets_the_container_but_a_new_name_does_not(runpod, api):
    pod = runpod.create_pod(env={"A": "1"}, age_seconds=100)
    renamed = api.patch(f"/pods/{pod}", json={"name": "other"}).json()
    assert (renamed["name"], renamed["env"]) == ("other", {"A": "1"})
    assert renamed["runtime"]["uptime"] == 70
    edited = api.patch(f"/pods/{pod}", json={"env": {"B": "2"}}).json()
    assert (edited["env"], edited["runtime"]) == ({"B": "2"}, None)


def test_a_crash_loop_resets_uptime_and_nothing_else(runpod, api, clock):
    pod = runpod.create_pod(cost=1, crash_every=600)
    before = api.get(f"/pods/{pod}").json()
    clock.shift(timedelta(days=2))
    after = api.get(f"/pods/{pod}").json()
    assert after["runtime"]["uptime"] == 570
    assert after | {"runtime": None} == before
    assert runpod.cost_of(pod) == 48


@pytest.mark.parametrize("trouble", [{"boots": False}, {"status": "PROVISIONING"}])
def test_a_pod_that_never_boots_is_billed(runpod, api, clock, trouble):
    started = []
    runpod.on_start = started.append
    pod = runpod.create_pod(cost=20, **trouble)
    clock.shift(900)
    assert api.get(f"/pods/{pod}").json()["runtime"] is None
    assert (runpod.cost_of(pod), started) == (5, [])


def test_an_unpriced_pod_is_not_free(runpod, api):
    pod = runpod.create_pod(cost=None, age_seconds=3600)
    assert api.get(f"/pods/{pod}").json()["cost"] is None
    assert runpod.cost_of(pod) == Decimal("0.50")


def test_listeners_follow_the_container(runpod, api, clock):
    heard = []
    runpod.on_start = lambda pod: heard.append(f"start {pod}")
    runpod.on_end = lambda pod: heard.append(f"end {pod}")
    pod = runpod.create_pod("p", crash_every=600)
    clock.shift(3600)
    act(api, pod, "stop")
    clock.shift(3600)
    runpod.start_pod(pod)
    runpod.stop_pod(pod)
    runpod.terminate_pod(pod)
    assert heard == ["start p", "start p", "end p", "start p", "end p"]


def test_a_listener_may_call_the_api(runpod, api):
    answers = []
    runpod.on_start = lambda pod: answers.append(api.get(f"/pods/{pod}").status_code)
    api.post("/pods", json=NEW_POD)
    assert answers == [200]


def test_cluster_members_end_only_with_their_cluster(runpod, api):
    cluster, members = runpod.create_cluster(2, cost=3)
    assert runpod.spend_rate == 6
    assert api.delete(f"/pods/{members[0]}").status_code == 409
    assert act(api, members[0], "stop").status_code == 409
    assert api.patch(f"/pods/{members[0]}", json={"name": "x"}).status_code == 409
    listed = api.get(f"/clusters/{cluster}/pods").json()["pods"]
    assert {pod["id"]: pod["cluster"]["rank"] for pod in listed} == {members[0]: 0, members[1]: 1}
    assert api.delete(f"/clusters/{cluster}").status_code == 204
    assert api.get(f"/clusters/{cluster}").status_code == 404
    assert (runpod.pod_ids(), runpod.spend_rate) == ([], 0)


def test_a_queued_pod_becomes_the_pod_that_was_asked_for(runpod, api):
    answer = api.post("/pods", json=NEW_POD | {"env": {"JOB": "7"}, "queue": {}})
    assert (answer.status_code, runpod.pod_ids()) == (202, [])
    pod = runpod.deploy_queued(answer.json()["id"])
    queued = api.get(f"/queued-pods/{answer.json()['id']}").json()
    assert (queued["status"], queued["podId"]) == ("DEPLOYED", pod)
    shown = api.get(f"/pods/{pod}").json()
    assert (shown["name"], shown["env"], shown["cost"]) == ("render", {"JOB": "7"}, 0.24)
    assert api.delete(f"/queued-pods/{queued['id']}").status_code == 409


def test_a_queued_pod_is_cancelled_or_expires(runpod, api, clock):
    cancelled, forgotten = runpod.queue_pod(), runpod.queue_pod()
    assert api.delete(f"/queued-pods/{cancelled}").status_code == 204
    clock.shift(timedelta(days=30))
    listed = api.get("/queued-pods").json()["queuedPods"]
    assert {q["id"]: q["status"] for q in listed} == {cancelled: "CANCELLED", forgotten: "EXPIRED"}
    with pytest.raises(ValueError, match="CANCELLED"):
        runpod.deploy_queued(cancelled)
