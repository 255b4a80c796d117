import io
import random
import shutil
import signal
import tarfile
import threading
from collections import Counter

import pytest

from leaseguard_local.simulators.server import Fault, Response
from leaseguard_pod.stopping import workload
from tests.agent.helpers import is_alive, let_reports_pass, patched, silence, take_snapshot, until


@pytest.fixture
def running(container, data):
    container.boot()
    until(lambda: container.starts)
    return container


@pytest.fixture
def stalled_store(store):
    """Makes uploads of the snapshot "s1" hang until the test is over."""
    over = threading.Event()
    store.faults.append(Fault("/s1/", before=over.wait, drop=True))
    yield store
    over.set()


def test_a_snapshot_goes_up_in_packs_and_a_failed_one_is_retried_alone(running, guard, store, data):
    big = random.Random(1).randbytes(9 << 20)
    (data / "big").write_bytes(big)
    store.faults.append(Fault("PUT /s1/", answer=Response(500), skip=1, times=1))
    guard.order_snapshot("s1", data)

    result = until(lambda: guard.result("snapshot", "uploaded"))

    content = store.archive_of(result)
    assert result == {
        "id": "s1",
        "state": "uploaded",
        "error": None,
        "bytes": len(content),
        "files": 3,
        "index": result["index"],
        "paths": [str(data)],
        "empty": [],
        "unclean": None,
        "left_out": [],
    }
    assert sorted(Counter(request.path for request in store.requests).values()) == [1, 1, 2]
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        assert archive.extractfile(str(data / "big")[1:]).read() == big


def test_the_workload_stays_frozen_until_the_guard_releases_it(running, guard, data):
    guard.order_snapshot("s1", data)
    until(lambda: guard.result("snapshot", "uploaded"))
    silence(guard)
    tried = len(guard.requests)
    until(lambda: len(guard.requests) > tried + 5)
    guard.faults.clear()
    let_reports_pass(guard)
    assert (guard.last["phase"], guard.last["snapshot"]["state"]) == ("held", "uploaded")
    assert [is_alive(pid) for pid in running.starts] == [False]

    guard.order(hold=False, snapshot=None)
    assert until(lambda: len(running.starts) == 2 and guard.last["phase"] == "running")


def test_last_writes_are_saved_and_no_descendant_lives_on(container, guard, store, data):
    daemon = "(setsid sh -c 'trap \"\" TERM; echo $$ >> starts; exec sleep 20' &)"
    script = f"trap 'echo saved > data/last; exit' TERM; {daemon}; sleep 20 & wait"
    container.env["LEASEGUARD_STOP_SECONDS"] = "0.5"
    container.boot(["sh", "-c", script])
    [pid] = until(lambda: container.starts)
    guard.order_snapshot("s1", data)
    until(lambda: guard.last["phase"] == "held")
    assert not is_alive(pid)
    assert until(lambda: guard.result("snapshot", "uploaded"))["files"] == 3


def test_a_script_is_told_to_stop_before_its_children_are(monkeypatch):
    told = []
    # The process ids have wrapped around.
    monkeypatch.setattr(workload, "descendants", lambda: [32767, 301, 300])
    monkeypatch.setattr(workload, "send", lambda *sent: told.append(sent))
    workload.Workload(["true"]).terminate()
    assert [pid for pid, number in told if number == signal.SIGTERM] == [32767, 301, 300]


def test_a_boot_after_an_upload_waits_for_the_guards_orders(running, guard, data):
    guard.order_snapshot("s1", data)
    until(lambda: guard.result("snapshot", "uploaded"))
    silence(guard)
    running.boot()
    until(lambda: "waiting for it" in running.read("log"))
    assert len(running.starts) == 1
    guard.order(hold=False, snapshot=None)
    guard.faults.clear()
    assert until(lambda: len(running.starts) == 2)


def test_a_stopped_pod_that_boots_with_no_network_finds_its_freeze_on_the_volume(
    container, guard, runpod, rent, data
):
    rent(volume=10)
    container.boot()
    until(lambda: container.starts)
    guard.order_snapshot("s1", data)
    until(lambda: guard.result("snapshot", "uploaded"))
    # This deadline is void in the next run.
    guard.order(deadline={"in_seconds": 0, "ending": "stop"})
    until(lambda: '"Word"' in next(container.home.glob("volume/*/*.json")).read_text())
    container.kill()
    (container.home / "log").unlink()
    shutil.rmtree(container.home / "disk")
    (container.home / "volume").rename(container.home / "my volume")
    (container.home / "mounts").write_text(
        f"2 1 8:16 / {container.home}/my\\040volume rw - xfs /dev/sdb rw\n"
    )
    silence(guard)
    silence(runpod)
    container.boot(program=patched("mounts.TABLE = 'mounts'"))
    until(lambda: "waiting for it" in container.read("log") or len(container.starts) > 1)
    assert (len(container.starts), "the deadline has come" in container.read("log")) == (1, False)


def test_a_failure_starts_the_workload_again_though_the_guard_still_orders_a_freeze(
    running, guard, data
):
    (data / ".leaseguard-pod-restoring").touch()
    guard.order_snapshot("s1", data)
    assert "cut short" in until(lambda: guard.result("snapshot", "failed"))["error"]
    until(lambda: len(running.starts) == 2)
    let_reports_pass(guard)
    assert (len(running.starts), guard.last["phase"]) == (2, "running")


def test_a_snapshot_that_is_no_longer_wanted_is_given_up(running, guard, store, data):
    guard.faults.append(Fault("/packs", answer=Response(409)))
    guard.order_snapshot("s1", data)
    assert "no longer wants" in until(lambda: guard.result("snapshot", "failed"))["error"]
    assert store.requests == []


def test_a_release_aborts_an_upload_that_hangs(running, guard, stalled_store, data):
    guard.order_snapshot("s1", data)
    until(lambda: stalled_store.requests)
    let_reports_pass(guard)
    assert guard.last["snapshot"]["state"] == "uploading"
    guard.order(hold=False)
    assert until(lambda: len(running.starts) == 2 and guard.result("snapshot", "failed"))


def test_a_new_snapshot_replaces_one_that_hangs(running, guard, stalled_store, data):
    guard.order_snapshot("s1", data)
    until(lambda: stalled_store.requests)
    guard.order_snapshot("s2", data)
    assert until(lambda: guard.result("snapshot", "uploaded"))["id"] == "s2"
    assert len(running.starts) == 1


def test_an_older_stack_is_told_at_once_and_its_order_disturbs_nothing(running, guard, data):
    guard.order(revision=1)
    assert "stack is older" in until(lambda: guard.last["complaints"])[0]
    assert "stack is older" in take_snapshot(guard, data)["error"]
    assert [is_alive(pid) for pid in running.starts] == [True]
