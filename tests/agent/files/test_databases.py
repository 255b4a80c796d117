"""A path that names a real SQLite database's file."""

import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from leaseguard_pod.archive.contents import contents_of
from leaseguard_pod.support.failure import Failure
from tests.agent.helpers import (
    archive_of,
    contents,
    restore,
    restore_from,
    run_once,
    take_snapshot,
    until,
    write,
)

# The workload ends in a transaction that has spilled to disk, so the journal matters too.
WORKLOAD = """
import os, sqlite3, sys, time
db = sqlite3.connect("db/app.db")
db.execute("pragma synchronous=off")
db.execute("create table t(n, filler)")
db.execute(f"pragma journal_mode={sys.argv[1]}")
db.executemany("insert into t values(1, ?)", [("x" * 1000,)] * 500)
db.commit()
db.execute("pragma cache_size=5")
db.execute("update t set n = 0")
print(os.getpid(), file=open("starts", "a"), flush=True)
time.sleep(60)
"""


def total(path, add=0):
    with closing(sqlite3.connect(path)) as db, db:
        assert db.execute("pragma integrity_check").fetchone() == ("ok",)
        db.executemany("insert into t values(1, '')", [()] * add)
        return db.execute("select sum(n) from t").fetchone()[0]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "db").mkdir()
    return tmp_path / "db/app.db"


@pytest.fixture(params=[("wal", "-wal"), ("delete", "-journal")], ids=["wal", "journal"])
def saved(request, container, guard, path):
    mode, suffix = request.param
    container.boot([sys.executable, "-c", WORKLOAD, mode])
    until(lambda: container.starts)
    result = take_snapshot(guard, path)
    container.kill()
    assert result["paths"] == [str(path), f"{path}{suffix}"]
    return result


def test_exactly_the_commits_come_back(saved, container, guard, path):
    shutil.rmtree(path.parent)
    assert restore_from(saved, guard, container) == saved["paths"]
    assert total(path) == 500


def test_fill_after_a_clean_shutdown_brings_no_old_companion_back(saved, container, guard, path):
    assert total(path, add=7) == 507
    assert restore_from(saved, guard, container, "fill") == []
    assert (list(contents(path.parent)), total(path)) == (["app.db"], 507)
    assert "app.db-" not in container.remembered  # A missing companion is not lost data.


def test_fill_writes_the_companion_with_a_database_that_was_lost(saved, container, guard, path):
    path.unlink()
    write(path.parent, {"app.db-wal": b"stale", "app.db-journal": b"stale"})
    assert restore_from(saved, guard, container, "fill") == saved["paths"]
    assert total(path) == 500


@pytest.mark.parametrize("main", [{}, {"app.db": b"newer"}])
def test_stale_companions_go_with_the_file_that_is_replaced(path, main):
    archive = archive_of(write(path.parent, {"app.db": b"pages"}) / "app.db")
    path.unlink()
    write(
        path.parent, main | {f"app.db{end}": b"x" for end in ("-wal", "-shm", "-journal", ".wal")}
    )
    restore(archive, path)
    assert contents(path.parent) == {"app.db": b"pages"}


def test_a_file_that_is_named_after_a_folder_is_no_companion(data, tmp_path):
    write(tmp_path, {"data-journal": b"mine"})
    archive = archive_of(data)
    shutil.rmtree(data)
    restore(archive, data)
    assert (tmp_path / "data-journal").read_bytes() == b"mine"


def test_companions_lie_beside_the_real_file(container, guard, path, tmp_path):
    before = contents(write(path.parent, {"app.db": b"", "app.db.wal": b"commits"}))
    link = tmp_path / "link"
    link.symlink_to(path)
    container.boot()
    result = take_snapshot(guard, link)
    assert (result["paths"], result["empty"]) == ([str(link), f"{link}.wal"], [])
    shutil.rmtree(path.parent)
    restore_from(result, guard, container)
    assert contents(path.parent) == before


def test_a_file_whose_restore_was_cut_short_does_not_pass_for_whole(container, guard, path):
    before = contents(write(path.parent, {"app.db": b"pages" * 99_999, "app.db-wal": b"commits"}))
    paths = (path, f"{path}-wal")
    archive = archive_of(path)
    with pytest.raises(Failure, match="damaged"):
        restore(archive[:-8], *paths)
    with pytest.raises(Failure, match="cut short"):
        contents_of([str(path)])
    guard.order_restore("s1", [archive], *paths, mode="fill")
    run_once(container)
    assert contents(path.parent) == before
