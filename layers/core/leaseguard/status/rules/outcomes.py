"""Whether what a person asked for has happened."""

from leaseguard.model.documents import JobStatus, RentalStatus
from leaseguard.model.overview import Deed, Outcome
from leaseguard.model.words import STATE_WORDS, JobState


def why_not(job: JobStatus, state: JobState) -> str | None:
    return None if job.state == state else f"job {job.id} {STATE_WORDS[job.state]}: {job.reason}"


def why_not_paused(job: JobStatus) -> str | None:
    if job.state == "running" and job.snapshot_error:
        return f"job {job.id} still runs and bills, as its snapshot failed: {job.snapshot_error}"
    return why_not(job, "paused")


def why_not_moved(job: JobStatus, account: str | None) -> str | None:
    if job.state == "running" and job.account != account:
        return why_not_paused(job)
    return why_not(job, "running")


def is_closed(rental: RentalStatus, discard: bool) -> bool:
    return rental.state in (("ended",) if discard else ("ended", "stopped"))


def of_job(job: JobStatus, do: Deed, account: str | None, earlier: str | None) -> Outcome:
    """`earlier` is the snapshot that a restore would have used when the request was made."""
    said = f"Job {job.id} {STATE_WORDS[job.state]}{f': {job.reason}' if job.reason else ''}."
    if job.awaits_deploy:
        return Outcome(state="done", message=f"Job {job.id} waits for you to deploy a rental.")
    if not job.is_settled:
        saving = f"Job {job.id} is taking a snapshot."
        return Outcome(state="busy", message=saving if job.snapshotting else said)
    if do == "snapshot":
        said = f"Snapshot {job.snapshot} of job {job.id} is verified."
        cause = job.snapshot_error or "see its snapshots"
        failure = f"job {job.id} has no new snapshot to restore: {cause}" * (
            job.snapshot == earlier
        )
    elif do == "pause":
        failure = why_not_paused(job) or ""
    elif do == "move":
        failure = why_not_moved(job, account) or ""
    else:
        failure = why_not(job, "finished" if do == "finish" else "running") or ""
    if failure:
        return Outcome(state="failed", message=f"{failure[0].upper()}{failure[1:]}.")
    has_disks = do == "finish" and any(each.state == "stopped" for each in job.meters)
    return Outcome(state="done", message=said + " A stopped disk was kept, and bills." * has_disks)


def of_close(rental: RentalStatus, discard: bool) -> Outcome:
    name = f"{rental.account}/{rental.id}"
    if rental.closing:
        return Outcome(state="busy", message=f"Waiting until the provider shows {name} closed.")
    if not is_closed(rental, discard):
        return Outcome(
            state="failed", message=f"{name} is {rental.state or 'in an unknown state'}."
        )
    kept = f"{name} is stopped. Its disk was kept, and bills."
    return Outcome(
        state="done", message=kept if rental.state == "stopped" else f"{name} is closed."
    )
