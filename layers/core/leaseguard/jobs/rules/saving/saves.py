"""One member's part of the pending snapshot: its agent's reports, and its archive's flaws."""

from datetime import datetime

from leaseguard.jobs.rules import states
from leaseguard.jobs.rules.saving import routines
from leaseguard.model.agent import (
    AgentSeen,
    PackRequest,
    PartRequest,
    Report,
    Sender,
    SnapshotReport,
)
from leaseguard.model.documents import ArchiveStatus, SnapshotStatus
from leaseguard.model.errors import Refused
from leaseguard.model.job import Job
from leaseguard.model.snapshot import (
    COMPANIONS,
    Archive,
    Flaw,
    LeftOut,
    PendingSnapshot,
    Save,
    Snapshot,
    Upload,
)
from leaseguard.snapshots.rules import archives, members

_FLAWS: dict[Flaw, str] = {
    "cut_short": "its workload was killed in mid-write",
    "torn": "some of its files may have been half-written",
    "emptied": "a path had lost its content",
    "unrestored": "its workload had started without its earlier state",
}


def wanted_from(job: Job, sender: Sender) -> Save | None:
    pending, agent = job.pending_snapshot, job.agents.get(sender.key)
    save = pending.save_of(agent.member) if pending and agent else None
    is_open = save and (save.in_packs or save.upload_id) and save.rental == sender.rental
    return save if is_open else None


def hear(job: Job, report: Report, now: datetime) -> Job:
    pending, save = job.pending_snapshot, wanted_from(job, report)
    if pending is None or save is None or is_over(pending, save):
        return job
    result = report.snapshot if report.snapshot and report.snapshot.id == pending.id else None
    if job.in_routine and save.upload:
        return job  # Nothing that the workload does now can spoil it.
    if save.boot not in (None, report.boot):
        if members.has_twin(job.agents[report.key], now):
            return job  # One twin's save is better than none, and no pause closes on it.
        save = save.replace(error="the container restarted, and may have written since")
    elif error := _spoiled(job, save, report, result):
        save = save.replace(error=error)
    elif result and result.state == "uploaded" and save.upload is None:
        save = _uploaded(save.replace(boot=report.boot), result, job.paths)
    elif result:
        save = save.replace(boot=report.boot, waits_for=result.unclean if job.in_routine else None)
        # A first upload may take hours, and nothing waits for a routine snapshot.
        if job.in_routine and pending.deadline - now < members.SLOWEST_AGENT:
            longer = min(now + 3 * members.SLOWEST_AGENT, pending.started_at + routines.LONGEST)
            pending = pending.replace(deadline=max(longer, pending.deadline))
    return states.with_pending(job, pending.with_save(save))


def is_over(pending: PendingSnapshot, save: Save) -> bool:
    """Returns whether the member may go on. It waits for the others only if a close follows."""
    return save.error is not None or (save.archive is not None and not pending.keeps_frozen)


def grant(job: Job, snapshot_id: str, asked: PartRequest | PackRequest) -> Job:
    """Lets the agent upload, or raises Refused. The first grant ties the save to a boot."""
    pending, save = job.pending_snapshot, wanted_from(job, asked)
    if (
        not (pending and save)
        or pending.id != snapshot_id
        or save.boot not in (None, asked.boot)
        or save.in_packs != isinstance(asked, PackRequest)
        or save.upload
        or save.error
    ):
        raise Refused("this snapshot is not, or no longer, wanted from this member and boot")
    return states.with_pending(job, pending.with_save(save.replace(boot=asked.boot)))


def change(job: Job, snapshot_id: str, member: str, **changes: object) -> Job:
    """Changes a member's save, unless `snapshot_id` is no longer the pending snapshot."""
    pending = job.pending_snapshot
    if pending is None or pending.id != snapshot_id or (save := pending.save_of(member)) is None:
        return job
    return states.with_pending(job, pending.with_save(save.replace(**changes)))


def unsound(job: Job, snapshot_id: str, member: str, error: str) -> Job:
    """Fails the member's save. A pack of its parent may be gone, so the next has no parent."""
    failed = change(job, snapshot_id, member, error=error)
    afresh = tuple(dict.fromkeys((*job.snapshots.afresh, member)))
    return failed.with_snapshots(afresh=afresh) if job.paths and failed != job else failed


def verified(job: Job, snapshot_id: str, archive: Archive) -> Job:
    """Stores an archive whose bytes are verified, and judges whether it is the member's state."""
    pending = job.pending_snapshot
    save = pending.save_of(archive.member) if pending and pending.id == snapshot_id else None
    if save is None or save.archive:
        return job  # An older snapshot's success says nothing about the pending one.
    agent = next((each for each in job.agents.values() if each.member == save.member), None)
    earlier = archives.source(job, save.member, agent.inherits if agent else None)
    lost = (earlier.archive.filled if earlier else set()) & set(job.paths) - archive.filled
    flaw: Flaw | None = None
    error = save.upload.unclean if save.upload else None
    if archives.lacks_its_state(job) or (job.paths and agent and agent.started_empty):
        flaw = "unrestored"
    elif lost and not _is_accepted(job):
        flaw = "emptied"
        error = error or f"{min(lost)} had content in the last snapshot, and is now empty"
    elif error:
        flaw = "torn" if job.in_routine else "cut_short"
    job = job.with_snapshots(afresh=tuple(m for m in job.snapshots.afresh if m != save.member))
    return change(
        job, snapshot_id, save.member, archive=archive.replace(flaw=flaw), error=error or save.error
    )


