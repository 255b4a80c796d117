"""Having a snapshot taken, by the agents or the hook, and verifying it."""

import secrets
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules import resumes, timers
from leaseguard.jobs.rules.saving import hook_restores, snapshots
from leaseguard.model.errors import RemoteError
from leaseguard.model.job import Job
from leaseguard.model.operation import Ticket
from leaseguard.model.snapshot import MAIN, Archive, Attempt, Save, Upload
from leaseguard.model.times import SECOND, Clock, utcnow
from leaseguard.runtime.guard import Guard, logger
from leaseguard.services import hooks
from leaseguard.services.snapshot_store import Unsound
from leaseguard.snapshots.rules import saves
from leaseguard.workflows import steps


def begin(guard: Guard, ticket: Ticket) -> None:
    attempt_id = f"{utcnow():%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"

    def start(job: Job, clock: Clock, now: datetime) -> Job:
        due = timers.next_step(job, clock, now)[0] == "snapshot" and job.snapshotting is None
        return snapshots.begin(job, attempt_id, clock, now) if due else job

    job = steps.change(guard, ticket, start)
    if job is None or (attempt := job.snapshotting) is None or attempt.begun:
        return
    _open_uploads(guard, ticket, job, attempt)
    steps.change(guard, ticket, _amend(attempt, begun=True))


def verify(guard: Guard, ticket: Ticket) -> None:
    job = steps.change(guard, ticket, snapshots.check)
    if job is None or (attempt := job.snapshotting) is None:
        return
    if timers.warrant(job, guard.clock(job.account), utcnow()):
        return
    if job.hook:
        _judge(guard, ticket, attempt, MAIN, lambda: _poll_hook(guard, ticket, job, attempt))
        return
    _open_uploads(guard, ticket, job, attempt)
    for save in attempt.saves:
        if save.upload and not (save.archive or save.error):
            prove = partial(_verify_upload, guard, job, attempt, save, save.upload)
            _judge(guard, ticket, attempt, save.member, prove)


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


def restore(guard: Guard, ticket: Ticket) -> Job | None:
    """Asks the hook to restore, or whether it has. An agent asks by itself when it boots."""
    job = steps.change(guard, ticket)
    if job is None or (pending := job.hook_restore) is None:
        return job
    snapshot = next(each for each in job.snapshots if each.id == pending.snapshot)
    type_, state = "restore.poll" if pending.asked else "restore.start", None
    what = {"snapshot": snapshot.id, "reference": snapshot.archives[0].reference}
    try:
        answer = ask_hook(guard, job, type_, pending.id, rentals=pending.rentals, **what)
        state, error = answer.state, answer.error
    except RemoteError as failure:  # It has until the deadline to do better.
        error = str(failure)

    def note(job: Job, clock: Clock, now: datetime) -> Job:
        return resumes.check(hook_restores.hear(job, pending.id, state, error, now), clock, now)

    return steps.change(guard, ticket, note)


def ask_hook(guard: Guard, job: Job, type_: str, attempt_id: str, **more: Any) -> hooks.HookAnswer:
    if (hook := guard.config.hooks.get(job.hook or "")) is None:
        raise RemoteError(f"the config no longer has a hook named {job.hook}", lasting=True)
    # A slow hook must not make a hard limit late.
    plan = limits.plan(job, guard.clock(job.account), utcnow())
    left = (plan.hard_at - utcnow()) / SECOND if plan and plan.hard_at else hooks.WAIT_SECONDS
    data = {"job": job.id, "account": job.account, "rentals": [r.id for r in job.billing]}
    secret, seconds = guard.settings.secret(hook.secret), min(max(left, 1), hooks.WAIT_SECONDS)
    return hooks.ask(hook.url, secret, type_, data | {"attempt": attempt_id} | more, seconds)


def _open_uploads(guard: Guard, ticket: Ticket, job: Job, attempt: Attempt) -> None:
    """One for each member, also for one that is first heard while the attempt is under way."""
    opened = {
        save.member: guard.snapshot_store.open_upload(job.id, attempt.id, save.member)
        for save in snapshots.unasked(job)
    }

    def ask(job: Job, *_: object) -> Job:
        for save in snapshots.unasked(job):
            if job.snapshotting and save.member in opened:
                asked = job.snapshotting.with_save(save.but(upload_id=opened[save.member]))
                job = job.but(snapshotting=asked)
        return job

    if opened:
        steps.change(guard, ticket, _for(attempt, ask))


def _judge(
    guard: Guard, ticket: Ticket, attempt: Attempt, member: str, prove: Callable[[], Archive | None]
) -> None:
    asked_at, archive, error = utcnow(), None, None
    try:
        archive = prove()
    except Unsound as unsound:
        error = str(unsound)

    def note(job: Job, clock: Clock, now: datetime) -> Job:
        if archive is None:
            return snapshots.check(saves.change(job, attempt.id, member, error=error), clock, now)
        job = snapshots.check(saves.verified(job, attempt.id, archive), clock, now)
        # A hook says "done" only while it holds. An agent says so in its own reports.
        return snapshots.still_held(job, attempt.id, member, asked_at) if job.hook else job

    if archive or error:
        steps.change(guard, ticket, _for(attempt, note))


def _verify_upload(guard: Guard, job: Job, attempt: Attempt, save: Save, said: Upload) -> Archive:
    return Archive(
        member=save.member,
        bytes=said.bytes,
        files=said.files,
        checksum=said.checksum,
        manifest_sha256=guard.snapshot_store.verify(job.id, attempt.id, save, said),
        paths=said.paths,
        empty=said.empty,
    )


def _poll_hook(guard: Guard, ticket: Ticket, job: Job, attempt: Attempt) -> Archive | None:
    type_ = "snapshot.poll" if attempt.hook_started else "snapshot.start"
    try:
        answer = ask_hook(
            guard, job, type_, attempt.id, hold=attempt.holds, deadline=attempt.deadline.isoformat()
        )
    except RemoteError as error:  # it has until the deadline to do better
        steps.change(guard, ticket, _amend(attempt, trouble=f"the hook: {error}"))
        return None
    if answer.state == "failed":
        raise Unsound(answer.error or "the hook gave up")
    steps.change(guard, ticket, _amend(attempt, hook_started=True, trouble=None))
    if answer.state == "running":
        return None
    if not answer.reference or answer.bytes <= 0:
        raise Unsound("the hook says done, and names no reference or no bytes")
    if answer.files_expected is not None and answer.files != answer.files_expected:
        raise Unsound(f"the hook saved {answer.files} of {answer.files_expected} files")
    return Archive(bytes=answer.bytes, files=answer.files, reference=answer.reference)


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
