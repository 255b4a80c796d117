"""Snapshots by the real agent, of a workload that runs on."""

import io
import os
import signal
import sqlite3
import sys
import tarfile
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest

from leaseguard_local.simulators.server import Fault
from leaseguard_pod.live.readiness import Habits, Series
from leaseguard_pod.stopping.writes import Change
from tests.agent.helpers import BRISK, is_alive, patched, restore_from, take_snapshot, until, write

BRISKER = f"{BRISK}; readiness.STEADY_SECONDS = 1.5"
# This patch makes each scan of a frozen workload hang.
HANG = """
scan_ = live.Upload.scan
def hang(self, spool=None, *more, **how):
    if spool:
        open("frozen", "w").close(), live.time.sleep({seconds})
    return scan_(self, spool, *more, **how)
live.Upload.scan = hang"""
TICKING = """
ready()
while True:
    print(time.monotonic(), file=open("ticks", "a"), flush=True)
    time.sleep(0.01)
"""
BANK = """
import random, sqlite3
db = sqlite3.connect("data/bank.db", isolation_level=None)
db.executescript("pragma journal_mode = {mode}; pragma synchronous = off; pragma cache_size = 4")
db.execute("create table accounts (id integer primary key, usd, note)")
db.execute("begin")
db.executemany("insert into accounts values (?, 100, randomblob(500))", zip(range(1000)))
db.execute("commit")
ready()
for number in itertools.count(1):
    db.execute("begin")
    for usd in (1, -1) * 10:
        change = "update accounts set usd = usd + ?, note = randomblob(500) where id = ?"
        db.execute(change, (usd, random.randrange(1000)))
    db.execute(f"pragma user_version = {{number}}")
    db.execute("commit")
"""


def hanging(seconds, more="pass"):
    return patched(f"{BRISK}; {more}; exec({HANG.format(seconds=seconds)!r})")


def take_live(guard, *paths, **options):
    return take_snapshot(guard, *paths, live=True, **options)


def files_in(store, result):
    with tarfile.open(fileobj=io.BytesIO(store.archive_of(result))) as archive:
        files = (entry for entry in archive if entry.isfile())
        return {Path(entry.name).name: archive.extractfile(entry).read() for entry in files}


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def longest_gap(container):
    count = len(container.read("ticks"))
    until(lambda: len(container.read("ticks")) > count + 100)
    ticks = [float(line) for line in container.read("ticks").splitlines()[:-1]]
    return max(later - earlier for earlier, later in pairwise(ticks))


def test_the_workload_runs_on_and_its_snapshot_restores(run, container, guard, data):
    pid = run("on_term(lambda: open('told', 'w')); ready()")
    result = take_live(guard, data)
    assert (result["state"], result["unclean"], result["files"]) == ("uploaded", None, 2)
    assert {report["phase"] for report in guard.reports} <= {"booting", "running"}
    assert (container.starts, state_of(pid), (container.home / "told").exists()) == (
        [pid],
        "S",
        False,
    )

    write(data, {"model.bin": b"later"})
    restore_from(result, guard, container)
    assert (data / "model.bin").read_bytes() == b"weights"


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_busy_database_opens_whole_from_each_of_100_snapshots(
    run, container, guard, store, data, tmp_path, mode
):
    path = data / "bank.db" if mode == "delete" else data
    run(BANK.format(mode=mode))
    versions, result = [], None
    for number in range(100):
        result = take_live(guard, path, snapshot_id=f"s{number}", parent=result)
        assert (result["error"], result["unclean"]) == (None, None)
        copy = write(tmp_path / f"copy{number}", files_in(store, result))
        with closing(sqlite3.connect(copy / "bank.db")) as db:
            assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
            assert db.execute("select sum(usd) from accounts").fetchone() == (100_000,)
            versions += db.execute("pragma user_version").fetchone()
    assert versions == sorted(versions)
    assert (len(set(versions)) > 90, len(container.starts)) == (True, 1)


def test_a_checkpoint_that_is_being_written_is_waited_for(run, guard, store, data):
    run("ready(); save(50)")
    until((data / "model.ckpt").exists)
    result = take_live(guard, data)
    assert (result["unclean"], len(files_in(store, result)["model.ckpt"])) == (None, 50_000)


def test_no_snapshot_has_half_of_a_checkpoint_that_is_written_again_and_again(
    run, guard, store, data
):
    run("save(1, 10_000); ready()\nwhile True: save(10, pause=0.01); time.sleep(0.15)")
    for number in range(5):
        result = take_live(guard, data, snapshot_id=f"s{number}")
        assert (result["unclean"], len(files_in(store, result)["model.ckpt"])) == (None, 10_000)


def test_a_checkpoint_that_outlasts_the_wait_is_named(run, guard, data):
    run("file = open('data/model.ckpt', 'wb', 0); file.write(b'\\0half'); ready()")
    guard.order_snapshot("s1", data, live=True, stop_seconds=1)
    result = until(lambda: guard.result("snapshot", "uploaded"))
    assert "model.ckpt" in result["unclean"]
    assert any(r["snapshot"] and r["snapshot"]["unclean"] for r in guard.reports[:-3])


