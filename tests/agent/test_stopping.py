"""The real agent stops workloads that are in the middle of something."""

import os
import sqlite3
import time
from contextlib import closing
from functools import partial

import pytest

from leaseguard_local.simulators.server import Fault
from tests.agent.helpers import (
    AS_IN_A_CONTAINER,
    BRISK,
    is_alive,
    let_reports_pass,
    patched,
    saved_size,
    take_snapshot,
    until,
)

ENDLESS_SAVE = "on_term(lambda: save(3000)); ready()"
LOGS_FOR_EVER = "while sleep 0.1; do date; done > data/a.log &"


def test_a_save_on_sigterm_may_outlast_the_grace(run, guard, store, data):
    run("on_term(lambda: save(70)); ready()")
    assert (take_snapshot(guard, data)["unclean"], saved_size(guard)) == (None, 70_000)


def test_a_save_of_many_files_with_old_times_may_outlast_the_grace(run, guard, data):
    run("""
def copy():
    for n in range(30):
        open(f"data/logs/{n}", "w").close()
        os.utime(f"data/logs/{n}", (0, 0))
        time.sleep(0.05)
on_term(copy); ready()""")
    result = take_snapshot(guard, data)
    assert (result["unclean"], result["files"]) == (None, 32)


def test_a_kill_in_mid_save_is_unclean_until_the_workload_has_run_again(
    run, container, guard, data
):
    run(ENDLESS_SAVE)
    reason = f"the workload was killed while it was writing '{data}/model.ckpt'"
    result = take_snapshot(guard, data, stop_seconds=1)
    assert (result["state"], result["unclean"]) == ("uploaded", reason)
    assert take_snapshot(guard, data, snapshot_id="s2")["unclean"] == reason
    container.kill()
    guard.order_snapshot("s3", data)
    container.boot()
    assert take_snapshot(guard, data, snapshot_id="s3")["unclean"] == reason

    guard.order(hold=False, snapshot=None)
    until(lambda: len(container.starts) == 2)
    assert take_snapshot(guard, data, snapshot_id="s4")["unclean"] is None


@pytest.mark.parametrize(
    ("script", "is_clean"),
    [
        ("file = open('data/db', 'w+'); signal.signal(signal.SIGTERM, signal.SIG_IGN)", True),
        (
            f"signal.signal(15, signal.SIG_IGN); os.system({LOGS_FOR_EVER!r})",
            True,
        ),
        ("on_term(lambda: (save(1), time.sleep(60)))", True),
        ("on_term(lambda: save(2, pause=60))", False),
        ("on_term(lambda: (save(1), os.kill(os.getpid(), signal.SIGKILL)))", False),
    ],
    ids=[
        "ignores it",
        "only logs",
        "saves, then hangs",
        "hangs in its save",
        "is killed by another",
    ],
)
def test_a_workload_that_does_not_exit_is_judged_by_its_files(run, guard, data, script, is_clean):
    run(f"{script}; time.sleep(0.05); ready()")
    began = time.monotonic()
    # Only a workload that has begun to save is given the whole time.
    result = take_snapshot(guard, data, stop_seconds=3 if "on_term" in script else 60)
    assert (result["state"], result["unclean"] is None) == ("uploaded", is_clean)
    assert time.monotonic() - began < 20


def test_a_save_may_pause_for_longer_than_the_grace(run, container, guard, data):
    run("on_term(lambda: (save(1), time.sleep(1.5), open('done', 'w').write('yes'))); ready()", 0.2)
    assert (take_snapshot(guard, data)["unclean"], container.read("done")) == (None, "yes")


HALF_A_ZIP = "open('data/model.ckpt', 'wb', 0).write(b'PK\\3\\4' + bytes(99))"


@pytest.mark.parametrize(
    ("handler", "codes", "is_clean"),
    [
        ("save(2); 1 / 0", "", False),
        ("save(2); os.abort()", "1", False),
        ("save(2); sys.exit(1)", "255, 1", True),
        ("save(2); sys.exit(143)", "", True),
        ("print('bye', file=log, flush=True); sys.exit(1)", "", True),
        (HALF_A_ZIP, "", False),
    ],
    ids=["raises", "crashes", "always fails", "exits as if killed", "only logs", "leaves half"],
)
def test_a_save_that_fails_after_sigterm_is_unclean(
    run, container, guard, data, handler, codes, is_clean
):
    container.env["LEASEGUARD_STOP_CODES"] = codes
    run(f"""import sys
sys.excepthook = lambda *_: None
log = open("data/out", "w"); print("hello", file=log, flush=True)
def work(): {handler}
on_term(work); ready()""")
    unclean = take_snapshot(guard, data)["unclean"]
    assert unclean is None if is_clean else "model.ckpt" in unclean


