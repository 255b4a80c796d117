"""Having a snapshot taken, by the agents or the hook, and verifying it."""

import secrets
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules import resumes, states, timers
from leaseguard.jobs.rules.saving import hook_restores, saves, snapshots
from leaseguard.model.errors import RemoteError, Unsound
from leaseguard.model.job import Job
from leaseguard.model.snapshot import MAIN, Archive, PendingSnapshot, Save, Upload
from leaseguard.model.times import SECOND, Clock, utcnow
from leaseguard.model.workflow import Ticket
from leaseguard.runtime.guard import Guard, logger
from leaseguard.services import hooks
from leaseguard.snapshots import verifying
from leaseguard.workflows import steps


def begin(guard: Guard, ticket: Ticket) -> None:
    snapshot_id = f"{utcnow():%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"

    def start(job: Job, clock: Clock, now: datetime) -> Job:
        due = timers.next_step(job, clock, now)[0] == "snapshot" and job.pending_snapshot is None
        return snapshots.begin(job, snapshot_id, clock, now) if due else job

    job = steps.change(guard, ticket, start)
    if job is None or (pending := job.pending_snapshot) is None or pending.begun:
        return
    _open_uploads(guard, ticket, job, pending)


def verify(guard: Guard, ticket: Ticket) -> None:
    job = steps.change(guard, ticket, snapshots.check)
    if job is None or (pending := job.pending_snapshot) is None:
        return
    if timers.warrant(job, guard.clock(job.account), utcnow()):
        return
    if job.hook:
        _judge(guard, ticket, pending, MAIN, lambda: _poll_hook(guard, ticket, job, pending))
        return
    _open_uploads(guard, ticket, job, pending)
    for save in pending.saves:
        if save.upload and not (save.archive or save.error):
            prove = partial(_verify_upload, guard, job, pending, save, save.upload)
            _judge(guard, ticket, pending, save.member, prove)


def release(guard: Guard, ticket: Ticket) -> bool:
    """Tells the hook to let the workload go on. Returns False if the hook must be told again."""
    job = steps.change(guard, ticket)
    if job is None or (snapshot_id := job.snapshots.unreleased) is None:
        return True
    try:
        ask_hook(guard, job, "snapshot.release", snapshot_id)
    except RemoteError as error:
        logger.warning(
            "the hook did not accept the call to unfreeze", job=job.id, reason=str(error)
        )
        return False
    steps.change(guard, ticket, lambda job, _, now: snapshots.released(job, snapshot_id, now))
    return True


def restore(guard: Guard, ticket: Ticket) -> Job | None:
    """Asks the hook to restore, or whether it has. An agent asks by itself when it boots."""
    job = steps.change(guard, ticket)
    if job is None or (pending := job.snapshots.hook_restore) is None:
        return job
    snapshot = next(each for each in job.snapshots.kept if each.id == pending.snapshot)
    type_, state = "restore.poll" if pending.asked else "restore.start", None
    what = {"snapshot": snapshot.id, "reference": snapshot.archives[0].reference}
    try:
        answer = ask_hook(guard, job, type_, pending.id, rentals=pending.rentals, **what)
        state, error = answer.state, answer.error
    except RemoteError as failure:  # The hook is asked again until the deadline.
        error = str(failure)

    def note(job: Job, clock: Clock, now: datetime) -> Job:
        return resumes.check(hook_restores.hear(job, pending.id, state, error, now), clock, now)

    return steps.change(guard, ticket, note)


def ask_hook(guard: Guard, job: Job, type_: str, snapshot_id: str, **more: Any) -> hooks.HookAnswer:
    if (hook := guard.config.hooks.get(job.hook or "")) is None:
        raise RemoteError(f"the config no longer has a hook named {job.hook}", lasting=True)
    # A slow hook must not make a hard limit late.
    plan = limits.plan(job, guard.clock(job.account), utcnow())
    left = (plan.hard_at - utcnow()) / SECOND if plan and plan.hard_at else hooks.WAIT_SECONDS
    data = {"job": job.id, "account": job.account, "rentals": [r.id for r in job.billing]}
    secret, seconds = guard.settings.secret(hook.secret), min(max(left, 1), hooks.WAIT_SECONDS)
    return hooks.ask(hook.url, secret, type_, data | {"attempt": snapshot_id} | more, seconds)


