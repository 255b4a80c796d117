"""All that a release stored must stay readable. A new format adds samples and changes none."""

import copy
import hashlib
import json
import re
from pathlib import Path

import pytest

from leaseguard.admin.recovery import all_kinds
from leaseguard.model.config import Config
from leaseguard.model.job import Job
from leaseguard.model.launch import Launch
from leaseguard.model.spend import Day
from leaseguard.rentals.rules.updates import DOUBTS
from leaseguard.store import layout, packing
from leaseguard_pod.archive.entries import inflate
from leaseguard_pod.archive.paths import Root
from leaseguard_pod.archive.unpack import unpack
from leaseguard_pod.protocol import Manifest
from leaseguard_pod.support.shapes import parse

SAMPLES = Path(__file__).parent / "1"
KINDS = all_kinds()
ITEMS = [
    json.loads(line)
    for name in ("table.jsonl", "under-way.jsonl")
    for line in (SAMPLES / name).read_text().splitlines()
]


def kind_of(sample):
    return sample["item"]["pk"]["S"].partition("#")[0]


def holds(now, then):
    """A later release may add fields, and may lose or change none."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def name_of(sample):
    return sample.get("name", kind_of(sample))


def opened(sample):
    return layout.from_item(KINDS[kind_of(sample)], sample["item"])


def take(fields, *names):
    return {name: fields.pop(name) for name in names}


def in_format_2(sample):
    """Returns the record with each moved field in its new place."""
    means = copy.deepcopy(sample["means"])
    if kind_of(sample) == "finding":
        means["remedies"] = [{"purpose": means.pop("action"), "steps": []}]
    if kind_of(sample) == "reading":
        means.pop("gap", None)  # Each rental's own record now says when a read last showed it.
    if kind_of(sample) == "cursor":
        del means["tried_at"]  # A webhook that was backing off is tried at once.
    if kind_of(sample) == "rental":
        means["doubt"] = {said: code for code, said in DOUBTS.items()}.get(means["doubt"])
    if kind_of(sample) == "job":
        means = in_parts(job_in_format_2(means))
    return renamed(with_activity(means) if "operation" in means else means)


NEW_NAMES = {
    "books": "totals",
    "booking": "tenant_share",
    "held_usd": "reserved_usd",
    "held_at": "frozen_at",
    "held_boot": "frozen_boot",
    "holds": "keeps_frozen",
    "snapshot_failure": "failure",
    "owner": "judged_by",
}


def renamed(value):
    if not isinstance(value, dict):
        return list(map(renamed, value)) if isinstance(value, list) else value
    if said := value.get("stopped_by"):
        layer, limit = re.findall(r"\w+", said)
        value = value | {"stopped_by": {"layer": layer, "limit": limit}}
    return {NEW_NAMES.get(name, name): renamed(each) for name, each in value.items()}


def in_parts(job):
    job["kept"] = job.pop("snapshots")
    for part in ("terms", "admission", "spend", "starts", "stops", "snapshots"):
        fields = Job.model_fields[part].annotation.model_fields
        job[part] = take(job, *(name for name in job if NEW_NAMES.get(name, name) in fields))
    job["admission"]["launch_digest"] = job["terms"]["launch_digest"]
    return job


def with_activity(subject):
    """Moves the old fields into `activity`, which has them only if its type is right."""
    old = subject.pop("operation") or {}
    old |= {"pending": subject.pop("snapshotting", None), "resume": subject.pop("resume", None)}
    if since := old.pop("closing_since", None):
        old |= {"due_at": since, "rentals": old.pop("closing")}
    return subject | {"activity": {name: each for name, each in old.items() if each} or None}


def job_in_format_2(job):
    method = job["snapshot_method"] = job["registration"]["snapshot"]
    if job["tenant"]:
        job["limit_wins"] = True  # Its cap was hard whatever this said.
    for rental in job["rentals"]:
        rental.pop("recounting", None)  # It only repeated that there is a `recount` item.
    for rental, agent in job["agents"].items():
        agent |= {"rental": rental, "name": None}
    for snapshot in job["snapshots"]:
        archive = take(snapshot, "bytes", "files", "checksum", "manifest_sha256", "reference")
        archive |= {"member": "main", "paths": method["paths"], "empty": [], "flaw": None}
        saved_from = None if method["hook"] else snapshot["rentals"][0]
        snapshot |= {"archives": [archive], "members": {"main": saved_from}, "gap": None}
    job["closed_over"] = job["snapshots"][-1]["id"] if job.pop("saved_whole") else None
    if attempt := job["snapshotting"]:
        save = take(attempt, "upload_id", "boot", "upload", "held_at") | {"member": "main"}
        save["archive"] = job["snapshots"][-1]["archives"][0] if attempt["verified_at"] else None
        attempt["saves"] = [save] if attempt["begun"] or method["hook"] else []
    is_awaited = job["state"] in ("paused", "budget_exceeded", "lost")
    if resume := job["resume"]:
        resume["sent"] = 1 if resume["sent_at"] else 0
        resume["launches"] = [""] if resume["way"] == "launch" else []
        is_awaited = not resume.pop("restored")
        if resume.pop("restoring"):
            job["hook_restore"] = {"id": resume["id"], "asked": True}
    job["awaited"] = ["main"] if is_awaited and job["snapshots"] else []
    return job


def test_every_kind_of_record_has_a_sample():
    assert set(map(kind_of, ITEMS)) == KINDS.keys() - {
        "audience",
        "recap",
        "runtime-limit",
        "sign-in",
        "tally",
    }  # These kinds were added later.


@pytest.mark.parametrize("sample", ITEMS, ids=name_of)
def test_a_table_item_means_what_it_meant_and_is_found_where_it_was(sample):
    record = opened(sample)
    assert holds(record.model_dump(mode="json"), in_format_2(sample))
    assert record.revision == int(sample["item"]["revision"]["N"])
    # Format 1 had these in no index. The first pass stores each finding again, with new remedies.
    was_indexed = kind_of(sample) not in ("tenant", "finding")
    for attribute in ("pk", "sk", *["shelf", "place"] * was_indexed):
        assert layout.to_item(record).get(attribute) == sample["item"].get(attribute)


@pytest.mark.parametrize("sample", ITEMS, ids=name_of)
def test_an_upgraded_record_survives_a_write_and_a_read(sample):
    record = opened(sample)
    item = layout.to_item(record)
    assert (sample["item"]["format"], item["format"]) == ({"N": "1"}, {"N": "2"})
    assert layout.from_item(type(record), item) == record.stored()


def test_a_finding_gives_the_advice_that_it_gave():
    (sample,) = (each for each in ITEMS if kind_of(each) == "finding")
    assert opened(sample).action == sample["means"]["action"]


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
    unpack(inflate(iter([archive])), roots, roots)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "latest", "state"]
    assert (tmp_path / "latest").read_text() == "the same bytes\n"
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o640


def test_the_dictionary_that_packed_records_need_never_changes():
    assert hashlib.sha256(packing._COMMON_TEXT).hexdigest()[:16] == "b2983ce8c133483a"


@pytest.mark.parametrize("sample", [each for each in ITEMS if kind_of(each) == "job"], ids=name_of)
def test_a_packed_job_takes_under_half_the_room(sample):
    item = layout.to_item(opened(sample))
    assert len(item["data"]["B"]) < len(layout.text_of(item)) / 2
