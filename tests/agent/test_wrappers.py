"""The real agent stops a writer that runs in a pipeline or under a wrapper."""

import gzip
import os
import shlex
import sys

import pytest

from tests.agent.helpers import (
    AS_IN_A_CONTAINER,
    BRISK,
    PRELUDE,
    patched,
    saved_size,
    take_snapshot,
    until,
)

TALKS_AS_IT_SAVES = """
def work():
    with open("data/model.ckpt", "wb", 0) as file:
        for n in range(10):
            file.write(bytes(1000)); print("layer" * 9000, n, flush=True); time.sleep(0.02)
on_term(work); ready()
"""
# Node.js and Go catch the signal in this way.
DIES = "def die(*_): signal.signal(15, signal.SIG_DFL); os.kill(os.getpid(), 15)\n"
RELAY = """
import socket, subprocess, sys, os
ours, theirs = {}
subprocess.Popen(sys.argv[1:], stdout=theirs, stderr=theirs)
while os.read(ours, 65536): pass
"""
NO_PTRACE = "tracing.Tracer._ptrace = lambda *_: -1"
TRAP = "echo starting; trap 'wait; exit 0' TERM; $WRITER & wait"


@pytest.fixture
def wrap(container, data):
    def wrap(line, script, ends="os.pipe()", patch=BRISK):
        (container.home / "writer.py").write_text(f"{PRELUDE}\n{script}\ntime.sleep(60)")
        (container.home / "relay.py").write_text(RELAY.format(ends))
        container.env |= {
            "LEASEGUARD_STOP_SECONDS": "1",
            "WRITER": f"{sys.executable} writer.py",
            "RELAY": f"{sys.executable} relay.py",
        }
        container.boot(["bash", "-c", line], [*AS_IN_A_CONTAINER, *patched(patch)])
        until(lambda: container.starts)

    return wrap


@pytest.mark.parametrize(
    "line",
    ["$WRITER 2>&1 | tee out", "$WRITER | cat | tee out", "exec > >(tee out); exec $WRITER"],
)
def test_a_filter_outlasts_the_save_whose_output_it_reads(
    wrap, container, guard, store, data, line
):
    wrap(f"exec >/dev/null; {line}", TALKS_AS_IT_SAVES)
    assert (take_snapshot(guard, data)["unclean"], saved_size(guard)) == (None, 10_000)
    assert len(container.read("out").splitlines()) == 10


def test_a_compressor_outlasts_the_save_that_it_packs(wrap, guard, data):
    script = "on_term(lambda: (time.sleep(0.1), os.write(1, b'weights'))); ready()"
    wrap("$WRITER | gzip > data/model.gz", script)
    take_snapshot(guard, data, stop_seconds=2)
    assert gzip.decompress((data / "model.gz").read_bytes()) == b"weights"


def test_a_save_outlasts_a_wrapper_that_relays_its_output(wrap, guard, store, data):
    wrap("$RELAY $WRITER", TALKS_AS_IT_SAVES)
    assert (take_snapshot(guard, data)["unclean"], saved_size(guard)) == (None, 10_000)


def test_a_save_that_dies_with_the_socket_of_its_output_is_unclean(wrap, guard, data):
    wrap("$RELAY $WRITER", TALKS_AS_IT_SAVES, "(end.detach() for end in socket.socketpair())")
    assert "model.ckpt" in take_snapshot(guard, data)["unclean"]


def test_a_reader_with_a_handler_is_told(wrap, guard, store, data):
    wrap("(trap : TERM; sleep 60) | $WRITER", "on_term(lambda: save(3)); ready()")
    assert (take_snapshot(guard, data)["unclean"], saved_size(guard)) == (None, 3000)