def test_a_file_whose_content_is_all_in_a_buffer_is_unfinished(run, guard, data):
    run(
        "file = open('data/model.bin', 'wb'); file.write(b'new weights'); ready()",
        0.2,
        program=patched(f"{BRISK}; cuts.RECENT_SECONDS = 0.2"),
    )
    assert "model.bin" in take_snapshot(guard, data, stop_seconds=1)["unclean"]


@pytest.mark.parametrize(("steps", "is_clean"), [(30, True), (3000, False)])
def test_a_process_that_hides_its_files_is_judged_by_their_changes(
    run, guard, data, steps, is_clean
):
    script = f"import ctypes; ctypes.CDLL(None).prctl(4, 0); save(1); ready(); save({steps})"
    run(script, 0.2, program=[*AS_IN_A_CONTAINER, *patched(BRISK)])
    result = take_snapshot(guard, data, stop_seconds=20 if is_clean else 2)
    assert (result["unclean"] is None) == is_clean


@pytest.mark.parametrize(("piece", "grace"), [(1000, 20), (300_000, 0.7)])
def test_a_checkpoint_with_no_handler_is_not_cut(run, guard, store, data, piece, grace):
    run(f"ready(); save(80, {piece})", grace)
    until((data / "model.ckpt").exists)
    assert (take_snapshot(guard, data)["unclean"], saved_size(guard)) == (None, 80 * piece)


def test_a_large_checkpoint_that_must_be_cut_is_unclean(run, guard, data):
    run("ready(); save(500, 300_000)", 0.7)
    until((data / "model.ckpt").exists)
    assert "model.ckpt" in take_snapshot(guard, data, stop_seconds=2)["unclean"]


def test_a_snapshot_called_off_before_sigterm_leaves_the_workload_alone(
    run, container, guard, data
):
    pid = run("ready(); save(3000)", 60)
    until((data / "model.ckpt").exists)
    guard.order_snapshot("s1", data)
    until(lambda: guard.result("snapshot", "uploading"))
    guard.order(hold=False, snapshot=None)
    until(lambda: guard.result("snapshot", "failed"), 10)
    let_reports_pass(guard)
    assert (container.starts, is_alive(pid), guard.last["phase"]) == ([pid], True, "running")


@pytest.fixture
def saving(run, guard, data):
    pid = run(ENDLESS_SAVE)
    guard.order_snapshot("s1", data, stop_seconds=120)
    until((data / "model.ckpt").exists)
    return pid


def test_calling_off_ends_a_long_wait_and_two_copies_never_run(saving, container, guard):
    guard.order(hold=False, snapshot=None)
    until(lambda: len(container.starts) == 2, 10)
    assert not is_alive(saving)


def test_being_told_to_leave_ends_a_long_wait(saving, container):
    container.agent.terminate()
    assert (container.exit_code(), is_alive(saving)) == (143, False)


def test_a_new_snapshot_takes_over_the_wait(run, guard, data):
    run("on_term(lambda: save(70)); ready()")
    guard.order_snapshot("s1", data)
    until((data / "model.ckpt").exists)
    assert take_snapshot(guard, data, snapshot_id="s2")["unclean"] is None
    assert (data / "model.ckpt").stat().st_size == 70_000


def test_a_checkpoint_in_shards_is_not_cut_between_them(run, guard, data):
    run(
        """
file = open("data/shard0", "wb", buffering=0)
ready()
for n in range(1, 8):
    for _ in range(12):
        file.write(b"w" * 200_000)
        time.sleep(0.03)
    file.close()
    time.sleep(0.15)
    file = open(f"data/shard{n}", "wb", buffering=0)
file.close()""",
        1,
    )
    assert take_snapshot(guard, data)["unclean"] is None
    assert (data / "shard6").stat().st_size == 2_400_000


