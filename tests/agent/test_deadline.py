import os
import shutil
import time

import httpx
import pytest

from leaseguard_local.simulators.runpod import WRITE_KEY
from leaseguard_local.simulators.server import Fault, Response
from leaseguard_local.simulators.vast import VastSimulator
from tests.agent.helpers import let_reports_pass, silence, until

HOUR = 3600


def extension(seconds):
    return {"in_seconds": seconds, "ending": "terminate"}


def set_lock(runpod, pod, locked):
    headers = {"authorization": f"Bearer {WRITE_KEY}"}
    answer = httpx.patch(f"{runpod.endpoint}/pods/{pod}", json={"locked": locked}, headers=headers)
    answer.raise_for_status()


def writes(runpod):
    return [request.method for request in runpod.requests if request.method != "GET"]


def test_with_the_guard_dead_a_running_pod_ends_itself(container, guard, runpod, rent):
    pod = rent(runtime=HOUR, age_seconds=HOUR - 1)
    silence(guard)
    container.boot(None)
    until(lambda: runpod.status(pod) is None)
    assert runpod.ended_by(pod) == container.env["RUNPOD_API_KEY"]


def test_a_spent_budget_stops_a_pod_with_a_volume_before_its_workload_starts(
    container, guard, runpod, rent
):
    pod = rent(runtime=4 * HOUR, budget=50, cost=48, age_seconds=63 * 60, volume=10)
    container.boot()
    until(lambda: "agreed to stop" in container.read("log"))
    let_reports_pass(guard)
    assert (runpod.status(pod), guard.last["phase"], container.starts) == ("EXITED", "ending", [])
    container.agent.terminate()
    assert container.exit_code() == 143


def test_the_guard_brings_the_deadline_forward_and_says_how_to_end(container, guard, runpod, rent):
    pod = rent(runtime=HOUR)
    container.boot()
    until(lambda: container.starts)
    guard.order(deadline={"in_seconds": 0, "ending": "stop"})
    assert until(lambda: runpod.status(pod) == "EXITED")


def test_an_extension_in_the_last_answer_is_obeyed(container, guard, runpod, rent):
    pod = rent(runtime=HOUR, age_seconds=2 * HOUR)
    guard.order(interval_seconds=60)
    runpod.faults.append(Fault("GET", times=1, before=lambda: until(lambda: guard.reports)))
    guard.faults.append(Fault("", skip=1, before=lambda: guard.order(deadline=extension(HOUR))))
    container.boot()
    until(lambda: container.starts and guard.last["phase"] == "running")
    assert guard.reports[1]["phase"] == "ending"
    assert runpod.status(pod) == "RUNNING"


def test_an_extension_survives_a_restart_that_wipes_the_container_disk(
    container, guard, runpod, rent
):
    pod = rent(runtime=HOUR, age_seconds=2 * HOUR, volume=10)
    guard.order(deadline=extension(HOUR))
    container.boot(["true"])
    container.exit_code()
    shutil.rmtree(container.home / "disk")
    guard.order(deadline=None)
    container.boot(["true"])
    assert (container.exit_code(), runpod.status(pod)) == (0, "RUNNING")


def test_a_deadline_from_before_a_stop_and_resume_is_void(container, guard, runpod, rent):
    pod = rent(runtime=HOUR, volume=10)
    guard.order(deadline=extension(0))
    container.boot()
    until(lambda: runpod.status(pod) == "EXITED" and "heard_at" in container.remembered)
    container.kill()
    guard.order(deadline=None)
    time.sleep(0.01)  # RunPod's times are in milliseconds.
    runpod.start_pod(pod)
    container.boot(["true"])
    assert (container.exit_code(), runpod.status(pod)) == (0, "RUNNING")


def test_a_crash_loop_does_not_reset_the_runtime_of_a_pod_that_cannot_be_read(
    container, runpod, rent
):
    pod = rent(runtime=1)
    runpod.faults.append(Fault("GET", answer=Response(500)))
    container.boot(["false"])

    def restart_until_ended():
        if container.agent.poll() is not None:
            container.boot(["false"])
        return runpod.status(pod) != "RUNNING"

    until(restart_until_ended)
    assert runpod.status(pod) == "EXITED"  # The agent cannot rule out a volume disk.


def test_a_read_that_leaves_out_the_mounts_does_not_show_a_pod_diskless(container, runpod, rent):
    pod = rent(runtime=0.1, volume=10)
    runpod.faults.append(Fault("GET", answer=Response(200, {"id": pod})))
    container.boot()
    until(lambda: not runpod.is_billing(pod))
    assert (runpod.status(pod), set(writes(runpod))) == ("EXITED", {"POST"})


def test_a_refused_terminate_falls_back_to_stop(container, runpod, rent):
    pod = rent(runtime=HOUR, age_seconds=HOUR)
    runpod.faults.append(Fault("DELETE", answer=Response(403)))
    container.boot()
    assert until(lambda: runpod.status(pod) == "EXITED")


def test_ending_outlasts_rate_limits_sigterm_and_the_workload(container, guard, runpod, rent):
    pod, tries = rent(), []
    limited = Response(429, headers={"Retry-After": "2"})
    runpod.faults += [
        Fault("DELETE", answer=limited, times=1, before=lambda: tries.append(time.monotonic())),
        Fault("DELETE", before=lambda: tries.append(time.monotonic())),
    ]
    container.boot()
    until(lambda: container.starts)
    guard.order(deadline=extension(0))
    until(lambda: tries)
    container.agent.terminate()
    until(lambda: runpod.status(pod) is None)
    assert tries[1] - tries[0] >= 2