def _open_uploads(guard: Guard, ticket: Ticket, job: Job, pending: PendingSnapshot) -> None:
    """Opens an upload for each member, even one that first reports after the snapshot began."""
    unasked = snapshots.unasked(job)
    opened = {
        save.member: guard.snapshot_store.open_upload(job.id, pending.id, save.member)
        for save in unasked
        if not save.in_packs
    }

    def ask(job: Job, clock: Clock, now: datetime) -> Job:
        for save in snapshots.unasked(job):
            if job.pending_snapshot and (save.in_packs or save.member in opened):
                asked = save.replace(upload_id=opened.get(save.member))
                job = states.with_pending(job, job.pending_snapshot.with_save(asked))
        return _amend(pending, begun=True)(job, clock, now)

    if unasked or not pending.begun:
        steps.change(guard, ticket, _for(pending, ask))


def _judge(
    guard: Guard,
    ticket: Ticket,
    pending: PendingSnapshot,
    member: str,
    prove: Callable[[], Archive | None],
) -> None:
    asked_at, archive, error = utcnow(), None, None
    try:
        archive = prove()
    except Unsound as unsound:
        error = str(unsound)

    def note(job: Job, clock: Clock, now: datetime) -> Job:
        if archive is None:
            return snapshots.check(saves.unsound(job, pending.id, member, str(error)), clock, now)
        job = snapshots.check(saves.verified(job, pending.id, archive), clock, now)
        # A hook answers "done" only while the workload is frozen. An agent reports that itself.
        return snapshots.still_frozen(job, pending.id, member, asked_at) if job.hook else job

    if archive or error:
        steps.change(guard, ticket, _for(pending, note))


def _verify_upload(
    guard: Guard, job: Job, pending: PendingSnapshot, save: Save, said: Upload
) -> Archive:
    own = (agent for agent in job.agents.values() if agent.member == save.member)
    archive = verifying.verify(guard.snapshot_store, job.id, pending.id, save, said)
    return archive.replace(inherits=next((agent.inherits for agent in own), None))


def _poll_hook(guard: Guard, ticket: Ticket, job: Job, pending: PendingSnapshot) -> Archive | None:
    type_ = "snapshot.poll" if pending.hook_started else "snapshot.start"
    try:
        answer = ask_hook(
            guard,
            job,
            type_,
            pending.id,
            hold=pending.keeps_frozen,
            deadline=pending.deadline.isoformat(),
        )
    except RemoteError as error:  # The hook is asked again until the deadline.
        steps.change(guard, ticket, _amend(pending, trouble=f"the hook: {error}"))
        return None
    if answer.state == "failed":
        raise Unsound(answer.error or "the hook gave up")
    steps.change(guard, ticket, _amend(pending, hook_started=True, trouble=None))
    if answer.state == "running":
        return None
    if not answer.reference or answer.bytes <= 0:
        raise Unsound("the hook says done, and names no reference or no bytes")
    if answer.files_expected is not None and answer.files != answer.files_expected:
        raise Unsound(f"the hook saved {answer.files} of {answer.files_expected} files")
    return Archive(bytes=answer.bytes, files=answer.files, reference=answer.reference)


def _for(pending: PendingSnapshot, decide: steps.Decide) -> steps.Decide:
    """Returns a decision that applies to this pending snapshot, and to no later one."""

    def guarded(job: Job, clock: Clock, now: datetime) -> Job:
        current = job.pending_snapshot is not None and job.pending_snapshot.id == pending.id
        return decide(job, clock, now) if current else job

    return guarded


def _amend(pending: PendingSnapshot, **changes: object) -> steps.Decide:
    return _for(
        pending,
        lambda job, *_: states.with_pending(
            job, job.pending_snapshot and job.pending_snapshot.replace(**changes)
        ),
    )
