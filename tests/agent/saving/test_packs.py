"""Only what has changed is sent, and each snapshot is whole by itself."""

import os
import random
import shutil
import sqlite3
import threading
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leaseguard_local.simulators.server import Fault, Response
from leaseguard_pod.archive.paths import resolve
from leaseguard_pod.archive.unpack import unpack
from leaseguard_pod.guard import Guard
from leaseguard_pod.packs import scan, writer
from leaseguard_pod.packs.reader import PackReader
from leaseguard_pod.protocol import Pack, Parent, SnapshotOrder
from leaseguard_pod.snapshots import upload
from leaseguard_pod.snapshots.download import get_range
from leaseguard_pod.support import background
from leaseguard_pod.support.failure import Complaints, Failure
from leaseguard_pod.support.web import Access
from tests.agent.fakes import TOKEN, FakeGuard, FakeStore
from tests.agent.helpers import picture, restore, write

KIB, MIB = 1 << 10, 1 << 20


class History:
    """One agent's snapshots of a folder, each built on the one before."""

    def __init__(self, fake, data):
        given = {"paths": None, "rental": "1", "member": None}
        settings = SimpleNamespace(guard=Access(fake.api, TOKEN), **given)
        self.guard = Guard(settings, "running", None, Complaints())
        self.store, self.data, self.results, self.base = fake.store, data, [], upload.Base()

    def take(self, *, by_stamps=False):
        """Returns the bytes that were sent."""
        parent = Parent(**self.store.manifest_of(self.results[-1])) if self.results else None
        order = SnapshotOrder(f"s{len(self.results)}", [str(self.data)], parent=parent)
        sending = upload.Upload(order, self.guard, self.base)
        if by_stamps:
            self.scan = sending.scan(trusts_stamps=True)
        result = sending.finish() if by_stamps else sending.of_stopped_workload(None)
        self.base = sending.base
        self.results.append(vars(result))
        return self.store.bytes_of(order.id)

    def restore(self, number=-1):
        name = self.results[number]["index"]
        index = Pack(name, len(self.store.objects["/" + name]))
        reader = PackReader(index, self.guard.sign_downloads, get_range, threading.Event())
        roots = resolve([str(self.data)])
        unpack((chunk for _, chunk in reader.chunks()), roots, roots)
        return picture(self.data)

    @property
    def packs(self):
        return list(filter(None, self.store.index_of(self.results[-1])[0]))


@pytest.fixture
def history(guard, data):
    return History(guard, data)


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(scan, "RACY_SECONDS", 0)


def noise(size, seed=1):
    return random.Random(seed).randbytes(size)


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def test_only_the_changed_chunk_is_sent_also_by_a_new_agent(history, data):
    write(data, {"ckpt": noise(5 * MIB)})
    assert history.take() > 5 * MIB
    assert history.take() == 0
    overwrite(data / "ckpt", 2 * MIB + 5, b"new")
    history.base = upload.Base()
    assert MIB < history.take() < MIB + 4 * KIB


def test_a_renamed_or_copied_file_is_not_sent_again(history, data):
    write(data, {"last.pt": noise(2 * MIB), "best.pt": noise(2 * MIB)})
    assert history.take() < 2 * MIB + 4 * KIB
    (data / "last.pt").rename(data / "epoch-1.pt")
    assert history.take() < 4 * KIB


def test_a_database_is_sent_in_small_chunks(history, data):
    with sqlite3.connect(data / "app.db") as db:
        db.execute("create table t (id integer primary key, body)")
        db.executemany("insert into t values (?, ?)", ((n, noise(KIB, n)) for n in range(3000)))
    history.take()
    with db:
        db.execute("update t set body = ? where id = 1500", [noise(KIB)])
    db.close()
    assert history.take() < 140 * KIB


def test_only_what_shrinks_is_compressed(history, data):
    weights = noise(MIB)
    write(data, {"weights": weights, "text": b"a line of text\n" * 100_000})
    assert history.take() < MIB + 50 * KIB
    assert weights[:10_000] in b"".join(history.store.objects.values())


def test_a_close_rests_on_no_timestamp(history, data, settled, monkeypatch):
    history.take(by_stamps=True)
    history.take(by_stamps=True)
    assert history.scan.changed == []

    monkeypatch.setattr(scan.Scan, "_stamp_of", lambda _, group: hash(group[0].path))
    history.take(by_stamps=True)
    write(data, {"model.bin": b"WEIGHTS"})
    assert history.take(by_stamps=True) == 0
    before = picture(data)
    assert history.take() > 0
    assert history.restore() == before


def test_a_change_that_keeps_size_and_mtime_is_seen(history, data, settled):
    history.take(by_stamps=True)
    status = (data / "model.bin").stat()
    time.sleep(0.02)
    overwrite(data / "model.bin", 0, b"W")
    os.utime(data / "model.bin", ns=(status.st_atime_ns, status.st_mtime_ns))
    history.take(by_stamps=True)
    assert str(data / "model.bin") in [item.real for item in history.scan.changed]


def test_a_file_that_has_just_changed_is_read_again(history, data):
    history.take(by_stamps=True)
    history.take(by_stamps=True)
    assert len(history.scan.changed) == 4