@pytest.mark.parametrize("line", ["timeout 1h $WRITER", TRAP])
@pytest.mark.parametrize(
    ("handler", "is_clean"),
    [
        ("die()", False),
        ("time.sleep(0.5); die()", False),
        ("os._exit(0)", True),
        ("time.sleep(0.5); file.write(b'end'); os._exit(0)", True),
    ],
    ids=["dies", "dies later", "exits", "finishes later"],
)
def test_a_wrapper_does_not_hide_how_its_writer_ended(wrap, guard, data, line, handler, is_clean):
    script = f"""{DIES}
def handle(*_): signal.signal(15, signal.SIG_IGN); {handler}
signal.signal(15, handle)
file = open("data/model.ckpt", "wb", 0); file.write(bytes(9)); time.sleep(0.05); ready()"""
    wrap(line, script, patch=f"{BRISK}; cuts.RECENT_SECONDS = 0.2")
    assert (take_snapshot(guard, data, stop_seconds=9)["unclean"] is None) == is_clean


@pytest.mark.parametrize("handler", ["die", "lambda *_: os._exit(0)"])
def test_a_wrapper_does_not_hide_a_cut_series(wrap, guard, data, handler):
    script = f"""{DIES}
signal.signal(15, {handler})
for n in range(600):
    with open(f"data/model.ckpt{{n}}", "wb") as file: file.truncate(1 << 20); file.write(b"w")
    n or ready(); time.sleep(0.02)"""
    wrap(TRAP, script)
    assert "series" in take_snapshot(guard, data, stop_seconds=2)["unclean"]


@pytest.mark.parametrize(
    "line",
    [
        "trap 'kill $p; wait $p; exit 0' TERM; $WRITER & p=$!; wait",
        f"trap 'wait; exit 0' TERM; sh -c \"{TRAP}\" & wait",
    ],
    ids=["waits", "nested"],
)
@pytest.mark.parametrize("code", [0, 1])
def test_a_wrapper_that_exits_with_0_does_not_hide_a_failed_save(wrap, guard, data, line, code):
    wrap(f"exec 2>/dev/null; {line}", f"on_term(lambda: (save(9), os._exit({code}))); ready()")
    unclean = take_snapshot(guard, data)["unclean"]
    assert "failed with exit code 1" in unclean if code else unclean is None


def test_a_wrapper_can_still_tell_its_writer_to_save(wrap, guard, store, data):
    script = """signal.signal(15, signal.SIG_IGN)
signal.signal(signal.SIGUSR1, lambda *_: (save(3), os._exit(0))); ready()"""
    wrap("trap 'sleep 0.1; sleep 0.1; kill -USR1 $p; wait' TERM; $WRITER & p=$!; wait", script)
    assert (take_snapshot(guard, data)["unclean"], saved_size(guard)) == (None, 3000)


LAUNCHER = """import signal, subprocess, sys, time
child = subprocess.Popen(sys.argv[2:])
signal.signal(15, lambda *_: (time.sleep(0.1), child.send_signal(int(sys.argv[1]))))
child.wait()"""
LAUNCH = f"exec {sys.executable} -c '{LAUNCHER}'"
SAVES_AS_IT_EXITS = """import threading
for _ in range(4): threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
signal.signal(15, lambda *_: exit())
try: ready(); time.sleep(60)
finally: save(20)"""


@pytest.mark.parametrize(
    "line",
    [
        "trap 'sleep 0.1; kill $p; wait' TERM; $WRITER & p=$!; wait",
        "exec timeout 1h $WRITER",
        f"{LAUNCH} 15 $WRITER",
    ],
    ids=["shell", "timeout", "launcher"],
)
def test_a_sigterm_that_is_passed_on_does_not_break_the_save(wrap, guard, store, data, line):
    wrap(line, SAVES_AS_IT_EXITS)
    assert (take_snapshot(guard, data)["unclean"], saved_size(guard)) == (None, 20_000)


