"""A job's snapshots."""

from leaseguard.api.router import Call, Route
from leaseguard.calls import agent_calls
from leaseguard.jobs.rules.saving import saves
from leaseguard.jobs.storage import change_job, load_job
from leaseguard.model.agent import PackNames, PackUrls
from leaseguard.model.documents import SnapshotDownload, SnapshotList
from leaseguard.model.errors import BadInput, NotFound, Refused
from leaseguard.model.snapshot import Snapshot
from leaseguard.model.times import SECOND, utcnow
from leaseguard.model.values import Name
from leaseguard.services.snapshot_store import URL_SECONDS
from leaseguard.snapshots import joining
from leaseguard.snapshots.rules import history, retention

_JOIN_SECONDS = 15  # The gateway gives a call up after 30 s.


def list_snapshots(call: Call, job_id: Name) -> SnapshotList:
    """A job's verified snapshots, newest first."""
    return SnapshotList(snapshots=[saves.status_of(each) for each in _kept(call, job_id)])


def download_snapshot(
    call: Call, job_id: Name, snapshot_id: Name, member: Name | None = None, packs: bool = False
) -> SnapshotDownload:
    """A short-lived URL of one member's .tar.gz. It needs scope `jobs`: this is data.

    A large archive is joined from its packs over several calls, and each but the last answers 503.
    With `packs`, the answer comes at once, and the caller reads the packs by their manifest.
    """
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
    change_job(call.guard, job_id, lambda job, _, now: history.pin(job, snapshot_id, now))
    place = call.guard.snapshot_store, job_id, snapshot.id, archive
    links = joining.as_stored(*place) if packs else joining.in_one_piece(*place, _JOIN_SECONDS)
    return SnapshotDownload(
        **dict(saves.status_of(snapshot, archive)) | links._asdict(),
        expires_at=utcnow() + URL_SECONDS * SECOND,
    )


def sign_packs(call: Call, job_id: Name, body: PackNames) -> PackUrls:
    """Short-lived URLs of packs that a snapshot's manifest lists."""
    return agent_calls.pack_download_urls(call.guard, load_job(call.guard, job_id).id, body)


def _kept(call: Call, job_id: str) -> list[Snapshot]:
    return retention.listed(load_job(call.guard, job_id), utcnow())


ROUTES = [
    Route("GET", "/v1/jobs/{job_id}/snapshots", "read", list_snapshots),
    Route("GET", "/v1/jobs/{job_id}/snapshots/{snapshot_id}", "jobs", download_snapshot),
    Route("POST", "/v1/jobs/{job_id}/packs", "jobs", sign_packs),
]
