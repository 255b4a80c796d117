"""How a file's name and content show whether it can safely be cut short."""

import pytest

from leaseguard_pod.stopping.forms import form_of

NOISE = b"\x06\xdb\0\x01"


@pytest.mark.parametrize(
    ("name", "content", "form"),
    [
        ("state", b"SQLite format 3\0", "store"),
        ("state-wal", NOISE, "store"),
        ("duck", b"/\xfc\xcbN\x8e\x99\xc1{DUCK\xe7\x03", "store"),
        ("data.mdb", bytes(16) + b"\xde\xc0\xef\xbe", "store"),
        ("lock.mdb", b"\xde\xc0\xef\xbe\x01\0", "store"),
        ("rocks/MANIFEST-000005", NOISE, "store"),
        ("rocks/000009.sst", NOISE, "store"),
        ("rocks/000008.log", NOISE, "log"),
        ("pg/base/5/16384_fsm", NOISE, "store"),
        ("pg/pg_wal/000000010000000000000001", NOISE, "store"),
        ("appendonly.aof", NOISE, "store"),
        ("mysql/binlog.000002", b"\xfebin" + NOISE, "store"),
        ("0/translog/translog-7.tlog", NOISE, "store"),
        ("events.out.tfevents.17.host", NOISE, "log"),
        ("app.pid", b"", "log"),
        ("out", b"step 1\nste", "lines"),
        ("out", b"\r\x1b[32m 40%", "lines"),
        ("logs/run.txt", b"step 1\nste", "lines"),
        ("train_metrics.csv", b"1,2\n", "lines"),
        ("out.csv", b"1,2\n", "text"),
        ("catalog.txt", b"1,2\n", "text"),
        ("model.h5", b"\x89HDF\r\n\x1a\n", "unclosed"),
        ("model.npz", b"PK\3\4" + NOISE, "truncated"),
        ("model.npz", b"PK\3\4" + NOISE + b"PK\5\6", "unknown"),
        ("state.json", b'{\n  "step": 1,\n', "unknown"),
        ("state.json", b'{"step": 1, ', "unknown"),
        (
            "state.json",
            b'{\n  "a": [\n    1,\n    2\n  ],\n  "b": {\n    "c": "d e"\n  }',
            "unknown",
        ),
        ("rows.json", b'[\n{"a": 1},\n{"a": 2},\n', "unknown"),
        ("out", b'{\n  "rate": 1\n}\n', "lines"),
        ("out", b'{\n  "rate": 1\n}\nstep 1\nste', "lines"),
        (".lockfile", b"pid=123", "log"),
        ("app.PID", b"pid=123", "log"),
        ("block", b"pid=123", "unknown"),
        ("catalog", NOISE + b"\n", "unknown"),
    ],
)
def test_the_form_of_a_file(name, content, form):
    assert form_of(f"/data/{name}", content, content) == form


@pytest.mark.parametrize(("name", "form"), [("run-7.txt", "lines"), ("dump.sql", "text")])
def test_what_a_process_prints_is_a_log_unless_it_is_named_as_data(name, form):
    assert form_of(f"/data/{name}", b"a\n", b"a\n", is_console=True) == form
