"""A job's snapshots."""

from leaseguard.api.router import Call, Route
from leaseguard.jobs.rules.saving import saves
from leaseguard.jobs.storage import load_job
from leaseguard.model.documents import SnapshotDownload, SnapshotList
from leaseguard.model.errors import BadInput, NotFound, Refused
from leaseguard.model.snapshot import Snapshot
from leaseguard.model.times import SECOND, utcnow
from leaseguard.model.values import Name
from leaseguard.services.snapshot_store import MANIFEST, URL_SECONDS
from leaseguard.snapshots.rules import retention


def list_snapshots(call: Call, job_id: Name) -> SnapshotList:
    """A job's verified snapshots, newest first."""
    return SnapshotList(snapshots=[saves.status_of(each) for each in _kept(call, job_id)])


def download_snapshot(
    call: Call, job_id: Name, snapshot_id: Name, member: Name | None = None
) -> SnapshotDownload:
    """A short-lived URL of one member's .tar.gz. It needs scope `jobs`: this is data."""
    snapshot = next((each for each in _kept(call, job_id) if each.id == snapshot_id), None)
    if snapshot is None:
        raise NotFound(f"job {job_id} has no snapshot {snapshot_id}; list its snapshots")
    archive = (
        snapshot.archive_of(member) if member or snapshot.archives[1:] else snapshot.archives[0]
    )
    if archive is None:
        names = ", ".join(each.member for each in snapshot.archives)
        raise BadInput(f"member: give one of the members of this snapshot: {names}")
    if archive.manifest_sha256 is None:
        raise Refused(f"your hook keeps this snapshot, as {archive.reference}; fetch it there")
    store = call.guard.snapshot_store
    return SnapshotDownload(
        **dict(saves.status_of(snapshot, archive)),
        url=store.download_url(job_id, snapshot.id, archive.member),
        manifest_url=store.download_url(job_id, snapshot.id, archive.member, MANIFEST),
        expires_at=utcnow() + URL_SECONDS * SECOND,
    )


def _kept(call: Call, job_id: str) -> list[Snapshot]:
    job = load_job(call.guard, job_id)
    return [] if retention.has_expired(job, utcnow()) else list(reversed(job.snapshots.kept))


ROUTES = [
    Route("GET", "/v1/jobs/{job_id}/snapshots", "read", list_snapshots),
    Route("GET", "/v1/jobs/{job_id}/snapshots/{snapshot_id}", "jobs", download_snapshot),
]
