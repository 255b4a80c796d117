"""What the owner's calls do to a job, or why they are refused."""

import re
from datetime import datetime
from typing import Any

from leaseguard.model.config import Account
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.job import Amendment, Expect, Expected, Finish, Job, Registration
from leaseguard.model.money import ZERO, format_usd, say_usd
from leaseguard.model.operation import Operation
from leaseguard.model.times import Clock, format_duration
from leaseguard.rules import lifecycle, limits, meters
from leaseguard.rules.job_states import move


def admit(job_id: str, asked: Registration, account: Account, now: datetime) -> Job:
    batch = asked.kind == "batch"
    if batch and asked.cap_usd is None:
        raise BadInput('cap_usd: a batch needs a cap; add one, such as "50.00"')
    job = Job(
        id=job_id,
        account=asked.account,
        provider=account.provider,
        kind=asked.kind,
        registration=asked,
        created_at=now,
        state_since=now,
        launch_by=now + account.orphan_after,
        cap_usd=asked.cap_usd,
        max_runtime=asked.max_runtime or (limits.DEFAULT_BATCH_RUNTIME if batch else None),
        limit_wins=batch if asked.limit_wins is None else asked.limit_wins,
    )
    _check_enforceable(job, account)
    message = f"Job {job_id} was admitted as a {job.kind}, with {_say_limits(job)}."
    return job.telling("admitted", now, message, **_limits(job))


def news_in_repeat(job: Job, asked: Registration) -> Amendment:
    """A second PUT may name more rentals. It changes nothing else, so it undoes no PATCH."""
    first = job.registration
    differing = [
        field
        for field in Registration.model_fields
        if field not in ("rentals", "expect") and getattr(asked, field) != getattr(first, field)
    ]
    if differing:
        raise Refused(
            f"{', '.join(differing)}: job {job.id} was registered with other values; "
            "use PATCH to change a limit, or a new id for a new job"
        )
    return Amendment(rentals=tuple(id_ for id_ in asked.rentals if id_ not in first.rentals))


def amend(job: Job, asked: Amendment, account: Account, now: datetime) -> Job:
    amended = job.but(
        cap_usd=asked.cap_usd or job.cap_usd, max_runtime=asked.max_runtime or job.max_runtime
    )
    if amended == job:
        return job
    check_open(job)
    _check_enforceable(amended, account)
    message = f"Job {job.id} now has {_say_limits(amended)}."
    return amended.telling("amended", now, message, before=dict(_limits(job)), **_limits(amended))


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
    wrong = [id_ for id_ in ids if not re.fullmatch(r"[1-9][0-9]{0,19}", id_)]
    if account.provider == "akash" and wrong:
        raise BadInput(f"rentals: {wrong[0]} is not a dseq; on Akash, send dseqs alone")


def attempt(job: Job, account: Account, clock: Clock, now: datetime) -> Job:
    check_open(job)
    check_room(job, clock, now)
    job = job.but(attempts=job.attempts + 1, launch_by=now + account.orphan_after)
    return job.telling("attempt", now, f"Job {job.id} begins attempt {job.attempts}.")


def finish(job: Job, asked: Finish, clock: Clock, now: datetime) -> Job:
    current = job.operation
    finishing = current is not None and current.cause == "finish"
    if job.state == "finished" or (current and finishing and current.discard >= asked.discard):
        return job
    if not asked.discard:
        _check_nothing_is_lost(job)
    operation = Operation(cause="finish", due_at=now, discard=asked.discard)
    reason = "its owner finished it"
    job = lifecycle.start_closing(job, operation, now).but(generation=job.generation + 1)
    if job.state == "closing":
        job = job.but(reason=reason).telling(
            "closing", now, f"Job {job.id} will finish once closed.", discard=asked.discard
        )
    job = move(job, "finish", reason, clock, now, discard=asked.discard)
    return lifecycle.settle(job, clock, now)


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


def check_room(job: Job, clock: Clock, now: datetime) -> None:
    if not limits.has_room(job, clock, now):
        raise Refused(
            f"job {job.id} has spent {say_usd(meters.spent_usd(job, clock, now))} of its "
            f"{say_usd(job.cap_usd or ZERO)} cap; raise cap_usd first"
        )


def _check_nothing_is_lost(job: Job) -> None:
    at_stake = [rental.id for rental in job.billing if rental.has_disk and not rental.can_stop]
    if at_stake:
        raise Refused(
            f"discard: finishing erases the storage of {', '.join(at_stake)}; "
            'save it first, or send {"discard": true}'
        )


def _check_enforceable(job: Job, account: Account) -> None:
    if (job.cap_usd or job.max_runtime) and not account.can_write:
        means = "write_key" if account.provider == "runpod" else "signer or console_key"
        raise Refused(
            f"account: {job.account} is only watched, so no limit could be kept there; "
            f"give it a {means} in the config, or register a service with no limit"
        )


def _limits(job: Job) -> dict[str, Any]:
    return {
        "cap_usd": format_usd(job.cap_usd) if job.cap_usd else None,
        "max_runtime": format_duration(job.max_runtime) if job.max_runtime else None,
    }


def _say_limits(job: Job) -> str:
    cap = f"a cap of {say_usd(job.cap_usd)}" if job.cap_usd else "no cap"
    return f"{cap} and a runtime of {format_duration(job.max_runtime)}" if job.max_runtime else cap
