"""What a release stored opens whole. The samples are never rewritten; a new format adds its own."""

import hashlib
import json
from pathlib import Path

import pytest

from leaseguard.model.config import Config
from leaseguard.model.launch import Launch
from leaseguard.model.spend import Day
from leaseguard.store import layout
from leaseguard_pod.paths import Root
from leaseguard_pod.protocol import Manifest
from leaseguard_pod.shapes import parse
from leaseguard_pod.unpack import unpack

SAMPLES = Path(__file__).parent / "1"
KINDS = {each.name: kind for kind, each in layout.LAYOUTS.items()}
ITEMS = [json.loads(line) for line in (SAMPLES / "table.jsonl").read_text().splitlines()]


def kind_of(sample):
    return sample["item"]["pk"]["S"].partition("#")[0]


def holds(now, then):
    """A later release may add fields, and may lose or change none."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_every_kind_of_record_has_a_sample():
    assert set(map(kind_of, ITEMS)) == KINDS.keys()


@pytest.mark.parametrize("sample", ITEMS, ids=kind_of)
def test_a_table_item_means_what_it_meant_and_is_found_where_it_was(sample):
    record = layout.from_item(KINDS[kind_of(sample)], sample["item"])
    assert holds(record.model_dump(mode="json"), sample["means"])
    for attribute in ("pk", "sk", "shelf", "place"):
        assert layout.to_item(record).get(attribute) == sample["item"].get(attribute)


@pytest.mark.parametrize(("name", "shape"), [("config.json", Config), ("spend.json", Day)])
def test_an_object_in_the_bucket_opens_whole(name, shape):
    stored = (SAMPLES / name).read_text()
    assert holds(shape.model_validate_json(stored).model_dump(mode="json"), json.loads(stored))


def test_a_launch_opens_whole_and_keeps_the_digest_that_its_job_has():
    launch = Launch.model_validate(json.loads((SAMPLES / "launch.json").read_text())["launch"])
    assert launch.digest in {sample["means"].get("launch_digest") for sample in ITEMS}


def test_a_snapshot_restores(tmp_path):
    archive = (SAMPLES / "archive.tar.gz").read_bytes()
    manifest = (SAMPLES / "manifest.json").read_bytes()
    assert hashlib.sha256(manifest).hexdigest() in (SAMPLES / "table.jsonl").read_text()
    assert [part.size for part in parse(Manifest, manifest, "manifest").parts] == [len(archive)]

    roots = [Root(path="/data", real=str(tmp_path.resolve()), nested=frozenset())]
    unpack(iter([archive]), roots, roots)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "latest", "state"]
    assert (tmp_path / "latest").read_text() == "the same bytes\n"
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o640
