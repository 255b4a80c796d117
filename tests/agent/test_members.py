"""An agent's name in its job, its own state file, and the volumes that it covers."""

import json
import socket

import pytest

from leaseguard_pod.archive import mounts
from leaseguard_pod.settings import read_settings
from leaseguard_pod.state import State
from leaseguard_pod.supervisor import Freeze
from leaseguard_pod.support.failure import Complaints
from tests.agent.helpers import patched, take_snapshot, until, write

AKASH = {"AKASH_DEPLOYMENT_SEQUENCE": "1", "KUBERNETES_SERVICE_HOST": "unused"}


@pytest.mark.parametrize(
    ("environ", "host", "given", "member"),
    [
        (AKASH, "db-0", "", "db"),
        (AKASH, "my-db-2", "", "my-db-2"),
        (AKASH, "web-6d4cf56db6-x7k2p", "", "web"),
        (AKASH, "web-2-6d4cf56db6-24567", "", "web-2"),
        (AKASH | {"HOSTNAME": "0.0.0.0"}, "db-1", "", "db-1"),
        (AKASH | {"HOSTNAME": "db-1"}, "laptop", "", "db-1"),
        (AKASH, "laptop", "", None),
        (AKASH, "db-1", "store", "store-1"),
        (AKASH, "db-1", "n" * 63, "n" * 61 + "-1"),
        (AKASH, "db-0", "../bad", "db"),
        ({"AKASH_DEPLOYMENT_SEQUENCE": "1"}, "db-1", "", None),
        (AKASH | {"RUNPOD_POD_ID": "pod"}, "db-1", "", None),
        ({"RUNPOD_POD_ID": "pod"}, "db-1", "trainer", "trainer"),
    ],
)
def test_the_name(monkeypatch, environ, host, given, member):
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    complaints = Complaints()
    assert read_settings(environ | {"LEASEGUARD_MEMBER": given}, complaints).member == member
    assert ("LEASEGUARD_MEMBER" in str(complaints.current())) == (given == "../bad")


def test_the_name_is_in_every_call(container, guard, data):
    container.env["LEASEGUARD_MEMBER"] = "db"
    container.boot()
    take_snapshot(guard, data)
    assert {json.loads(request.body)["member"] for request in guard.requests} == {"db"}


def test_members_inherit_the_nameless_state_file_but_share_none(tmp_path):
    def boot(member, hold=None):
        state = State("1", member, Complaints())
        state.keep_in(str(tmp_path))
        state.sync()
        if hold is not None:
            state.put(Freeze(hold))
            state.sync()
        return state.get(Freeze).after_upload

    boot(None, hold=True)
    assert (boot("db"), boot("web", hold=False)) == (True, False)
    assert (boot("db"), boot("web"), boot(None)) == (True, False, True)


@pytest.fixture
def table(tmp_path, monkeypatch):
    rows = [
        ("0:50 /", "a", "tmpfs"),
        ("8:1 /pvc-a", "a", "ext4"),  # This mount hides the previous one.
        ("8:1 /pvc-a", "again", "ext4"),
        ("8:1 /pvc-b", "a/my\\040b", "ext4"),
        ("8:1 /hosts", "a/hosts", "ext4"),
        ("0:51 /", "a/shm", "tmpfs"),
    ]
    write(tmp_path, {"a/my b/x": b"", "a/hosts": b"", "a/shm/x": b"", "again/x": b""})
    (tmp_path / "link").symlink_to("a/my b")
    lines = [f"2 1 {disk} {tmp_path}/{at} rw shared:1 - {kind} none rw" for disk, at, kind in rows]
    (tmp_path / "mounts").write_text("\n".join(["1 0 0:1 / / rw - overlay none rw", *lines]))
    monkeypatch.setattr(mounts, "TABLE", str(tmp_path / "mounts"))


@pytest.mark.parametrize(
    ("paths", "count"),
    [
        ([], 0),
        (["a-2"], 0),
        (["a"], 2),
        (["a/missing", "again"], 1),
        (["link/x"], 1),
        (["a/shm/x"], 0),
    ],
)
def test_volumes_are_counted(table, tmp_path, paths, count):
    assert mounts.count_volumes([str(tmp_path / path) for path in paths]) == count


def test_the_count_is_reported_as_soon_as_the_paths_are_known(table, container, guard, tmp_path):
    container.env |= AKASH
    guard.order(interval_seconds=3600, hold=True, paths=[str(tmp_path / "a")])
    container.boot(program=patched("mounts.TABLE = 'mounts'"))
    assert until(lambda: guard.last.get("volumes"), 20) == 2
    assert guard.reports[0]["volumes"] is None


def test_a_hung_mount_does_not_block_reports(container, guard, data):
    container.env |= AKASH
    guard.order(paths=[str(data)])
    container.boot(program=patched("volumes.count_volumes = lambda _: volumes.time.sleep(60)"))
    until(lambda: len(guard.reports) > 10 and container.starts, 20)
    assert guard.last["volumes"] is None
