"""Checking an agent's upload against S3."""

from leaseguard.model.errors import Unsound
from leaseguard.model.snapshot import Archive, Save, Upload
from leaseguard.services.snapshot_store import SnapshotStore
from leaseguard.snapshots.rules import manifests


def verify(store: SnapshotStore, job: str, snapshot: str, save: Save, said: Upload) -> Archive:
    """Stores the archive's manifest, or raises Unsound."""
    archive = Archive(
        member=save.member, bytes=said.bytes, files=said.files, paths=said.paths, empty=said.empty
    )
    if not save.in_packs:
        digest = store.verify(job, snapshot, save, said)
        return archive.replace(checksum=said.checksum, manifest_sha256=digest)

    parent = store.manifest(job, save.parent.snapshot, save.parent.member) if save.parent else None
    sizes = manifests.usable(store.packs(job), snapshot, parent)
    if said.index is None or not sizes.get(said.index):
        raise Unsound("S3 lacks its index")
    manifest = manifests.of(said, store.read_pack(job, said.index, 0, sizes[said.index]), sizes)
    sent = sum(size for name, size in manifest.sizes.items() if name.startswith(snapshot))
    return archive.replace(
        manifest_sha256=store.put_manifest(job, snapshot, save.member, manifest),
        packed_bytes=sum(manifest.sizes.values()),
        sent_bytes=sent + (save.parent.sent_bytes if save.parent else 0),
    )
