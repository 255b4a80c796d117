"""Pauses, resumes and deadlines, with nothing standing in for the agent or for S3."""

import os
import shutil
import time

import pytest

from leaseguard_local.containers import container, crash_loop, on_runpod
from tests.agent.helpers import until
from tests.e2e.live import WORKLOAD, starts

LAUNCH = {"runpod": {"image": "render:1", "gpu": {"id": "NVIDIA GeForce RTX 4090", "count": 1}}}


def tree(root):
    return {
        path.relative_to(root): (
            path.lstat().st_mode,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
    }


def test_pause_then_resume_gives_a_new_pod_the_same_bytes(shared, tmp_path):
    disk = tmp_path / "disk"
    data = disk / "data"
    (data / "empty").mkdir(parents=True)
    (data / "two parts").write_bytes(os.urandom(17 * 2**20))
    (data / "odd\nname \udcff").write_text("x")
    (data / "link").symlink_to("two parts")
    (data / "two parts").chmod(0o640)
    saved = tree(data)
    env = shared.register("b", snapshot={"paths": [str(data)]}, launch=LAUNCH)
    first = shared.runpod.create_pod(env=env)
    with container(on_runpod(shared.runpod, first), disk):
        shared.reconcile()
        shared.call("POST", "/jobs/b/pause")
        shared.job_when("b", "paused")
    assert shared.runpod.status(first) is None
    shutil.rmtree(disk)

    shared.call("POST", "/jobs/b/resume")
    (second,) = until(shared.runpod.pod_ids)
    with container(on_runpod(shared.runpod, second), disk):
        shared.job_when("b", "running")
    assert tree(data) == saved

    (data / "link").unlink()  # A later boot must not overwrite newer work.
    with container(on_runpod(shared.runpod, second), disk, WORKLOAD):
        until(lambda: starts(disk))
    assert not (data / "link").is_symlink()


def test_a_stopped_pod_gets_back_what_was_on_its_container_disk(shared, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (data / "state").write_text("hours of work")
    env = shared.register("stopped", snapshot={"paths": [str(data)]})
    pod = shared.runpod.create_pod(env=env, volume=10)
    with container(on_runpod(shared.runpod, pod), tmp_path):
        shared.reconcile()
        shared.call("POST", "/jobs/stopped/pause")
        shared.job_when("stopped", "paused")
    (data / "state").write_text("as the image ships it")

    shared.call("POST", "/jobs/stopped/resume")
    until(lambda: shared.runpod.is_billing(pod))
    with container(on_runpod(shared.runpod, pod), tmp_path):
        shared.job_when("stopped", "running")
    assert (data / "state").read_text() == "hours of work"


def test_a_wiped_disk_fails_the_pause_and_the_workload_starts_again(shared, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    (data / "state").write_text("good")
    pod = shared.runpod.create_pod(env=shared.register("wiped", snapshot={"paths": [str(data)]}))
    with container(on_runpod(shared.runpod, pod), tmp_path, WORKLOAD):
        shared.reconcile()
        until(lambda: starts(tmp_path) == 1)
        shared.call("POST", "/jobs/wiped/snapshot")
        until(lambda: starts(tmp_path) == 2)
        good = shared.job("wiped")["snapshot"]

        (data / "state").unlink()
        shared.call("POST", "/jobs/wiped/pause")
        until(lambda: starts(tmp_path) == 3)
        job = shared.job_when("wiped", "running")
    assert (job["snapshot"], "empty" in job["snapshot_error"]) == (good, True)
    assert shared.runpod.is_billing(pod)

    with container(on_runpod(shared.runpod, pod), tmp_path, WORKLOAD):
        until(lambda: starts(tmp_path) == 4)
    assert (data / "state").read_text() == "good"


def test_the_files_of_an_image_do_not_pass_for_state_after_a_wipe(shared, tmp_path):
    disk = tmp_path / "disk"
    data, method = disk / "data", {"paths": [str(disk / "data")]}
    pod = shared.runpod.create_pod(env=shared.register("seeded", snapshot=method))

    def boot_from_the_image():
        shutil.rmtree(disk, ignore_errors=True)
        data.mkdir(parents=True)
        (data / "state").write_text("as the image ships it")
        os.utime(data / "state", (0, 0))
        return container(on_runpod(shared.runpod, pod), disk, WORKLOAD)

    with boot_from_the_image():
        shared.reconcile()
        until(lambda: starts(disk) == 1)
        (data / "state").write_text("hours of work")
        shared.call("POST", "/jobs/seeded/snapshot")
        until(lambda: starts(disk) == 2 and not shared.job("seeded")["snapshotting"])
    with boot_from_the_image():
        until(lambda: starts(disk) == 1)
    assert (data / "state").read_text() == "hours of work"

    (data / "state").write_text("newer work")
    with container(on_runpod(shared.runpod, pod), disk, WORKLOAD):
        until(lambda: starts(disk) == 2)
    assert (data / "state").read_text() == "newer work"


def test_an_extension_outlives_a_restart_with_the_old_environment(shared, tmp_path):
    env = shared.register("longer", max_runtime="1h")
    pod = shared.runpod.create_pod(env=env, age_seconds=3601)
    shared.call("PATCH", "/jobs/longer", {"max_runtime": "2h"})
    shared.reconcile()
    for boot, api in enumerate((env["LEASEGUARD_API"], "http://127.0.0.1:9"), start=1):
        old = on_runpod(shared.runpod, pod) | {"LEASEGUARD_API": api}
        with container(old, tmp_path, WORKLOAD):
            until(lambda boot=boot: starts(tmp_path) == boot)
    assert shared.runpod.is_billing(pod)


@pytest.mark.parametrize("volume", [0, 10])
def test_a_crash_looping_pod_ends_itself_with_the_guard_dead(shared, tmp_path, volume):
    job = f"alone-{volume}"
    env = shared.register(job, max_runtime="1h") | {"LEASEGUARD_API": "http://127.0.0.1:9"}
    deadline = time.time() + 3
    pod = shared.runpod.create_pod(env=env, age_seconds=3600 - 3, volume=volume)
    with crash_loop(on_runpod(shared.runpod, pod), tmp_path, "exit 137"):
        until(lambda: not shared.runpod.is_billing(pod))
    assert shared.runpod.ended_at(pod) >= deadline - 1
    assert shared.runpod.status(pod) == ("EXITED" if volume else None)
