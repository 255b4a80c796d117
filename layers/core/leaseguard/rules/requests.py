"""What the owner's calls do to a job, or why they are refused."""

import re
from datetime import datetime, timedelta
from typing import Any, Literal

from leaseguard.model.config import Account
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.job import Amendment, Expect, Expected, Finish, Job
from leaseguard.model.money import format_usd, say_usd
from leaseguard.model.operation import Operation
from leaseguard.model.times import Clock, format_duration
from leaseguard.model.values import DSEQ
from leaseguard.rules import closes, limits, resumes, snapshots
from leaseguard.rules.job_states import move


def amend(job: Job, asked: Amendment, account: Account, now: datetime) -> Job:
    amended = job.but(
        cap_usd=asked.cap_usd or job.cap_usd, max_runtime=asked.max_runtime or job.max_runtime
    )
    if amended == job:
        return job
    check_open(job)
    check_enforceable(amended, account)
    amended = amended.but(head_start=timedelta(0))  # it is no longer due with the same others
    message = f"Job {job.id} now has {say_limits(amended)}."
    return amended.telling(
        "amended", now, message, before=dict(limits_of(job)), **limits_of(amended)
    )


def expect(job: Job, asked: Expect | None, account: Account, now: datetime) -> Job:
    if asked is None:
        return job
    if account.provider != "akash":
        raise BadInput("expect: is for Akash; on RunPod, give the pod its pod_env")
    known = job.expected
    current = known.manifest_hash if known and now - known.since < account.orphan_after else None
    if asked.manifest_hash in (None, current):
        return job
    check_open(job)
    expected = Expected(manifest_hash=str(asked.manifest_hash), since=now)
    message = f"Job {job.id} expects a deployment of manifest {asked.manifest_hash}."
    return job.but(expected=expected).telling("expects", now, message)


def check_rental_ids(ids: tuple[str, ...], account: Account) -> None:
    wrong = [id_ for id_ in ids if not re.fullmatch(DSEQ, id_)]
    if account.provider == "akash" and wrong:
        raise BadInput(f"rentals: {wrong[0]} is not a dseq; on Akash, send dseqs alone")


def attempt(job: Job, account: Account, clock: Clock, now: datetime) -> Job:
    check_open(job)
    limits.check_room(job, clock, now)
    job = job.but(attempts=job.attempts + 1, attempt_at=now, launch_by=now + account.orphan_after)
    return job.telling("attempt", now, f"Job {job.id} begins attempt {job.attempts}.")


def finish(job: Job, asked: Finish, clock: Clock, now: datetime) -> Job:
    current = job.operation
    finishing = current is not None and current.cause == "finish"
    if job.state == "finished" or (current and finishing and current.discard >= asked.discard):
        return job
    if not asked.discard:
        _check_nothing_is_lost(job, current.closing if current else ())
    # A close over a snapshot goes on as one, so that the workload stays held until it is gone.
    saved = current is not None and current.warrant == "verified" and not asked.discard
    operation = Operation(cause="finish", due_at=now, discard=asked.discard)
    reason = f"its owner finished it{f' as {asked.outcome}' if asked.outcome else ''}"
    ids = [rental.id for rental in job.open_rentals]
    job = closes.start(job, operation, "verified" if saved else "discard", ids, now)
    # A launch of the guard's own may still be on its way, and this call covers its rental too.
    sent_at = job.resume.sent_at if job.resume else None
    launch_by = sent_at + resumes.TIME_TO_APPEAR if sent_at else None
    if finishing:
        launch_by = job.launch_by
    job = job.but(generation=job.generation + 1, resume=None, launch_by=launch_by)
    if job.state == "closing":
        job = job.but(reason=reason).telling(
            "closing", now, f"Job {job.id} will finish once closed.", discard=asked.discard
        )
    job = move(job, "finish", reason, clock, now, discard=asked.discard, outcome=asked.outcome)
    return closes.settle(job, clock, now)


def save_state(
    job: Job, cause: Literal["pause", "snapshot"], account: Account, clock: Clock, now: datetime
) -> Job:
    """Asks for a snapshot, and for a pause also for the close that follows it."""
    under_way = job.operation.cause if job.operation else None
    if cause == "pause" and (job.state == "paused" or under_way == "pause"):
        return job
    if cause == "snapshot" and (job.state == "pausing" or under_way in ("snapshot", "rescue")):
        return job
    if job.snapshot_method and job.state not in ("running", "pausing"):
        raise Refused(f"job {job.id} is {job.state}; ask for a {cause} while it is running")
    if obstacle := snapshots.why_impossible(job):
        raise Refused(f"job {job.id} cannot have a {cause}: {obstacle}")
    if cause == "pause" and not account.can_write:
        raise Refused(f"account {job.account} is only watched, so the guard cannot close there")
    if job.state == "running":  # an attempt that does not hold the workload is of no use now
        job = snapshots.drop_attempt(job)
    job = job.but(operation=Operation(cause=cause, due_at=now), generation=job.generation + 1)
    job = job.telling(f"{cause}_asked", now, f"The owner of job {job.id} asks for a {cause}.")
    return move(job, "pause", job.why(cause), clock, now) if cause == "pause" else job


def check_unfinished(job: Job) -> None:
    if job.state == "finished":
        raise Refused(f"job {job.id} has finished; register a new job under a new id")


def check_open(job: Job) -> None:
    check_unfinished(job)
    if job.state == "closing":
        raise Refused(
            f"job {job.id} is past the point of no return: {job.reason}; "
            "wait until it is closed, then ask again"
        )


def _check_nothing_is_lost(job: Job, closing_anyway: tuple[str, ...]) -> None:
    at_stake = [
        rental.id
        for rental in job.open_rentals
        if rental.state in ("billing", "named")
        and rental.id not in closing_anyway
        and (job.snapshot_method or (rental.has_disk and not rental.can_stop))
    ]
    if at_stake:
        raise Refused(
            f"discard: finishing loses the unsaved state of {', '.join(at_stake)}; "
            'pause the job first, or send {"discard": true}'
        )


def check_enforceable(job: Job, account: Account) -> None:
    if (job.cap_usd or job.max_runtime) and not account.can_write:
        means = "write_key" if account.provider == "runpod" else "signer or console_key"
        raise Refused(
            f"account: {job.account} is only watched, so no limit could be kept there; "
            f"give it a {means} in the config, or register a service with no limit"
        )


def limits_of(job: Job) -> dict[str, Any]:
    return {
        "cap_usd": format_usd(job.cap_usd) if job.cap_usd else None,
        "max_runtime": format_duration(job.max_runtime) if job.max_runtime else None,
    }


def say_limits(job: Job) -> str:
    cap = f"a cap of {say_usd(job.cap_usd)}" if job.cap_usd else "no cap"
    return f"{cap} and a runtime of {format_duration(job.max_runtime)}" if job.max_runtime else cap
