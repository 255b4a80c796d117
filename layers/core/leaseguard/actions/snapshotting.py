"""Having a snapshot taken, by the agent or the hook, and verifying it."""

import secrets
from datetime import datetime
from typing import Any

from leaseguard.actions import steps
from leaseguard.actions.guard import Guard, logger
from leaseguard.model.errors import RemoteError
from leaseguard.model.job import Job
from leaseguard.model.operation import Ticket
from leaseguard.model.snapshot import Attempt, Snapshot
from leaseguard.model.times import SECOND, Clock, utcnow
from leaseguard.rules import limits, snapshots, timers
from leaseguard.services import hooks
from leaseguard.services.snapshot_store import Unsound

_HOOK_SECONDS = 10.0


def begin(guard: Guard, ticket: Ticket) -> None:
    attempt_id = f"{utcnow():%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"

    def start(job: Job, clock: Clock, now: datetime) -> Job:
        due = timers.next_step(job, clock, now)[0] == "snapshot" and job.snapshotting is None
        return snapshots.begin(job, attempt_id, clock, now) if due else job

    job = steps.change(guard, ticket, start)
    if job is None or (attempt := job.snapshotting) is None or attempt.begun:
        return
    if job.snapshot_method and job.snapshot_method.paths:
        upload_id = guard.snapshot_store.open_upload(job.id, attempt.id)
        steps.change(guard, ticket, _amend(attempt, begun=True, upload_id=upload_id))
    else:
        steps.change(guard, ticket, _amend(attempt, begun=True))


def verify(guard: Guard, ticket: Ticket) -> None:
    job = steps.change(guard, ticket, snapshots.check)
    if job is None or (attempt := job.snapshotting) is None:
        return
    if timers.warrant(job, guard.clock(job.account), utcnow()):
        return
    try:
        if attempt.upload_id:
            _verify_upload(guard, ticket, job, attempt)
        else:
            _poll_hook(guard, ticket, job, attempt)
    except Unsound as error:
        why = str(error)
        steps.change(guard, ticket, _for(attempt, lambda job, *at: snapshots.fail(job, why, *at)))


def release(guard: Guard, ticket: Ticket) -> bool:
    """Tells the hook to let the workload go on. False if it has to be told again."""
    job = steps.change(guard, ticket)
    if job is None or (attempt_id := job.unreleased) is None:
        return True
    try:
        ask_hook(guard, job, "snapshot.release", attempt_id)
    except RemoteError as error:
        logger.warning("the hook took no release", job=job.id, reason=str(error))
        return False
    steps.change(guard, ticket, lambda job, _, now: snapshots.released(job, attempt_id, now))
    return True


def ask_hook(guard: Guard, job: Job, type_: str, attempt_id: str, **more: Any) -> hooks.HookAnswer:
    name = job.snapshot_method.hook if job.snapshot_method else None
    if (hook := guard.config.hooks.get(name or "")) is None:
        raise RemoteError(f"the config no longer has a hook named {name}", lasting=True)
    # A slow hook must not make a hard limit late.
    plan = limits.plan(job, guard.clock(job.account), utcnow())
    left = (plan.hard_at - utcnow()) / SECOND if plan and plan.hard_at else _HOOK_SECONDS
    data = {"job": job.id, "account": job.account, "rentals": [r.id for r in job.billing]}
    secret, seconds = guard.settings.secret(hook.secret), min(max(left, 1), _HOOK_SECONDS)
    return hooks.ask(hook.url, secret, type_, data | {"attempt": attempt_id} | more, seconds)


def _verify_upload(guard: Guard, ticket: Ticket, job: Job, attempt: Attempt) -> None:
    if (said := attempt.upload) is None or attempt.verified_at or job.snapshot_method is None:
        return
    manifest_sha256 = guard.snapshot_store.verify(
        job.id, attempt.id, str(attempt.upload_id), said, job.snapshot_method.paths
    )
    proven = _snapshot(job, attempt, said.bytes).but(
        files=said.files, checksum=said.checksum, manifest_sha256=manifest_sha256
    )
    steps.change(guard, ticket, lambda job, _, now: snapshots.verified(job, proven, now))


def _poll_hook(guard: Guard, ticket: Ticket, job: Job, attempt: Attempt) -> None:
    type_, asked_at = "snapshot.poll" if attempt.hook_started else "snapshot.start", utcnow()
    try:
        answer = ask_hook(
            guard, job, type_, attempt.id, hold=attempt.holds, deadline=attempt.deadline.isoformat()
        )
    except RemoteError as error:  # it has until the deadline to do better
        steps.change(guard, ticket, _amend(attempt, trouble=f"the hook: {error}"))
        return
    if answer.state == "failed":
        raise Unsound(answer.error or "the hook gave up")
    steps.change(guard, ticket, _amend(attempt, hook_started=True, trouble=None))
    if answer.state == "running":
        return
    if not answer.reference or answer.bytes <= 0:
        raise Unsound("the hook says done, and names no reference or no bytes")
    if answer.files_expected is not None and answer.files != answer.files_expected:
        raise Unsound(f"the hook saved {answer.files} of {answer.files_expected} files")
    proven = _snapshot(job, attempt, answer.bytes).but(
        files=answer.files, reference=answer.reference
    )
    steps.change(
        guard,
        ticket,
        lambda job, _, now: snapshots.still_held(
            snapshots.verified(job, proven, now), proven.id, asked_at
        ),
    )


def _snapshot(job: Job, attempt: Attempt, size: int) -> Snapshot:
    return Snapshot(
        id=attempt.id,
        created_at=attempt.started_at,
        cause=job.operation.cause if job.operation else "snapshot",
        rentals=attempt.rentals,
        bytes=size,
        seconds=(utcnow() - attempt.started_at) // SECOND,
    )


def _for(attempt: Attempt, decide: steps.Decide) -> steps.Decide:
    """A decision that holds for this attempt, and for no later one."""

    def guarded(job: Job, clock: Clock, now: datetime) -> Job:
        current = job.snapshotting is not None and job.snapshotting.id == attempt.id
        return decide(job, clock, now) if current else job

    return guarded


def _amend(attempt: Attempt, **changes: object) -> steps.Decide:
    return _for(
        attempt,
        lambda job, *_: job.but(snapshotting=job.snapshotting and job.snapshotting.but(**changes)),
    )