def test_a_hung_disk_does_not_block_the_timer(container, runpod, rent):
    pod = rent(runtime=HOUR, age_seconds=HOUR, volume=10)
    folder = container.home / "volume" / ".leaseguard-pod"
    folder.mkdir()
    os.mkfifo(folder / f"{pod}.json")  # Opening a FIFO blocks for ever.
    container.boot()
    assert until(lambda: runpod.status(pod) == "EXITED")


def test_a_refused_key_is_complained_of_at_boot(container, guard, runpod, rent):
    rent(runtime=HOUR)
    runpod.expire_key(container.env["RUNPOD_API_KEY"])
    container.boot()
    [complaint] = until(lambda: guard.last.get("complaints"))
    assert "refuses RUNPOD_API_KEY" in complaint
    assert until(lambda: complaint in container.read("log") and container.starts)


def test_a_lock_is_complained_of_from_boot_until_it_is_lifted(container, guard, runpod, rent):
    pod = rent(runtime=HOUR, locked=True)
    container.boot()
    [complaint] = until(lambda: guard.last.get("complaints"))
    assert "is locked" in complaint
    assert writes(runpod) == []  # The agent leaves the owner's lock alone until the deadline.
    set_lock(runpod, pod, False)
    until(lambda: not guard.last["complaints"])


@pytest.mark.parametrize(("volume", "last_call"), [(10, "POST"), (0, "DELETE")])
def test_a_locked_pod_is_unlocked_and_ended(container, runpod, rent, volume, last_call):
    pod = rent(runtime=HOUR, age_seconds=HOUR, locked=True, volume=volume)
    # The simulator does not let a pod's own key unlock it.
    container.env["RUNPOD_API_KEY"] = WRITE_KEY
    container.boot()
    until(lambda: not runpod.is_billing(pod))
    assert writes(runpod)[:2] == ["PATCH", last_call]


def test_a_lock_that_was_set_after_boot_is_lifted_too(container, guard, runpod, rent):
    pod = rent(runtime=HOUR, volume=10)
    container.env["RUNPOD_API_KEY"] = WRITE_KEY
    container.boot()
    until(lambda: container.starts)
    set_lock(runpod, pod, True)
    guard.order(deadline=extension(0))
    until(lambda: runpod.status(pod) == "EXITED")


def test_a_refused_unlock_does_not_keep_the_agent_from_trying(container, runpod, rent):
    runpod.lock_blocks_terminate = False
    pod = rent(runtime=HOUR, age_seconds=HOUR, locked=True)
    container.boot()
    until(lambda: runpod.status(pod) is None)


def test_a_refused_stop_never_falls_back_to_erasing_the_disk(container, guard, runpod, rent):
    runpod.lock_blocks_terminate = False
    pod = rent(locked=True, volume=10)
    guard.order(deadline=extension(0))
    container.boot()
    until(lambda: writes(runpod).count("POST") >= 2)
    assert (runpod.status(pod), set(writes(runpod))) == ("RUNNING", {"PATCH", "POST"})
    until(lambda: "cannot end this pod: HTTP 409" in guard.last["complaints"])


@pytest.mark.parametrize(("age", "phase"), [(0, "running"), (HOUR, "ending")])
def test_a_cluster_member_complains_and_ends_nothing(container, guard, runpod, rent, age, phase):
    _, (member, _) = runpod.create_cluster(2, cost=4, age_seconds=age)
    rent(member, runtime=HOUR)
    container.env["RUNPOD_API_KEY"] = WRITE_KEY  # This key could delete the cluster.
    container.boot()
    until(lambda: guard.last.get("phase") == phase and guard.last["complaints"])
    let_reports_pass(guard)
    [complaint] = guard.last["complaints"]
    assert ("whole cluster" in complaint, writes(runpod)) == (True, [])


@pytest.fixture
def vast(container):
    """Puts the container on an instance that has run for an hour at $6."""
    with VastSimulator() as vast:
        vast.own = vast.create("6", age_seconds=HOUR)
        del container.env["AKASH_DEPLOYMENT_SEQUENCE"]
        container.env |= vast.env_of(vast.own) | {"LEASEGUARD_VAST_ENDPOINT": vast.url}
        yield vast


@pytest.mark.parametrize("limit", [{"RUNTIME_SECONDS": "3601"}, {"BUDGET_USD": "6"}])
def test_with_the_guard_dead_an_instance_stops_itself_and_keeps_its_disk(
    container, guard, vast, limit
):
    container.env |= {f"LEASEGUARD_{name}": value for name, value in limit.items()}
    vast.faults.append(Fault("PUT", Response(200, {"success": False}), times=1))
    silence(guard)
    container.boot()
    until(lambda: vast.phase(vast.own) == "stopped")
    assert vast.truth(vast.own).ended_by == container.env["CONTAINER_API_KEY"]


def test_an_instance_whose_job_may_have_moved_waits_for_the_guards_word(container, guard, vast):
    guard.order(asks_first=True)
    container.boot()
    until(lambda: container.starts and "AsksFirst" in container.remembered)
    silence(guard)
    container.boot()
    until(lambda: "only the guard knows" in container.read("log"))
    guard.order(hold=True, deadline={"in_seconds": 0, "ending": "stop"})
    guard.faults.clear()
    until(lambda: vast.phase(vast.own) == "stopped")
    assert len(container.starts) == 1


def test_a_container_id_of_another_platform_is_not_taken_for_vasts(container, guard):
    container.env["CONTAINER_ID"] = "123"
    container.boot()
    assert until(lambda: guard.reports)[0]["rental"] == "28337339"
