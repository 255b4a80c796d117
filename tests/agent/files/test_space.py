"""Sparse files, and the check that comes before anything is erased."""

import gzip
import os
import random
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leaseguard_pod.archive import unpack
from leaseguard_pod.archive.entries import inflate
from leaseguard_pod.archive.paths import resolve
from leaseguard_pod.archive.space import SpaceCheck
from leaseguard_pod.support.failure import Failure
from tests.agent.helpers import (
    archive_of,
    contents,
    picture,
    restore,
    run_once,
    scan_of,
    until,
    write,
)

MIB = 1 << 20


def used(path):
    return path.stat().st_blocks * 512


@settings(max_examples=15, deadline=None)
@given(st.lists(st.integers(0, 6 * MIB), max_size=3), st.integers(0, 3 * MIB))
def test_holes_anywhere_come_back_and_tar_reads_them(tmp_path_factory, offsets, tail):
    path = tmp_path_factory.mktemp("sparse") / "file"
    with path.open("wb") as file:
        for offset in offsets:
            file.seek(offset)
            file.write(b"page")
        file.truncate(max(offsets, default=0) + 4 + tail)
    before, archive = path.read_bytes(), archive_of(path)
    restore(archive, path, part_bytes=1000)
    assert (path.read_bytes() == before, used(path) <= 64 << 10) == (True, True)
    assert subprocess.check_output(["tar", "xzO"], input=archive) == before


def test_a_big_hole_is_not_read(data, monkeypatch):
    os.truncate(data / "model.bin", 4 << 30)
    asked, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *call: asked.append(call[1]) or pread(*call))
    assert len(scan_of(data)[0].index) < 10
    assert sum(asked) < 3 * MIB


def test_zeros_that_were_packed_one_by_one_become_holes(data):
    write(data, {"zeros": bytes(2 * MIB) + b"end"})
    restore(gzip.compress(gzip.decompress(archive_of(data))), data)
    assert used(data / "zeros") <= 64 << 10


@pytest.fixture
def free(monkeypatch):
    disk = SimpleNamespace(f_blocks=1000, f_frsize=1, f_bavail=0, f_files=0, f_favail=0)
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    return disk


def check(archive, path, space=None):
    roots = resolve([str(path)])
    (space or SpaceCheck()).run(inflate(iter([archive])), roots, roots)


def test_what_is_erased_counts_as_room_and_holes_need_none(data, free):
    os.truncate(write(data, {"big": b"x" * MIB}) / "big", 64 * MIB)
    free.f_bavail = 8192
    check(archive_of(data), data)


def test_too_little_room_is_told_in_numbers_and_measured_once(tmp_path, free):
    data = write(tmp_path / "data", {"big": b"x" * MIB})
    archive, space = archive_of(data), SpaceCheck()
    os.link(data / "big", tmp_path / "keeps its blocks")
    free.f_bavail = 1000
    with pytest.raises(Failure, match="needs 1,048,576 bytes, and only 1,000 are free"):
        check(archive, data, space)
    (tmp_path / "keeps its blocks").rename(data / "other name")
    check(b"not read again", data, space)


def test_too_few_inodes_erase_nothing(data, free):
    archive = archive_of(write(data, {f"many/{n}": b"" for n in range(20)}))
    shutil.rmtree(data / "many")
    free.f_bavail, free.f_files, free.f_favail = MIB, 1000, 5
    with pytest.raises(Failure, match="needs 25 inodes, and only 8 are free"):
        check(archive, data)
    free.f_favail = 22
    check(archive, data)


def test_an_archive_that_is_damaged_late_erases_nothing(container, guard, data):
    write(data, {"noise": random.Random(1).randbytes(MIB)})
    guard.order_restore("s1", [archive_of(data)[:-100]], data)
    before = picture(data)
    container.boot()
    until(lambda: guard.result("restore", "failed"))
    assert (picture(data), "unfinished" in container.remembered) == (before, False)


@pytest.mark.parametrize(("is_wiped", "passes"), [(True, 1), (False, 2)])
def test_only_erasing_costs_a_second_pass(container, guard, store, data, is_wiped, passes):
    before = contents(data)
    guard.order_restore("s1", [archive_of(data)], data)
    if is_wiped:
        shutil.rmtree(data)
    run_once(container)
    assert sum(request.path == "/archive" for request in store.requests) == passes
    assert contents(data) == before


def test_a_volume_is_flushed_while_its_mark_still_stands(data, monkeypatch):
    marked, real_stat = [], os.stat
    libc = SimpleNamespace(syncfs=lambda _: marked.append(any(data.glob(".*-restoring"))))
    monkeypatch.setattr(unpack.ctypes, "CDLL", lambda *_, **__: libc)
    monkeypatch.setattr(
        os, "stat", lambda at, **how: real_stat("/proc" if at == "/" else at, **how)
    )
    restore(archive_of(data), data)
    assert marked == [True]