def test_the_shards_of_a_checkpoint_are_waited_for(run, guard, store, data):
    run(
        "for n in range(6): open(f'data/shard{n}', 'wb').write(bytes(99)); ready(); time.sleep(0.2)"
    )
    result = take_live(guard, data)
    assert (result["unclean"], len(files_in(store, result))) == (None, 8)


@pytest.mark.parametrize("name", ["model.bin.incomplete", "frame.png.tmp", "slow.bin.tmp"])
def test_a_draft_that_is_no_checkpoint_is_left_out(run, guard, store, data, name):
    script = f"file = open('data/{name}', 'wb', 0); file.write(b'\\0half'); ready()"
    run(script, program=patched(BRISKER))
    result = take_live(guard, data)
    assert (result["unclean"], sorted(files_in(store, result))) == (None, ["model.bin", "run.txt"])


SAVES = {
    "the old one is deleted first": "os.remove('data/model.bin'); put('new.bin.tmp', 'new.bin')",
    "each shard has a draft": "for name in 'model.bin', 'new.bin': put(name + '.tmp', name)",
    "the shards are named as parts": "put('a.part0', 'a.part0', 0.3); put('a.part1', 'new.bin')",
    "it is deleted early": "os.remove('data/model.bin'); ready(); time.sleep(0.4); put('new.bin')",
}
PUT = """
def put(name, final="new.bin", seconds=1.2):
    with open(f"data/{name}", "wb", 0) as file:
        file.write(b"\\0new"), ready(), time.sleep(seconds)
    os.rename(f"data/{name}", f"data/{final}")
time.sleep(0.6)
"""


@pytest.mark.parametrize("how", SAVES)
def test_a_save_is_waited_for_whatever_its_steps(run, guard, store, data, how):
    run(PUT + SAVES[how])
    result = take_live(guard, data)
    assert (result["unclean"], files_in(store, result).get("new.bin")) == (None, b"\0new")


def test_a_heartbeat_does_not_end_the_wait_for_a_checkpoint_beside_it(run, guard, store, data):
    script = """
for n in itertools.count():
    open("data/status.json", "w").write("{}"), ready(), time.sleep(0.1)
    if os.path.exists("go"):
        for name in "a.safetensors", "b.pt", "c.pt":
            open(f"data/{name}", "wb").write(bytes(99)), time.sleep(0.3)
        os.remove("go")"""
    run(script, program=patched(BRISKER))
    take_live(guard, data)
    (data.parent / "go").touch()
    until((data / "a.safetensors").exists)
    result = take_live(guard, data, snapshot_id="s2")
    assert (result["unclean"], "c.pt" in files_in(store, result)) == (None, True)


def test_a_checkpoint_that_a_crash_has_cut_spoils_snapshots_until_the_next(run, guard, data):
    write(data, {"last.pt": b"PK\3\4" + bytes(100_000)})
    run("ready()")
    assert "last.pt' was written last, and lacks its end" in take_live(guard, data)["unclean"]
    write(data, {"next.pt": bytes(100_000)})
    assert take_live(guard, data, snapshot_id="s2")["unclean"] is None


def test_a_large_checkpoint_is_not_counted_to_the_trickle_after_it():
    series = Series(Habits(), 0)
    assert series.unfinished([Change("/data/model.pt", 0, 70 << 20)], [], 0)
    steps = ((at, Change(f"/data/step{at}/r.json", at, 7)) for at in range(4, 60, 4))
    assert next(at for at, step in steps if not series.unfinished([step], [], at)) == 20


@pytest.mark.parametrize(
    "step",
    [
        "print(n, 'a,b', file=out, flush=True)",
        "print(n, file=out)",
        "open(f'data/{n}.json', 'w').write('{}')",
    ],
)
def test_steady_output_is_waited_for_once_and_spoils_nothing(run, guard, data, step):
    opening = "out = open('data/results.csv', 'w')" if "out" in step else ""
    run(
        f"{opening}\nfor n in itertools.count(): {step}; ready(); time.sleep(0.1)",
        program=patched(BRISKER),
    )
    assert take_live(guard, data)["unclean"] is None
    guard.reports.clear()
    assert take_live(guard, data, snapshot_id="s2", stop_seconds=0)["unclean"] is None


def test_a_change_through_a_mapping_is_seen_though_no_time_changes(run, guard, store, data):
    write(data, {"a.mdb": b"\xde\xc0\xef\xbe" + bytes(4092)})
    script = """
import mmap
file = open("data/a.mdb", "r+b")
memory = mmap.mmap(file.fileno(), 0)
memory[99] = 1
signal.signal(signal.SIGUSR1, lambda *_: (memory.__setitem__(99, 2), ready()))
ready()"""
    pid = run(script, program=patched(f"{BRISK}; scan.RACY_SECONDS = 0"))
    first = take_live(guard, data)
    os.kill(pid, signal.SIGUSR1)
    until(lambda: (data / "a.mdb").read_bytes()[99] == 2)
    assert files_in(store, take_live(guard, data, snapshot_id="s2", parent=first))["a.mdb"][99] == 2


