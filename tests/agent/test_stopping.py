"""The real agent stops workloads that are in the middle of something."""

import io
import sys
import tarfile
import time

import pytest

from tests.agent.helpers import is_alive, let_reports_pass, patched, take_snapshot, until

PRELUDE = """
import itertools, os, signal, time
def save(steps, piece=1000, mode="wb", pause=0.02):
    with open("data/model.ckpt", mode, buffering=0) as file:  # in place, as torch.save does
        for _ in range(steps):
            file.write(b"w" * piece)
            time.sleep(pause)
def on_term(work):
    signal.signal(signal.SIGTERM, lambda *_: (work(), os._exit(0)))
def ready():
    print(os.getpid(), file=open("starts", "a"), flush=True)
"""
ENDLESS_SAVE = "on_term(lambda: save(3000)); ready()"


@pytest.fixture
def run(container, data):
    def run(script, grace=0.5, **options):
        container.env["LEASEGUARD_STOP_SECONDS"] = str(grace)
        container.boot([sys.executable, "-c", f"{PRELUDE}\n{script}\ntime.sleep(60)"], **options)
        return until(lambda: container.starts)[0]

    return run


def saved_size(store):
    with tarfile.open(fileobj=io.BytesIO(b"".join(store.parts_of("s1")))) as archive:
        return next(entry.size for entry in archive if entry.name.endswith("model.ckpt"))


def test_a_save_on_sigterm_may_outlast_the_grace(run, guard, store, data):
    run("on_term(lambda: save(70)); ready()")
    assert (take_snapshot(guard, data)["unclean"], saved_size(store)) == (None, 70_000)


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


def test_the_first_guard_is_told_that_an_unclean_attempt_failed(run, guard, store, data):
    run(ENDLESS_SAVE)
    assert "killed while" in take_snapshot(guard, data, stop_seconds=None)["error"]
    assert store.requests == []


@pytest.mark.parametrize(
    ("script", "is_clean"),
    [
        ("file = open('data/db', 'w+'); signal.signal(signal.SIGTERM, signal.SIG_IGN)", True),
        ("on_term(lambda: (save(1), time.sleep(60)))", True),
        ("on_term(lambda: save(2, pause=60))", False),
        ("on_term(lambda: (save(1), os.kill(os.getpid(), signal.SIGKILL)))", False),
    ],
    ids=["ignores it", "saves, then hangs", "hangs in its save", "is killed by another"],
)
def test_a_quiet_workload_gets_only_the_grace(run, guard, data, script, is_clean):
    run(f"{script}; time.sleep(0.05); ready()")
    began = time.monotonic()
    result = take_snapshot(guard, data, stop_seconds=60)
    assert (result["state"], result["unclean"] is None) == ("uploaded", is_clean)
    assert time.monotonic() - began < 20


@pytest.mark.parametrize(("piece", "grace"), [(1000, 20), (300_000, 0.7)])
def test_a_checkpoint_with_no_handler_is_not_cut(run, guard, store, data, piece, grace):
    run(f"ready(); save(80, {piece})", grace)
    until((data / "model.ckpt").exists)
    assert (take_snapshot(guard, data)["unclean"], saved_size(store)) == (None, 80 * piece)


def test_a_large_checkpoint_that_must_be_cut_is_unclean(run, guard, data):
    run("ready(); save(500, 300_000)", 0.7)
    until((data / "model.ckpt").exists)
    assert "model.ckpt" in take_snapshot(guard, data, stop_seconds=2)["unclean"]


@pytest.mark.parametrize(("mode", "grace"), [("wb", 0.5), ("ab", 60), ("w+b", 60)])
def test_a_log_or_a_database_does_not_hold_up_the_stop(run, guard, data, mode, grace):
    run(f"ready(); save(3000, 50, {mode!r})", grace)
    until((data / "model.ckpt").exists)
    began = time.monotonic()
    assert take_snapshot(guard, data, stop_seconds=120)["unclean"] is None
    assert time.monotonic() - began < 20


def test_an_attempt_called_off_before_sigterm_leaves_the_workload_alone(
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


def test_a_new_attempt_takes_over_the_wait(run, guard, data):
    run("on_term(lambda: save(70)); ready()")
    guard.order_snapshot("s1", data)
    until((data / "model.ckpt").exists)
    assert take_snapshot(guard, data, snapshot_id="s2")["unclean"] is None
    assert (data / "model.ckpt").stat().st_size == 70_000


def test_a_quick_stop_costs_no_walk(run, guard, data):
    run("ready()", 20, program=patched("from leaseguard_pod import writes; del writes.walk"))
    assert take_snapshot(guard, data)["state"] == "uploaded"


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