def fault(pending: PendingSnapshot) -> str | None:
    return next(
        (of_member(pending, each, each.error) for each in pending.saves if each.error), None
    )


def suspicion(job: Job, pending: PendingSnapshot) -> str | None:
    """Returns why a complete snapshot seems to miss some of the job's state, or None."""
    if not job.paths:
        return None
    for save in pending.saves:
        if save.upload and save.upload.left_out:
            return of_member(pending, save, "; ".join(map(_say_left_out, save.upload.left_out)))
    saved = [save.archive for save in pending.saves if save.archive]
    if any(each.flaw == "unrestored" for each in saved):
        return None
    if missing := set(job.paths).difference(*(archive.paths for archive in saved)):
        return f"{min(missing)} does not exist, so the job's state may lie elsewhere"
    return None if has_content(pending) else "it is empty"


def has_content(pending: PendingSnapshot) -> bool:
    return any(
        save.archive and (save.archive.reference or save.archive.files) for save in pending.saves
    )


def of_member(pending: PendingSnapshot, save: Save, why: str) -> str:
    return f"member {save.member} in {save.rental}: {why}" if len(pending.saves) > 1 else why


def say_too_old(agent: AgentSeen) -> str:
    return (
        f"the agent of {agent} cannot save a workload that runs; put the current one in its image"
    )


def say_flaw(archive: Archive) -> str | None:
    return _FLAWS[archive.flaw] if archive.flaw else None


def status_of(snapshot: Snapshot, only: Archive | None = None) -> SnapshotStatus:
    shown = [only] if only else snapshot.archives
    alone = shown[0] if len(shown) == 1 else Archive(bytes=0)
    problem = snapshot.gap or next(filter(None, map(say_flaw, snapshot.archives)), None)
    files = [archive.files for archive in shown if archive.files is not None]
    return SnapshotStatus(
        id=snapshot.id,
        created_at=snapshot.created_at,
        cause=snapshot.cause,
        rentals=snapshot.rentals,
        seconds=snapshot.seconds,
        bytes=sum(archive.bytes for archive in shown),
        files=sum(files) if files else None,
        checksum=alone.checksum,
        manifest_sha256=alone.manifest_sha256,
        reference=alone.reference,
        clean=snapshot.gap is None and not snapshot.is_live,
        problem=problem,
        members=tuple(ArchiveStatus(**dict(archive)) for archive in shown),
    )


def _say_left_out(found: LeftOut) -> str:
    return (
        f"{found.link} leads into {found.target}, whose data is not saved; "
        f"add {found.target} to the snapshot's paths"
    )


def _is_accepted(job: Job) -> bool:
    return job.saving is not None and job.saving.accept


def _spoiled(job: Job, save: Save, report: Report, result: SnapshotReport | None) -> str | None:
    if result and result.state == "failed":
        return result.error or "the agent gave up"
    if report.phase == "beside":
        return "the agent runs beside the workload and cannot freeze it; make it the entrypoint"
    is_uploaded = save.upload or (result and result.state == "uploaded")
    if is_uploaded and report.phase != "held" and not job.in_routine:
        return None if report.phase == "ending" else "the workload is running again"
    return None


def _uploaded(save: Save, result: SnapshotReport, paths: tuple[str, ...]) -> Save:
    """Notes the upload. An agent of the first release names no paths, and saves all or none."""
    saved = paths if result.paths is None else result.paths
    # A restore writes to these paths, so an agent may not add paths of its own choice.
    if not set(saved) <= {path + suffix for path in paths for suffix in ("", *COMPANIONS)}:
        return save.replace(error="the agent saved other paths than it was asked to")
    upload = Upload(
        parts=result.parts,
        bytes=result.bytes,
        files=result.files,
        checksum=result.checksum or "",
        index=result.index,
        paths=saved,
        empty=tuple(path for path in saved if path in result.empty or not result.files),
        unclean=result.unclean,
        left_out=tuple(LeftOut(link=each.link, target=each.target) for each in result.left_out),
    )
    return save.replace(upload=upload)


def say_newer(job: Job, used: Snapshot) -> str:
    if (newer := archives.passed_over(job, used)) is None:
        return ""
    stays = " It is kept for a week, in case you need it." * bool(job.every)
    return f"Snapshot {newer.id} is newer, but {status_of(newer).problem or 'lacks it'}.{stays}"