ZIP = """
import zipfile
archive = zipfile.ZipFile("data/model.ckpt", "w")
def fill(steps):
    for n in range(steps):
        archive.writestr(str(n), "x"); archive.fp.flush(); time.sleep(0.02)
        if n == 0: ready()
    archive.close()
"""
MAPPING = """
import ctypes
def fill(steps):
    with open("data/model.ckpt", "w+b") as file:  # Only the mapping stays open.
        file.truncate(4096)
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        at = libc.mmap(None, ctypes.c_size_t(4096), 3, 1, file.fileno(), ctypes.c_long(0))
    ready()
    for n in range(steps):
        ctypes.memset(at + n, 1, 1); time.sleep(0.02)
    libc.munmap(ctypes.c_void_p(at), ctypes.c_size_t(4096))
"""
SHARDS = """
def fill(steps):
    for n in range(steps // 4):
        with open(f"data/model.ckpt{n}", "wb") as file: file.write(bytes(1 << 20))
        if n == 0: ready()
        time.sleep(0.1)
"""
EXPORT = r"""
def fill(steps):
    with open("data/model.ckpt.csv", "w", 1) as file:
        for n in range(steps): file.write("1,2,3\n"); n or ready(); time.sleep(0.02)
"""
WRITERS = {
    "zip": ZIP,
    "mapping": MAPPING,
    "shards": SHARDS,
    "in place": "def fill(steps): save(1); ready(); save(steps, mode='w+b')",
    "slow": "def fill(steps): save(1); ready(); save(steps)",
    "small files": SHARDS.replace("1 << 20", "9"),
    "slow export": EXPORT,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_outlasts_the_grace_is_awaited(run, container, guard, data, writer):
    run(f"{WRITERS[writer]}\nfill(50); open('done', 'w').write('yes')", 0.2)
    assert (take_snapshot(guard, data)["unclean"], container.read("done")) == (None, "yes")


@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_must_be_cut_is_unclean(run, guard, data, writer):
    run(f"{WRITERS[writer]}\nfill(3000)", 0.2)
    assert "model.ckpt" in take_snapshot(guard, data, stop_seconds=1)["unclean"]


def test_a_few_small_files_with_pauses_are_awaited(run, guard, data):
    run("for n in range(3): open(f'data/{n}', 'w').write('{}'); n or ready(); time.sleep(0.2)")
    assert take_snapshot(guard, data)["files"] == 5


@pytest.mark.parametrize(
    ("handler", "is_clean"),
    [
        ("archive.close(); os._exit(0)", True),
        ("archive.close(); die()", True),
        ("die()", False),
        ("pass", False),
    ],
    ids=["exits", "closes and dies", "only dies", "carries on"],
)
def test_a_handler_is_trusted_with_its_file_if_it_acts(run, guard, data, handler, is_clean):
    run(f"""{ZIP}
def die(): signal.signal(15, signal.SIG_DFL); os.kill(os.getpid(), 15)
def handle(*_): {handler}
signal.signal(15, handle)
archive.writestr("a", "x"); archive.fp.flush(); time.sleep(0.05); ready()""")
    assert (take_snapshot(guard, data, stop_seconds=600)["unclean"] is None) == is_clean


SQLITE = """
import sqlite3
db = sqlite3.connect("data/state", isolation_level=None)
db.execute("pragma journal_mode={}"); db.execute("create table t(n)")
def step(n): db.execute("insert into t values(randomblob(9000))")
"""
ORDINARY = {
    "sqlite": SQLITE.format("delete"),
    "sqlite wal": SQLITE.format("wal"),
    "log": "f = open('data/out', 'w', 1)\ndef step(n): f.write(f'step {n}\\nloss')",
    "log after JSON": "f = open('data/out', 'w', 1); f.write('{\\n  \"a\": 1\\n}\\n')\n"
    "def step(n): f.write('step\\n')",
    "appended": "f = open('data/out', 'ab', 0)\ndef step(n): f.write(bytes(9))",
    "pid": "f = open('data/me', 'w'); f.write('123'); f.flush()\ndef step(n): pass",
    "opened only": "f = open('data/model.bin', 'r+b')\ndef step(n): pass",
    "metrics": "f = open('data/train_metrics.csv', 'w', 1)\ndef step(n): f.write('1,2\\n')",
    "frames": "def step(n): open(f'data/{n}.png', 'w').write('x'); time.sleep(0.1)",
    "the same files": "def step(n): open(f'data/{n % 3}', 'w').write('{}'); time.sleep(0.1)",
}


@pytest.mark.parametrize("workload", ORDINARY)
def test_ordinary_work_does_not_hold_up_the_stop(run, guard, data, workload):
    os.utime(data / "model.bin", (0, 0))
    loop = "for n in range(3000): step(n); n or ready(); time.sleep(0.02)"
    run(f"{ORDINARY[workload]}\n{loop}", 60)
    began = time.monotonic()
    assert take_snapshot(guard, data, stop_seconds=120)["unclean"] is None
    assert time.monotonic() - began < 20


@pytest.mark.parametrize("outputs", ["model.ckpt*", "*.txt, {data}/"])
def test_a_series_that_its_owner_calls_output_may_be_stopped(run, container, guard, data, outputs):
    container.env["LEASEGUARD_OUTPUTS"] = outputs.format(data=data)
    run(f"{SHARDS}\nfill(3000)", 0.2)
    until((data / "model.ckpt2").exists)
    assert take_snapshot(guard, data, stop_seconds=4)["unclean"] is None


IN_ONE_PIECE = ["zip", "in place", "slow", "small files", "slow export"]


@pytest.mark.parametrize("writer", IN_ONE_PIECE)
def test_a_write_that_outlasts_the_wait_is_unclean_though_its_handler_exits_with_0(
    run, guard, data, writer
):
    run(f"{WRITERS[writer]}\nsignal.signal(15, lambda *_: exit()); fill(3000)", 0.2)
    assert "model.ckpt" in take_snapshot(guard, data, stop_seconds=1)["unclean"]


def test_a_write_with_long_gaps_is_awaited_though_there_is_a_handler(run, guard, store, data):
    run("on_term(lambda: None); save(1); ready(); save(3, pause=1.5)", 0.2)
    assert (take_snapshot(guard, data)["unclean"], saved_size(guard)) == (None, 3000)


@pytest.mark.parametrize(
    ("handler", "outputs"), [("os.remove('data/model.ckpt')", ""), ("None", "*.ckpt")]
)
def test_a_handler_may_remove_such_a_file_or_close_an_output(
    run, container, guard, data, handler, outputs
):
    container.env["LEASEGUARD_OUTPUTS"] = outputs
    run(f"{WRITERS['slow']}\non_term(lambda: {handler}); fill(3000)", 0.2)
    assert take_snapshot(guard, data, stop_seconds=1)["unclean"] is None


@pytest.mark.parametrize("writer", IN_ONE_PIECE)
def test_a_handler_that_only_exits_cuts_no_write(run, container, guard, data, writer):
    run(f"{WRITERS[writer]}\non_term(lambda: None); fill(100); open('done', 'w').write('yes')", 0.2)
    assert (take_snapshot(guard, data)["unclean"], container.read("done")) == (None, "yes")


SEGMENTS = """
for n in range(3000):
    with open(f"data/{{n}}.tmp", "wb") as file: file.write(bytes(1 << 20))
    time.sleep(0.1); os.rename(f"data/{{n}}.tmp", f"data/{{n}}.ts")
    if n >= {0}: os.remove(f"data/{{n - {0}}}.ts")
    if n == 3: ready()
"""


@pytest.mark.parametrize(("kept", "is_clean"), [(3, True), (3000, False)])
def test_a_rolling_window_is_output_but_a_growing_series_is_not(run, guard, data, kept, is_clean):
    run(SEGMENTS.format(kept), 0.2)
    result = take_snapshot(guard, data, stop_seconds=20 if is_clean else 2)
    assert (result["unclean"] is None) == is_clean


@pytest.mark.parametrize(
    ("lock", "size", "is_clean"), [("flock", 1, True), ("lockf", 1, True), ("flock", 999, False)]
)
def test_a_small_locked_file_at_rest_is_a_lock(run, guard, data, lock, size, is_clean):
    run(
        f"import fcntl; file = open('data/owner', 'wb', 0); fcntl.{lock}(file, fcntl.LOCK_EX)\n"
        f"file.write(b'pid=123' * {size}); ready()",
        0.2,
        program=patched(f"{BRISK}; cuts.RECENT_SECONDS = 0.2"),
    )
    assert (take_snapshot(guard, data, stop_seconds=1.5)["unclean"] is None) == is_clean


def test_text_that_grows_fast_is_no_log(run, guard, data):
    run(r"""
file = open("data/rows.csv", "wb", 0)
for n in range(3000): file.write(b"1,2,3\n" * 9000); n or ready(); time.sleep(0.02)""")
    assert "rows.csv" in take_snapshot(guard, data, stop_seconds=1)["unclean"]


def test_a_write_by_another_process_fails_the_snapshot(run, guard, data):
    run("ready()", 0.2)
    with (data / "upload.bin").open("wb", buffering=0) as file:
        file.write(bytes(100))
        error = take_snapshot(guard, data, stop_seconds=0.5)["error"]
    assert f"process {os.getpid()} is not part of the workload" in error


def test_a_database_that_another_process_changes_during_the_upload_fails_it(
    run, guard, store, data
):
    run("ready()")
    with closing(
        sqlite3.connect(data / "state", isolation_level=None, check_same_thread=False)
    ) as db:
        db.execute("create table t(n)")
        commit = partial(db.execute, "insert into t values(1)")
        store.faults.append(Fault("PUT", before=lambda: (time.sleep(0.02), commit())))
        assert f"is writing '{data}/state'" in take_snapshot(guard, data)["error"]
