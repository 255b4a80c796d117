"""Symlinks that lead out of the job's paths."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest

from leaseguard_pod.archive import links, mounts
from leaseguard_pod.archive.paths import resolve
from tests.agent.helpers import (
    archive_of,
    contents,
    restore,
    restore_from,
    scan_of,
    take_snapshot,
    write,
)


@pytest.fixture
def outside(tmp_path):
    return tmp_path / "outside"


@pytest.fixture
def image(outside, monkeypatch):
    """Provides files that predate the container's start."""
    write(outside, {"bin/python": b"elf", "lib/os.py": b"code"})
    started = time.time()
    monkeypatch.setattr(links, "container_start", lambda: started)
    time.sleep(0.02)
    return outside


def left_out(data, *others, **targets):
    for name, target in targets.items():
        (data / name).symlink_to(target)
    roots = resolve([str(path) for path in (data, *others)])
    found = links.Links(roots)
    scan_of(data, *others, on_symlink=found.note)
    return [each.target for each in found.left_out]


def test_a_link_is_reported_and_adding_its_target_saves_both(container, guard, data, outside):
    container.boot()
    (data / "ckpt").symlink_to(write(outside, {"run/last.pt": b"weights"}))
    result = take_snapshot(guard, data)
    assert result["state"] == "uploaded"
    assert result["left_out"] == [{"link": f"{data}/ckpt", "target": str(outside)}]

    result = take_snapshot(guard, data, outside, snapshot_id="s2")
    assert result["left_out"] == []
    container.kill()
    shutil.rmtree(data)
    shutil.rmtree(outside)
    restore_from(result, guard, container)
    assert (data / "ckpt").readlink() == outside
    assert contents(data / "ckpt") == {"run/last.pt": b"weights"}


def test_links_that_lose_nothing_are_not_reported(data, image, tmp_path):
    write(image, {"lib/__pycache__/os.pyc": b"cache", "lib/empty.lock": b""})
    (image / "lib/loop").symlink_to(image)
    (image / "lib/home").symlink_to(data)
    with (tmp_path / "console").open("wb", buffering=0) as console:
        console.write(b"output")
        assert not left_out(
            data,
            python=image / "bin/python",
            lib=image / "lib",
            inside="logs",
            dangling=tmp_path / "nothing",
            loop="loop",
            proc="/proc/self",
            sys="/sys/kernel",
            stdout=f"/dev/fd/{console.fileno()}",
        )


@pytest.mark.parametrize("target", ["lib/os.py", "lib", "lib/../lib/", "."])
def test_a_file_of_the_image_that_was_changed_is_data(data, image, target):
    os.utime(write(image, {"lib/os.py": b"edited"}) / "lib/os.py", (0, 0))
    folder = image if target == "." else image / "lib"
    assert left_out(data, link=f"../outside/{target}") == [str(folder)]


def test_data_behind_a_further_link_is_found(data, image, tmp_path):
    (image / "lib/more").symlink_to(write(tmp_path / "far", {"last.pt": b"weights"}))
    assert left_out(data, link=image) == [str(image), str(tmp_path / "far")]


@pytest.mark.parametrize("is_broad", [False, True])
@pytest.mark.parametrize("way", ["hops/latest", "hops/latest/weights", "hops/back"])
def test_following_the_advice_once_restores_a_whole_chain(
    data, image, tmp_path, monkeypatch, way, is_broad
):
    hops, runs = tmp_path / "hops", write(tmp_path / "runs", {"best/weights/last.pt": b"weights"})
    hops.mkdir()
    (runs / "newest").symlink_to("best")
    (hops / "latest").symlink_to(runs / "newest")
    (hops / "back").symlink_to(data / "logs")
    if is_broad:
        monkeypatch.setattr(links, "_BROAD", re.compile(f"/|{re.escape(str(hops))}"))
    paths = [data, *left_out(data, ckpt=tmp_path / way)]
    assert (hops in map(Path, paths), left_out(*paths)) == (not is_broad, [])

    before, archive = contents(data / "ckpt"), archive_of(*paths)
    for folder in (data, hops, runs):
        shutil.rmtree(folder)
    restore(archive, *paths)
    assert contents(data / "ckpt") == before != {}


@pytest.mark.parametrize(
    ("made", "linked"),
    [
        ("debug-{}.log", "debug-{}.log"),
        ("run{}/a/debug.log", "run{}/a/debug.log"),
        ("run{}/a", "run{}"),
    ],
)
def test_the_advice_still_holds_after_the_next_start(data, image, made, linked):
    def start(run):
        write(image / "cache", {made.format(run): b"started"})
        (data / f"link{run}").symlink_to(image / "cache" / linked.format(run))

    start(1)
    assert left_out(data) == [str(image / "cache")]
    start(2)
    assert left_out(data, image / "cache") == []


@pytest.mark.parametrize(
    "folder", ["/", "/tmp", "/var/log", "/root", "/home/me/.cache", "/usr/bin"]
)
def test_a_broad_folder_is_never_the_advice(folder):
    file = str(Path(folder, "absent-1.log"))
    assert links.Links([])._lasting_name(file) == file


@pytest.mark.parametrize(
    ("point", "mount", "is_lost"),
    [
        ("", "rw - ext4", True),
        ("/lib", "rw - xfs", True),
        ("", "rw - nfs4", False),
        ("", "rw - fuse", False),
        ("", "ro,nosuid - ext4", False),
        ("/bin/python", "rw - ext4", False),
    ],
)
def test_old_files_are_lost_with_a_local_volume(
    data, image, tmp_path, monkeypatch, point, mount, is_lost
):
    (tmp_path / "mounts").write_text(f"2 1 8:16 / {image}{point} {mount} source rw\n")
    monkeypatch.setattr(mounts, "TABLE", str(tmp_path / "mounts"))
    if not is_lost:
        write(image, {"bin/python": b"new"})
    assert bool(left_out(data, link=image)) == is_lost


def test_the_report_is_bounded(data, image):
    write(image, {f"{name}/file": b"x" for name in "abcdefghi"})
    assert len(left_out(data, **{name: image / name for name in "abcdefghi"})) == 3


def test_a_tree_is_searched_once_for_all_its_links(data, image, monkeypatch):
    walked, walk = [], links.walk
    monkeypatch.setattr(links, "walk", lambda root, *how: walked.append(root) or walk(root, *how))
    assert (left_out(data, a=image, b=image, c=image), len(walked)) == ([], 1)


def test_a_docker_container_is_as_old_as_its_disk(tmp_path, monkeypatch):
    mark = write(tmp_path, {"mark": b""}) / "mark"
    monkeypatch.setattr(links, "DOCKER_MARK", str(mark))
    monkeypatch.setattr(links, "started_at", lambda _: time.time() + 5)
    assert links.container_start() == mark.stat().st_ctime
