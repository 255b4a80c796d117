import gzip
import io
import itertools
import os
import shutil
import socket
import subprocess
import tarfile
import tempfile
import tracemalloc
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leaseguard_pod.archive import pack
from leaseguard_pod.archive.entries import BadArchive, inflate, read_entries
from leaseguard_pod.archive.paths import resolve
from leaseguard_pod.archive.unpack import unpack
from leaseguard_pod.support.failure import Failure
from tests.agent.helpers import archive_of, contents, picture, restore, scan_of, write

NOBODY = 65534


def names_in(archive):
    return [Path(entry.path).name for entry in read_entries(inflate(iter([archive])))]


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder).resolve()


@contextmanager
def not_as_root(home):
    if os.geteuid() != 0:
        yield
        return
    os.chown(home, NOBODY, NOBODY)
    os.setresuid(NOBODY, NOBODY, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


names = (
    st.one_of(
        st.binary(min_size=1, max_size=12),
        st.text(min_size=1, max_size=12).map(str.encode),
        st.sampled_from([b"n" * 255, b"line\nbreak", b"caf\xe9", b"-rf", b" ", b"30 path=x\n"]),
    )
    .filter(lambda name: name not in (b".", b"..") and not set(name) & set(b"/\0"))
    .map(os.fsdecode)
)
metadata = st.tuples(st.integers(0, 0o7777), st.integers(-(10**18), 4 * 10**18))
leaves = st.one_of(
    st.tuples(st.just("file"), st.binary(max_size=1100), metadata),
    st.tuples(st.just("symlink"), names | st.just("../.."), metadata),
    st.tuples(st.sampled_from(["hard link", "pipe"]), st.none(), metadata),
)
trees = st.recursive(
    leaves,
    lambda node: st.tuples(st.just("folder"), st.dictionaries(names, node, max_size=4), metadata),
    max_leaves=10,
)


def grow(path, node, anchor):
    kind, body, (mode, mtime) = node
    if kind == "folder":
        path.mkdir()
        for name, child in body.items():
            grow(path / name, child, anchor)
    elif kind == "file":
        path.write_bytes(body)
    elif kind == "symlink":
        path.symlink_to(body)
    elif kind == "pipe":
        os.mkfifo(path)
    else:
        os.link(anchor, path)
    with suppress(PermissionError):
        os.lchown(path, 1000 + mode, 3_000_000)
    if kind != "symlink":
        path.chmod(mode | 0o700)
    os.utime(path, ns=(mtime, mtime), follow_symlinks=False)


@settings(max_examples=30)
@given(trees, trees, st.sampled_from([1, 100, 1 << 20]))
def test_any_tree_comes_back_as_it_was_whatever_took_its_place(saved, stale, part_bytes):
    with scratch() as home:
        data = write(home / "data", {"anchor": b"linked"})
        grow(data / "tree", saved, data / "anchor")
        before, archive = picture(data), archive_of(data)
        shutil.rmtree(data)
        grow(write(data, {"anchor": b"stale"}) / "tree", stale, data / "anchor")
        restore(archive, data, part_bytes=part_bytes)
        assert picture(data) == before


def test_with_the_table_of_hard_links_full_further_links_become_copies(data, monkeypatch):
    monkeypatch.setattr(pack, "LINK_TABLE_BYTES", 1)
    shutil.copytree(
        write(data / "a", {"1": b"one", "2": b"two"}), data / "b", copy_function=os.link
    )
    before = contents(data)
    restore(archive_of(data), data)
    assert contents(data) == before
    assert [(data / "b" / name).stat().st_nlink for name in "12"] == [2, 1]


def test_tar_itself_reads_a_snapshot(data, tmp_path):
    write(data, {"n" * 255: b"long"})
    subprocess.run(["tar", "xz", "-C", data / "logs"], input=archive_of(data), check=True)
    assert contents(data / "logs" / str(data)[1:])["n" * 255] == b"long"


def test_a_path_that_is_a_symlink_saves_the_data_and_stays_a_symlink(data, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(data)
    before, archive = contents(data), archive_of(link)
    shutil.rmtree(data)
    restore(archive, link)
    assert (link.is_symlink(), contents(data)) == (True, before)


def test_paths_may_be_single_files_and_lie_inside_each_other(data):
    paths = (data / "logs", data / "model.bin", f"{data}/")
    before, archive = picture(data), archive_of(*paths)
    assert sorted(names_in(archive)) == ["data", "logs", "model.bin", "run.txt"]
    shutil.rmtree(data)
    restore(archive, *paths)
    assert picture(data) == before


def test_the_agents_state_is_neither_saved_nor_removed_and_sockets_are_skipped(data, monkeypatch):
    write(data, {"logs/.leaseguard-pod/pod.json": b"{}"})
    monkeypatch.chdir(data)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    archive = archive_of(data)
    assert sorted(names_in(archive)) == ["data", "logs", "model.bin", "run.txt"]
    restore(archive, data)
    assert contents(data)["logs/.leaseguard-pod/pod.json"] == b"{}"


@pytest.mark.parametrize("path", ["data", "/", "/data/../etc", ""])
def test_a_path_must_be_absolute_and_plain(path):
    with pytest.raises(Failure, match="not an absolute path"):
        resolve([path])


@pytest.mark.parametrize("size", [0, 3 << 20, 4 << 20])
def test_a_file_that_changes_while_it_is_read_is_torn_and_the_tar_stays_valid(tmp_path, size):
    file = write(tmp_path, {"file": bytes(3 << 20)}) / "file"
    os.utime(file, (0, 0))
    checks = itertools.count()
    scan, archive = scan_of(file, check=lambda: next(checks) == 2 and file.write_bytes(b"x" * size))
    assert (scan.torn, names_in(archive)) == ([str(file)], ["file"])


def test_without_root_read_only_folders_are_restored_and_unreadable_files_fail():
    with scratch() as home, not_as_root(home):
        data = write(home / "data", {"locked/file": b"x"})
        (data / "locked").chmod(0o555)
        before = picture(data)
        restore(archive_of(data), data)
        assert picture(data) == before

        (data / "locked/file").chmod(0)
        with pytest.raises(PermissionError):
            archive_of(data)


@pytest.mark.slow
def test_a_restores_memory_does_not_grow_with_the_number_of_files(tmp_path):
    def peak_of(count):
        data = write(tmp_path / f"data{count}", {str(n): b"x" for n in range(count)})
        tar, roots = io.BytesIO(gzip.decompress(archive_of(data))), resolve([str(data)])
        tracemalloc.start()
        unpack(iter(lambda: tar.read(1000), b""), roots, roots)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_of(1000) < peak_of(100) + 50_000


def forge(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, kind, link in entries:
            header = tarfile.TarInfo(name)
            header.type, header.linkname, header.mode = kind, link, 0o777
            archive.addfile(header)
    return buffer.getvalue()


FILE, FOLDER, SYMLINK, LINK = tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE
PLACES = ["data", "data/a", "data/a/secret", "data/a/new", "data/b", "data/../outside/new"]
PLACES += ["data/.leaseguard-pod", "outside", "outside/secret", "data-2"]
places = st.tuples(st.sampled_from(["", "", "", "/"]), st.sampled_from(PLACES))
kinds = st.sampled_from([FILE, FOLDER, SYMLINK, LINK, tarfile.CHRTYPE])


@given(st.lists(st.tuples(places, kinds, places), max_size=4))
def test_nothing_is_written_outside_whatever_the_archive_holds(entries):
    with scratch() as home:
        outside, base = write(home / "outside", {"secret": b"x"}), str(home)[1:]
        before = picture(outside)
        archive = forge(
            (f"{base}/data", FOLDER, ""),
            (f"{base}/data/a", SYMLINK, str(outside)),
            *((f"{a}{base}/{b}", kind, f"{c}{base}/{d}") for (a, b), kind, (c, d) in entries),
        )
        with suppress(Failure, IsADirectoryError):
            restore(archive, home / "data")
        assert picture(outside) == before
        assert sorted(path.name for path in home.iterdir()) == ["data", "outside"]


@pytest.mark.parametrize(
    ("name", "kind", "link"),
    [
        ("data/../outside/new", FILE, ""),
        ("outside/new", FILE, ""),
        ("data/door/new", FILE, ""),
        ("data/copy", LINK, "outside/secret"),
        ("data/copy", LINK, "data/door/secret"),
        ("data/disk", tarfile.BLKTYPE, ""),
        ("data", SYMLINK, "outside"),
    ],
)
def test_an_archive_entry_that_escapes_its_path_is_refused(tmp_path, name, kind, link):
    outside, base = write(tmp_path / "outside", {"secret": b"x"}), str(tmp_path)[1:]
    before = picture(outside)
    archive = forge(
        (f"{base}/data", FOLDER, ""),
        (f"{base}/data/door", SYMLINK, str(outside)),
        (f"{base}/{name}", kind, f"{base}/{link}"),
    )
    with pytest.raises(BadArchive):
        restore(archive, tmp_path / "data")
    assert picture(outside) == before


def test_one_path_cannot_redirect_another_that_leads_into_it(data, tmp_path):
    outside, base = write(tmp_path / "outside", {"secret": b"x"}), str(tmp_path)[1:]
    (tmp_path / "alias").symlink_to(data)
    archive = forge(
        (f"{base}/alias", FOLDER, ""),
        (f"{base}/alias/a", SYMLINK, str(outside)),
        (f"{base}/data/a/secret", FILE, ""),
    )
    with pytest.raises(BadArchive, match="symlink in the way"):
        restore(archive, tmp_path / "alias", data / "a/secret")
    assert contents(outside) == {"secret": b"x"}


@given(st.data())
def test_an_archive_that_is_cut_off_or_has_a_broken_header_never_passes(draws):
    with scratch() as home:
        data = write(home / "data", {"a": b"x" * 600, "b": b"y"})
        archive = archive_of(data)
        tar = bytearray(gzip.decompress(archive))
        headers = [at for at in range(0, len(tar), 512) if tar[at + 257 : at + 262] == b"ustar"]
        fault = draws.draw(st.sampled_from(["short gzip", "short tar", "header"]))
        if fault == "short gzip":
            archive = archive[: -draws.draw(st.integers(1, 200))]
        elif fault == "short tar":
            archive = gzip.compress(tar[: draws.draw(st.sampled_from(headers))])
        else:
            tar[draws.draw(st.sampled_from(headers)) + draws.draw(st.integers(0, 147))] ^= 1
            archive = gzip.compress(tar)
        with pytest.raises(BadArchive):
            restore(archive, data)


def test_an_unreadable_archive_removes_nothing(data):
    before = picture(data)
    with pytest.raises(BadArchive):
        restore(b"not gzip", data)
    assert picture(data) == before
