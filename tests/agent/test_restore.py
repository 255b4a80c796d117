import random
import shutil
import threading

import pytest

from leaseguard_local.simulators.server import Fault, Response
from tests.agent.helpers import (
    archive_of,
    contents,
    let_reports_pass,
    picture,
    run_once,
    silence,
    until,
    write,
)


@pytest.fixture
def parts(data):
    write(data, {"noise": random.Random(1).randbytes(1 << 20)})
    archive = archive_of(data)
    return [archive[start : start + 300_000] for start in range(0, len(archive), 300_000)]


def test_replace_leaves_exactly_the_snapshot_before_the_workload_starts(
    container, guard, data, parts
):
    before, folder = picture(data), data.stat().st_ino
    write(data, {"model.bin": b"stale", "extra/file": b"x"})
    guard.order_restore("s1", parts, data)
    container.boot(["cp", "data/model.bin", "seen"])
    assert (container.exit_code(), container.read("seen")) == (0, "weights")
    assert (picture(data), data.stat().st_ino) == (before, folder)
    assert guard.last["restore"] == {
        "id": "s1",
        "state": "restored",
        "error": None,
        "written": [str(data)],
    }


def test_fill_restores_only_what_is_missing_or_empty(container, guard, store, data, tmp_path):
    wiped = write(tmp_path / "wiped", {"file": b"old"})
    guard.order_restore("s1", [archive_of(data, wiped)], data, wiped, mode="fill")
    (wiped / "file").unlink()
    write(data, {"model.bin": b"newer"})
    run_once(container)
    assert (contents(wiped), contents(data)["model.bin"]) == ({"file": b"old"}, b"newer")

    store.requests.clear()
    run_once(container)
    assert (store.requests, guard.last["restore"]["written"]) == ([], [])


def test_each_later_boot_says_what_was_restored(container, guard, data, parts, tmp_path):
    guard.order_restore("s1", parts, data)
    guard.order(paths=[str(data)])
    shutil.rmtree(data)
    image = write(tmp_path / "image", {"defaults": b"none"})
    shutil.copytree(image, data)
    run_once(container)
    first = guard.last["restore"]
    assert (first["written"], guard.last["restored_before"]) == ([str(data)], None)
    for _ in range(2):
        run_once(container)
        assert (guard.last["restore"]["written"], guard.last["restored_before"]) == ([], first)

    shutil.rmtree(data)
    shutil.copytree(image, data)
    run_once(container)
    assert guard.last["restored_before"]["written"] == []


def test_a_repeated_replace_does_not_undo_the_workloads_writes(container, guard, data, parts):
    guard.order_restore("s1", parts, data)
    run_once(container)
    write(data, {"model.bin": b"newer"})
    run_once(container)
    assert contents(data)["model.bin"] == b"newer"


def test_a_corrupt_part_and_an_expired_url_are_retried_alone(container, guard, store, data, parts):
    def expire_urls():
        store.signature += "-renewed"
        guard.order_restore("s1", parts, data)

    before = picture(data)
    shutil.rmtree(data)
    store.faults += [
        Fault("/archive", skip=1, times=1, answer=Response(206, bytes(300_000))),
        Fault("/archive", skip=2, times=1, before=expire_urls),
    ]
    guard.order_restore("s1", parts, data)
    run_once(container)
    assert picture(data) == before
    assert sum(request.path == "/archive" for request in store.requests) >= len(parts) + 2
    assert sum(r.headers.get("range", "").startswith("bytes=0-") for r in store.requests) == 1


def test_a_failed_restore_starts_nothing_and_is_tried_again(container, guard, store, data, parts):
    before = picture(data)
    store.faults.append(Fault("/manifest", answer=Response(200, b"{}"), times=1))
    guard.order_restore("s1", parts, data)
    container.boot()
    assert "manifest" in until(lambda: guard.result("restore", "failed"))["error"]
    assert (container.starts, picture(data)) == ([], before)
    assert until(lambda: guard.result("restore", "restored") and container.starts)


def test_a_network_that_comes_up_late_does_not_cost_the_restore(container, guard, data, parts):
    shutil.rmtree(data)
    guard.order_restore("s1", parts, data)
    guard.faults.append(Fault("", drop=True, times=3))
    container.boot(["cp", "data/model.bin", "seen"])
    assert (container.exit_code(), container.read("seen")) == (0, "weights")


def test_a_due_restore_waits_for_the_guard_once_only(container, guard, data, parts):
    container.env["LEASEGUARD_RESTORE"] = "1"
    silence(guard)
    container.boot()
    until(lambda: "a restore is due" in container.read("log"))
    assert container.starts == []

    guard.order_restore("s1", parts, data)
    guard.faults.clear()
    until(lambda: container.starts)

    silence(guard)
    run_once(container)


def test_a_wiped_path_is_not_started_on_because_the_state_says_restored(
    container, guard, data, parts
):
    guard.order_restore("s1", parts, data)
    run_once(container)
    shutil.rmtree(data)
    silence(guard)
    container.boot()
    until(lambda: "waiting for it" in container.read("log"))
    assert container.starts == []


def test_paths_that_await_a_restore_are_never_snapshotted(container, guard, store, data):
    container.env["LEASEGUARD_RESTORE"] = "1"
    guard.order_snapshot("s2", data)
    container.boot()
    assert "restore is due" in until(lambda: guard.result("snapshot", "failed"))["error"]
    assert store.requests == []


@pytest.mark.parametrize("state_survives", [True, False])
def test_a_restore_that_was_cut_short_counts_as_empty(
    container, guard, store, data, parts, state_survives
):
    before, over = picture(data), threading.Event()
    store.faults.append(Fault("/archive", skip=2, times=1, before=over.wait, drop=True))
    guard.order_restore("s1", parts, data)
    shutil.rmtree(data)
    container.boot()
    until(lambda: (data / "noise").exists() and store.faults[0].times == 0)
    container.kill()
    over.set()

    if state_survives:
        guard.order(restore=None)
        container.boot()
        until(lambda: "a restore is due" in container.read("log"))
        let_reports_pass(guard)
        assert container.starts == []
        container.kill()
    else:
        shutil.rmtree(container.home / "disk")
    guard.order_restore("s1", parts, data, mode="fill")
    run_once(container)
    assert picture(data) == before
