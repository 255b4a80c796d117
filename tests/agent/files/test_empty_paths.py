"""Paths that are empty or missing: at boot, in a snapshot and in a restore."""

import errno
import os
import shutil
from urllib.parse import quote

import pytest

from leaseguard_pod.archive.contents import contents_of
from leaseguard_pod.archive.paths import is_empty, resolve
from tests.agent.helpers import (
    IMPATIENT,
    archive_of,
    contents,
    let_reports_pass,
    patched,
    restore_from,
    run_once,
    silence,
    take_snapshot,
    until,
    write,
)


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out: é").mkdir()
    return tmp_path / "out: é"


def launch_with(container, *paths):
    container.env["LEASEGUARD_PATHS"] = ":".join(quote(str(path)) for path in paths)


def first_running(guard):
    return until(lambda: next((r for r in list(guard.reports) if r["phase"] == "running"), None))


def test_empty_and_missing_paths_do_not_lose_the_data_beside_them(container, guard, data, output):
    container.boot()
    before, result = contents(data), take_snapshot(guard, data, output, data.parent / "missing")
    assert (result["paths"], result["empty"]) == ([str(data), str(output)], [str(output)])
    assert restore_from(result, guard, container, "fill") == []
    output.rmdir()
    assert restore_from(result, guard, container, "fill") == [str(output)]
    assert (output.is_dir(), contents(data)) == (True, before)

    silence(guard)  # An empty path must not make the agent wait for ever.
    container.boot(["true"], patched(IMPATIENT))
    assert container.exit_code() == 0


def test_a_snapshot_may_hold_nothing(container, guard, tmp_path):
    container.boot()
    result = take_snapshot(guard, tmp_path / "missing")
    assert (result["state"], result["paths"], result["files"]) == ("uploaded", [], 0)
    assert restore_from(result, guard, container) == []


def test_a_failing_disk_is_neither_missing_nor_empty(data, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    [root] = resolve([str(data)])
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", fail)
        patch.setattr(os, "stat", fail)
        with pytest.raises(OSError, match="Input/output"):
            contents_of([str(data)])
        with pytest.raises(OSError, match="Input/output"):
            is_empty(root)


def test_the_first_running_report_says_what_was_empty(container, guard, data, output):
    launch_with(container, data, output)
    container.boot(["sh", "-c", 'echo x > "$0/x"; exec sleep 60', str(output)])
    assert first_running(guard)["empty_at_start"] == [str(output)]
    assert guard.reports[0]["empty_at_start"] is None
    until((output / "x").exists)
    take_snapshot(guard, output)
    guard.order(hold=False, snapshot=None)
    until(lambda: guard.last["phase"] == "running")
    assert guard.last["empty_at_start"] == [str(output)]


def test_orders_win_over_the_state_file_which_wins_over_the_environment(
    container, guard, data, output
):
    launch_with(container, data.parent / "missing")
    for told, empty in [([str(output)], [str(output)]), (None, [str(output)]), ([], [])]:
        guard.order(paths=told)
        run_once(container)
        assert guard.last["empty_at_start"] == empty


def test_with_an_empty_path_a_late_guard_still_restores(container, guard, data):
    launch_with(container, data)
    guard.order_restore("s1", [archive_of(data)], data, mode="fill")
    shutil.rmtree(data)
    silence(guard)
    container.boot(["cp", "data/model.bin", "seen"], patched(IMPATIENT))
    until(lambda: "waiting up to 300 s" in container.read("log"))
    guard.faults.clear()
    assert (container.exit_code(), container.read("seen")) == (0, "weights")


@pytest.mark.parametrize("end", ["time", "signal", "content"])
def test_the_wait_for_a_silent_guard_ends(container, guard, output, end):
    launch_with(container, write(output, {"file": b"x"} if end == "content" else {}))
    container.env["LEASEGUARD_WAIT_SECONDS"] = "1" if end == "time" else ""
    silence(guard)
    container.boot(["true"], patched(IMPATIENT))
    if end == "signal":
        until(lambda: "waiting up to" in container.read("log"))
        container.agent.terminate()
    assert container.exit_code() == (143 if end == "signal" else 0)


def test_a_guard_with_nothing_to_restore_releases_the_wait_for_good(container, guard):
    container.env["LEASEGUARD_RESTORE"] = "1"
    container.boot()
    until(lambda: guard.last.get("complaints"))
    guard.order(restore_due=False)
    assert first_running(guard)["complaints"] == []
    silence(guard)
    container.boot(["true"], patched(IMPATIENT))
    assert container.exit_code() == 0


def test_a_half_restored_path_is_never_started_on(container, guard, data):
    write(data, {".leaseguard-pod-restoring": b""})
    guard.order(paths=[str(data)], restore_due=False)
    container.boot()
    until(lambda: "a restore is due" in container.read("log"))
    let_reports_pass(guard)
    assert container.starts == []


@pytest.mark.parametrize("due_at_launch", ["", "1"])
def test_a_boot_may_be_frozen_before_its_restore(container, guard, data, due_at_launch):
    container.env["LEASEGUARD_RESTORE"] = due_at_launch
    archive = archive_of(data)
    shutil.rmtree(data)
    guard.order(hold=True, paths=[str(data)])
    container.boot()
    let_reports_pass(guard, 10)
    assert (guard.last["phase"], guard.last["complaints"]) == ("booting", [])
    guard.order_restore("s1", [archive], data)
    assert first_running(guard)["empty_at_start"] == []


def test_a_state_file_that_missed_a_restores_end_costs_no_work(container, guard, data):
    guard.order_restore("s1", [archive_of(data)], data, mode="fill")
    run_once(container)
    [file] = container.home.glob("disk/*/*.json")
    file.write_text(file.read_text().replace('"unfinished": []', f'"unfinished": ["{data}"]'))
    write(data, {"model.bin": b"newer"})
    run_once(container)
    assert contents(data)["model.bin"] == b"newer"


def test_an_empty_start_is_remembered_until_the_guard_has_heard_of_it(container, guard, data):
    container.boot()
    result = take_snapshot(guard, data)
    guard.order(hold=False, snapshot=None)
    until(lambda: guard.last["phase"] == "running")
    container.kill()
    shutil.rmtree(data)
    launch_with(container, data)
    container.env["LEASEGUARD_WAIT_SECONDS"] = "1"
    silence(guard)
    container.boot(["sh", "-c", 'mkdir "$0"; echo new > "$0/x"', str(data)], patched(IMPATIENT))
    assert container.exit_code() == 0

    guard.faults.clear()
    assert restore_from(result, guard, container, "fill") == []
    told = next(each for each in guard.reports if each["restore"])
    assert told["empty_at_start"] == [str(data)]
    run_once(container)
    assert guard.last["empty_at_start"] == []
