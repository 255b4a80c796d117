"""Packs in the bucket: who may write and read them, and what the sweep leaves."""

import gzip
import hashlib
import io
import json
import random
import tarfile
from pathlib import Path

import pytest

from leaseguard.api.routes import snapshots as routes
from leaseguard.services import aws
from leaseguard.snapshots import joining
from leaseguard_pod.support import background
from tests.cli.driver import logged_in, run
from tests.harness.pods import loopback
from tests.harness.world import DAY, MINUTE
from tests.stack.surviving.jobs import EVERY, WORK, App

gateway = pytest.fixture(logged_in)
BY_HAND = {"paths": ["/data"]}


def keys(world, end=""):
    bucket = world.deployment.stack.resources["Bucket"]
    listed = aws.client("s3").list_objects_v2(Bucket=bucket, Prefix="snapshots/")
    return [each["Key"] for each in listed.get("Contents", []) if each["Key"].endswith(end)]


def put(world, key, body):
    aws.client("s3").put_object(
        Bucket=world.deployment.stack.resources["Bucket"], Key=key, Body=body
    )


def fetch(world, snapshot):
    url = world.call("GET", f"/jobs/app/snapshots/{snapshot}")["url"]
    return gzip.decompress(loopback.get(url).content)


def tar_of(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        folder = tarfile.TarInfo("data")
        folder.type = tarfile.DIRTYPE
        archive.addfile(folder)
        for name in files:
            archive.addfile(tarfile.TarInfo(name))
    return content.getvalue()


def test_a_pod_can_neither_overwrite_a_pack_nor_write_into_history(world):
    app = App(world, snapshot=BY_HAND)
    app.ask("snapshot")
    assert app.agent.sign_pack(app.snapshots[0]["id"], b"junk").status_code == 409
    app.agent.flaw = "hangs"
    app.ask("snapshot")
    signed = app.agent.sign_pack(app.agent.snapshot["id"], b"honest").json()
    assert hashlib.sha256(b"honest").hexdigest() in signed["url"]
    assert not loopback.put(signed["url"], content=b"forged", headers=signed["headers"]).is_success
    stray = world.api.post(
        "/v1/agent/packs", json={"names": ["../x/" + "0" * 64]}, headers=app.agent.headers
    )
    assert stray.status_code == 422


def test_the_sweep_keeps_the_old_packs_that_new_snapshots_use_and_no_others(world):
    app = App(world, snapshot=BY_HAND)
    for number in range(6):
        app.agent.data = b"unchanged\nstep %d" % number
        app.ask("snapshot", 15)
    world.invoke("SweepBucket")
    assert len(keys(world, ".pack")) == 1 + 2 * 3
    assert [fetch(world, each["id"]) for each in app.snapshots] == [
        b"unchanged\nstep %d" % number for number in (5, 4, 3)
    ]


def test_a_pack_that_is_gone_fails_one_snapshot_and_the_next_sends_it_again(world):
    app = App(world, snapshot=BY_HAND)
    app.ask("snapshot")
    for key in keys(world, ".pack"):
        aws.client("s3").delete_object(Bucket=world.deployment.stack.resources["Bucket"], Key=key)
    app.ask("pause")
    assert (app.job["state"], "S3 lacks" in app.job["snapshot_error"]) == ("running", True)
    app.ask("pause")
    assert (app.job["state"], fetch(world, app.job["snapshot"])) == ("paused", WORK)


def test_a_snapshot_that_is_being_downloaded_is_not_displaced(world):
    app = App(world, snapshot=EVERY | {"every": "15s"})
    app.until(lambda: app.snapshots)
    first = app.snapshots[0]["id"]
    world.call("GET", f"/jobs/app/snapshots/{first}", packs="true")
    app.agent.data = b"newer"
    world.run(2 * MINUTE)
    world.invoke("SweepBucket")
    assert fetch(world, first) == WORK


@pytest.mark.parametrize(("saver", "restorer"), [(1, 4), (4, 1)])
def test_agents_of_both_releases_restore_each_others_snapshots(world, saver, restorer):
    app = App(world, revision=saver, snapshot=BY_HAND)
    app.ask("pause")
    app.revision = restorer
    app.ask("resume", 60)
    assert (app.job["state"], app.agent.data, app.agent.starts) == ("running", WORK, 1)
    app.agent.data = b"more"
    app.ask("pause")
    assert app.job["state"] == "paused"


@pytest.mark.slow
def test_a_large_snapshot_is_joined_over_several_calls_and_the_copy_goes_again(world, monkeypatch):
    monkeypatch.setattr(joining, "PART_BYTES", 5 << 20)
    monkeypatch.setattr(routes, "_JOIN_SECONDS", -1)
    app, chance = App(world, snapshot=BY_HAND), random.Random(1)
    lines = (chance.randbytes(2 << 20).translate(None, b"\r\n") for _ in range(6))
    app.agent.data = b"\n".join(lines)
    app.ask("pause")
    path = f"/v1/jobs/app/snapshots/{app.job['snapshot']}"
    *early, last = (world.api.get(path) for _ in range(3))
    assert [(each.status_code, "ask again" in each.text) for each in early] == [(503, True)] * 2
    content, manifest = (loopback.get(last.json()[url]).content for url in ("url", "manifest_url"))
    assert gzip.decompress(content) == app.agent.data
    assert hashlib.sha256(manifest).hexdigest() == last.json()["manifest_sha256"]
    assert sum(part["size"] for part in json.loads(manifest)["parts"]) == last.json()["bytes"]

    world.skip(400 * DAY)
    world.invoke("SweepBucket")
    assert (keys(world, ".gz"), len(keys(world, ".pack"))) == ([], 7)


@pytest.mark.parametrize("revision", [1, 4])
def test_verify_makes_a_trial_restore_and_leaves_nothing(world, gateway, revision):
    app = App(world, revision=revision, snapshot=BY_HAND)
    for files, code, words in (
        (["data/a"], 0, "restores: 1 files"),
        (["data/a", "data/b"], 1, "gave 2 files, and not 1"),
        (["data/../a"], 1, "is not allowed"),
    ):
        app.agent.data = tar_of(files) if revision > 1 else gzip.compress(tar_of(files))
        app.ask("snapshot", 15)
        assert words in run("snapshots verify app --in .", code).said
        assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("revision", "end"), [(1, ".gz"), (1, ".json"), (4, ".pack"), (4, ".json")]
)
def test_a_damaged_download_leaves_no_file(world, gateway, monkeypatch, revision, end):
    monkeypatch.setattr(background, "RETRY_PAUSES", ())
    App(world, revision=revision, snapshot=BY_HAND).ask("snapshot")
    for key in keys(world, end):
        put(world, key, bytes(500))
    assert "does not match its checksum" in run("snapshots download app", 1).err
    assert list(Path().iterdir()) == []