def test_a_pack_that_is_mostly_unused_is_let_go(history, data, settled):
    write(data, {"old": noise(3 * MIB), "kept": noise(MIB, 2)})
    history.take(by_stamps=True)
    (first,) = history.packs
    (data / "old").unlink()
    history.take(by_stamps=True)
    assert first in history.packs
    assert MIB < history.take(by_stamps=True) < MIB + 4 * KIB
    assert first not in history.packs


def test_small_packs_do_not_pile_up(history, data, monkeypatch):
    monkeypatch.setattr(writer, "MOST_SMALL_PACKS", 3)
    for number in range(8):
        write(data, {f"frame-{number}": noise(10 * KIB, number)})
        history.take()
        assert len(history.packs) <= 4


def test_very_many_files_share_chunks_and_a_new_one_moves_few(history, data, monkeypatch):
    monkeypatch.setattr(scan, "FINE_RECORDS", 10)
    monkeypatch.setattr(scan, "RECORDS_A_DOUBLING", 30)
    write(data, {f"many/{n}": noise(KIB, n) for n in range(400)})
    whole = history.take()
    assert len(history.base.index) < 85
    write(data, {"many/new": b"x"})
    before = picture(data)
    assert history.take() < whole / 3
    assert history.restore() == before


steps = st.tuples(
    st.sampled_from(["write", "append", "overwrite", "hole", "rename", "remove", "link", "boot"]),
    st.sampled_from("abc"),
    st.sampled_from([0, 1, 512, 64 * KIB, 64 * KIB + 1, MIB, MIB + 700]),
)


@pytest.mark.slow
@settings(max_examples=25, deadline=None)
@given(st.lists(st.lists(steps, max_size=3), min_size=2, max_size=5), st.booleans())
def test_every_snapshot_of_any_history_restores_whole(tmp_path_factory, rounds, by_stamps):
    data, pictures = write(tmp_path_factory.mktemp("data"), {"z": b"z"}), []
    with FakeStore() as store, FakeGuard(store) as guard, pytest.MonkeyPatch.context() as patch:
        patch.setattr(scan, "RACY_SECONDS", 0.02)
        patch.setattr(writer, "PACK_BYTES", 2 * MIB)
        history = History(guard, data)
        for number, changes in enumerate(rounds):
            for what, name, size in changes:
                change(history, what, data / name, noise(size, number))
            time.sleep(0.03)
            history.take(by_stamps=by_stamps)
            pictures.append(picture(data))
        for number, before in enumerate(pictures):
            assert history.restore(number) == before
            restore(store.archive_of(history.results[number]), data)
            assert picture(data) == before


def change(history, what, path, content):
    path.touch()
    if what == "write":
        path.write_bytes(content)
    elif what in ("append", "overwrite"):
        overwrite(path, path.stat().st_size // (1 if what == "append" else 2), content)
    elif what == "hole":
        overwrite(path, path.stat().st_size + 3 * MIB, content)
    elif what == "rename":
        path.rename(path.with_name("b"))
    elif what == "remove":
        path.unlink()
    elif what == "link" and not path.with_name("linked").exists():
        os.link(path, path.with_name("linked"))
    elif what == "boot":
        history.base = upload.Base()


def test_a_restore_after_many_snapshots_takes_few_calls(history, store, data):
    write(data, {f"many/{n}": noise(KIB, n) for n in range(300)})
    for number in range(4):
        write(data, {f"many/{n}": noise(KIB, -n) for n in range(number, 300, 20)})
        history.take()
    store.requests.clear()
    history.restore()
    assert len(store.requests) <= 5


def test_a_corrupt_chunk_and_an_expired_url_are_tried_again(history, store, data, monkeypatch):
    monkeypatch.setattr(background, "RETRY_PAUSES", (0, 0))
    history.take()
    before, (pack,) = picture(data), history.packs
    shutil.rmtree(data)
    store.faults += [
        Fault(pack, times=1, before=lambda: setattr(store, "signature", "renewed")),
        Fault(pack, times=1, answer=Response(206, bytes(len(store.objects["/" + pack])))),
    ]
    assert history.restore() == before

    store.objects["/" + pack] = bytes(len(store.objects["/" + pack]))
    with pytest.raises(Failure, match="a chunk does not match its checksum"):
        history.restore()
    assert picture(data) == before


def test_a_parent_that_cannot_be_read_costs_only_a_full_upload(history, store, monkeypatch):
    monkeypatch.setattr(background, "RETRY_PAUSES", ())
    whole = history.take()
    store.faults.append(Fault("GET /s0/manifest", answer=Response(404)))
    assert history.take() == whole


def test_a_pack_that_keeps_failing_fails_the_snapshot(history, store, monkeypatch):
    monkeypatch.setattr(background, "RETRY_PAUSES", (0, 0))
    store.faults.append(Fault("PUT", answer=Response(503)))
    with pytest.raises(Failure, match=r"^sending a pack failed 3 times: HTTP 503$"):
        history.take()


def test_too_many_bytes_fail_clearly(history, monkeypatch):
    monkeypatch.setattr(upload, "MAX_SNAPSHOT_BYTES", 100)
    with pytest.raises(Failure, match="the snapshot is larger than"):
        history.take()