def test_a_freeze_ends_within_five_seconds_though_the_agent_hangs(run, container, guard, data):
    run(TICKING, program=hanging(5.5))
    assert "within a freeze of 5 s" in take_live(guard, data)["unclean"]
    assert 4 < longest_gap(container) <= 5


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_the_workload_is_let_go_if_the_agent_dies_or_stops(run, container, guard, data, how):
    pid = run("ready()", program=hanging(60, "live.FREEZE_SECONDS = 2"))
    guard.order_snapshot("s1", data, live=True)
    until((container.home / "frozen").exists)
    assert state_of(pid) == "T"
    container.agent.send_signal(how)
    until(lambda: state_of(pid) == "S", patience=1 if how == signal.SIGKILL else 4)


def test_a_pause_takes_over_from_a_frozen_snapshot(run, container, guard, data):
    run("on_term(lambda: open('data/last', 'w')); ready()", program=hanging(0.5))
    guard.order_snapshot("s1", data, live=True)
    until((container.home / "frozen").exists)
    result = take_snapshot(guard, data, snapshot_id="s2")
    assert (result["state"], result["unclean"], result["files"]) == ("uploaded", None, 3)


def test_a_failed_upload_leaves_the_workload_alone(run, container, guard, store, data):
    pid = run("ready()", program=patched(f"{BRISK}; live.Upload._put = lambda *_: 1 / 0"))
    assert take_live(guard, data)["state"] == "failed"
    assert (container.starts, state_of(pid)) == ([pid], "S")


def test_a_process_that_somebody_suspended_stays_so(run, guard, data):
    pid = run("ready()")
    os.kill(pid, signal.SIGSTOP)
    until(lambda: state_of(pid) == "T")
    assert (take_live(guard, data)["unclean"], state_of(pid)) == (None, "T")


def test_a_shell_with_job_control_does_not_see_its_command_stop(container, guard, data):
    script = "set -m; echo $$ >> starts; sleep 60; echo $? > went-on"
    container.boot(["bash", "-c", script], patched(BRISK))
    until(lambda: container.starts)
    for number in range(5):
        take_live(guard, data, snapshot_id=f"s{number}")
    assert (container.read("went-on"), container.agent.poll()) == ("", None)
    guard.order_snapshot("last", data)  # The command is in a group of its own, which this ends.
    until(lambda: guard.last["phase"] == "held")


def test_a_workload_that_crashes_during_a_snapshot_ends_the_agent(
    run, container, guard, store, data
):
    pid = run("ready()")
    store.faults.append(Fault("PUT", before=lambda: (os.kill(pid, signal.SIGKILL), time.sleep(1))))
    guard.order_snapshot("s1", data, live=True)
    assert container.exit_code() == 137
    assert guard.result("snapshot", "uploaded") is None


@pytest.mark.parametrize("live", [True, False])
def test_before_runs_first_without_the_token(run, guard, store, data, live):
    run("ready()")
    before = ["sh", "-c", 'echo "flushed$LEASEGUARD_POD_TOKEN" > data/memory']
    result = take_snapshot(guard, data, live=live, before=before)
    assert (result["unclean"], files_in(store, result)["memory"]) == (None, b"flushed\n")


@pytest.mark.parametrize(
    ("before", "said"),
    [
        ([sys.executable, "-c", "exit(3)"], "exited with 3"),
        (["no-such-program"], "cannot be run"),
    ],
)
def test_a_before_that_fails_spoils_the_snapshot_only(run, container, guard, data, before, said):
    pid = run("ready()")
    assert said in take_live(guard, data, before=before, stop_seconds=1)["unclean"]
    assert (container.starts, is_alive(pid)) == ([pid], True)


def test_a_late_before_is_not_cut_until_the_next_begins(run, container, guard, data):
    run("ready()")
    before = ["sh", "-c", "sleep 60 & echo $! > late; wait"]
    assert "took over 1 s" in take_live(guard, data, before=before, stop_seconds=2)["unclean"]
    late = int(container.read("late"))
    assert is_alive(late)
    assert take_live(guard, data, snapshot_id="s2", before=["true"])["unclean"] is None
    until(lambda: not is_alive(late))


@pytest.mark.parametrize("live", [True, False])
def test_before_runs_for_work_that_a_start_script_left_behind(container, guard, store, data, live):
    guard.order(stays=True)
    container.boot(["sh", "-c", "(while :; do :; done) & echo $$ >> starts"], patched(BRISK))
    until(lambda: container.starts and not is_alive(container.starts[0]))
    result = take_snapshot(guard, data, live=live, before=["touch", "data/memory"])
    assert "memory" in files_in(store, result)
