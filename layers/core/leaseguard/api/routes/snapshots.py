"""A job's snapshots."""

from leaseguard.actions.saving import load_job
from leaseguard.api.router import Call, Route
from leaseguard.model.documents import SnapshotDownload, SnapshotList, SnapshotStatus
from leaseguard.model.errors import NotFound, Refused
from leaseguard.model.snapshot import Snapshot
from leaseguard.model.times import SECOND, utcnow
from leaseguard.model.values import Name
from leaseguard.rules import retention
from leaseguard.services.snapshot_store import MANIFEST, URL_SECONDS


def list_snapshots(call: Call, job_id: Name) -> SnapshotList:
    """A job's verified snapshots, newest first."""
    return SnapshotList(snapshots=[SnapshotStatus(**dict(each)) for each in _kept(call, job_id)])


def download_snapshot(call: Call, job_id: Name, snapshot_id: Name) -> SnapshotDownload:
    """A short-lived URL of a snapshot, which is a .tar.gz. It needs scope `jobs`: this is data."""
    snapshot = next((each for each in _kept(call, job_id) if each.id == snapshot_id), None)
    if snapshot is None:
        raise NotFound(f"job {job_id} has no snapshot {snapshot_id}; list its snapshots")
    if snapshot.manifest_sha256 is None:
        raise Refused(f"your hook keeps this snapshot, as {snapshot.reference}; fetch it there")
    store = call.guard.snapshot_store
    return SnapshotDownload(
        **dict(snapshot),
        url=store.download_url(job_id, snapshot.id),
        manifest_url=store.download_url(job_id, snapshot.id, MANIFEST),
        expires_at=utcnow() + URL_SECONDS * SECOND,
    )


def _kept(call: Call, job_id: str) -> list[Snapshot]:
    job = load_job(call.guard, job_id)
    return [] if retention.has_expired(job, utcnow()) else list(reversed(job.snapshots))


ROUTES = [
    Route("GET", "/v1/jobs/{job_id}/snapshots", "read", list_snapshots),
    Route("GET", "/v1/jobs/{job_id}/snapshots/{snapshot_id}", "jobs", download_snapshot),
]