@pytest.mark.parametrize(
    ("program", "said"), [(BRISK, "was killed"), (f"{BRISK}; {NO_PTRACE}", "wrapper hid")]
)
def test_a_save_that_a_launcher_kills_is_unclean(wrap, guard, data, program, said):
    wrap(f"{LAUNCH} 9 $WRITER", "on_term(lambda: save(3000)); ready()", patch=program)
    assert said in take_snapshot(guard, data)["unclean"]


@pytest.mark.parametrize(("code", "is_clean"), [(0, True), (1, False)])
def test_a_save_that_a_trap_runs_is_judged_by_its_own_exit_code(wrap, guard, data, code, is_clean):
    line = f"trap 'false; $WRITER; exit {1 - code}' TERM; echo $$ >> starts; sleep 60 & wait"
    wrap(line, f"save(3); os._exit({code})")
    assert (take_snapshot(guard, data)["unclean"] is None) == is_clean


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")
def test_the_end_of_another_users_handler_is_seen(wrap, guard, data):
    as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups"
    perl = "$|=1; $SIG{TERM}=sub{print STDERR 'half'; exit 3}; print 1; sleep 60"
    writer = f"{as_nobody} perl -e {shlex.quote(perl)} 2>>data/model.bin >>starts"
    wrap(f"trap 'wait; rm data/model.bin; exit 0' TERM; {writer} & wait", "")
    assert "exit code 3" in take_snapshot(guard, data)["unclean"]


@pytest.mark.parametrize("handler", ["", "on_term(lambda: None)"])
def test_a_stream_that_is_cut_on_its_way_to_a_compressor_is_unclean(wrap, guard, data, handler):
    script = f"{handler}\nwhile True: os.write(1, os.urandom(5000)); ready(); time.sleep(0.1)"
    wrap("trap 'exit 0' TERM; $WRITER | gzip > data/dump.gz", script)
    until((data / "dump.gz").exists)
    assert "dump.gz" in take_snapshot(guard, data, stop_seconds=2)["unclean"]


def test_a_save_that_its_wrapper_kills_is_unclean(wrap, guard, data):
    script = "on_term(lambda: (signal.signal(15, signal.SIG_IGN), save(3000))); ready()"
    wrap("trap 'sleep 0.3; kill -9 $!; wait $!; exit $?' TERM; $WRITER & wait", script)
    assert "model.ckpt" in take_snapshot(guard, data)["unclean"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")
def test_the_open_file_of_another_user_is_seen(wrap, guard, data):
    as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups"
    writer = f"{as_nobody} sh -c 'printf half >&3; echo $$; exec sleep 60'"
    wrap(f"exec {writer} 3>data/model.ckpt >>starts", "")
    assert "model.ckpt" in take_snapshot(guard, data, stop_seconds=2)["unclean"]


def failing(action):
    return f"def fail(*_):\n    {action}\n    os._exit(1)\nsignal.signal(15, fail); ready()"


@pytest.mark.parametrize(
    "script",
    [
        failing("os.remove('data/model.bin')"),
        "f = open('data/all.jsonl', 'w+'); print('{}', file=f, flush=True)\n"
        + failing("f.truncate(0)"),
        "f = open('data/out.json', 'w'); f.write('[1,'); f.flush()\n" + failing("pass"),
        "import gzip; f = gzip.open('data/all.gz', 'ab'); f.write(os.urandom(1 << 20)); ready()",
    ],
    ids=["deleted", "emptied", "left unfinished", "gzip with no trailer"],
)
def test_a_stop_that_has_damaged_the_state_is_unclean(wrap, guard, data, script):
    wrap("exec $WRITER", script)
    assert take_snapshot(guard, data, stop_seconds=2)["unclean"]


@pytest.mark.parametrize(
    "line", ["$WRITER 2>&1 | tee data/output.txt", "exec 9>data/.guard; $WRITER 9>&-; true"]
)
def test_an_empty_file_that_nothing_buffers_is_no_cut_write(wrap, guard, data, line):
    wrap(line, "ready()")
    assert take_snapshot(guard, data, stop_seconds=9)["unclean"] is None
