"""What the bucket truly holds, and that the sweep removes nothing which a snapshot needs."""

import json

from leaseguard.services import aws
from tests.harness.pods import data_in, unzipped


class Bucket:
    def __init__(self, world, claims, story):
        self.world, self.claims, self.story = world, claims, story
        self._where = {"Bucket": world.deployment.stack.resources["Bucket"]}
        self.ever_kept = set()  # Later snapshots may have displaced some of this data.
        self._read = {}  # No key is written twice with other bytes.

    def archives(self, wish, folder=""):
        """Returns the data of each archive that is whole."""
        keys = self._keys(wish.id)
        found = (key for key in keys if key.startswith(f"snapshots/{wish.id}/{folder}"))
        return {self._data(key, keys) for key in found if key.endswith("manifest.json")} - {None}

    def check_whole(self, job, snapshot):
        keys = self._keys(job.id)
        for manifest in _manifests(job, snapshot):
            is_whole = manifest in keys and self._needs(manifest) <= keys
            self.story.require(is_whole, 2, f"{manifest} is kept, and is not whole")
            self.ever_kept.add(is_whole and self._data(manifest, keys))

    def check_removal(self, key):
        job = self.claims.jobs.get(key.split("/")[1])
        if job is None or not key.startswith("snapshots/"):
            return
        pending = job.pending_snapshot
        manifests = [each for kept in job.snapshots.kept for each in _manifests(job, kept)]
        needed = set().union(*map(self._needs, manifests))
        is_pending = pending and key.split("/")[2] == pending.id
        self.story.counts["packs swept"] += key.endswith(".pack")
        self.story.counts["swept during a snapshot"] += bool(pending)
        self.story.require(not (key in needed or is_pending), 2, f"the sweep removed {key}")

    def _needs(self, key):
        manifest = json.loads(self._get(key))
        if manifest["format"] == 1:
            return {key, _archive_of(key)}
        return {key, *_packs_of(key, manifest).values()}

    def _data(self, key, keys):
        if not self._needs(key) <= keys:
            return None
        if (manifest := json.loads(self._get(key)))["format"] == 1:
            return unzipped(self._get(_archive_of(key)))
        packs = _packs_of(key, manifest)
        return data_in(manifest, {name: self._get(each) for name, each in packs.items()})

    def _keys(self, job_id):
        with self.world.deployment.as_deployer():
            listed = aws.client("s3").list_objects_v2(**self._where, Prefix=f"snapshots/{job_id}/")
        return {each["Key"] for each in listed.get("Contents", ())}

    def _get(self, key):
        if key not in self._read:
            with self.world.deployment.as_deployer():
                self._read[key] = aws.client("s3").get_object(**self._where, Key=key)["Body"].read()
        return self._read[key]


def _manifests(job, snapshot):
    prefixes = ("" if each.member == "main" else f"{each.member}." for each in snapshot.archives)
    names = [f"snapshots/{job.id}/{snapshot.id}/{prefix}manifest.json" for prefix in prefixes]
    return names if job.paths else []


def _archive_of(manifest_key):
    return manifest_key.replace("manifest.json", "archive.tar.gz")


def _packs_of(key, manifest):
    names = (each["name"] for each in (manifest["index"], *manifest["packs"]))
    return {name: f"snapshots/{key.split('/')[1]}/{name}.pack" for name in names}
