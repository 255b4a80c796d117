"""`leaseguard pause`, `resume`, `move`, `collect`, `snapshot` and `finish`."""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Literal

import typer

from leaseguard.model.documents import JobStatus, SnapshotStatus
from leaseguard.model.provider import traits_of
from leaseguard.model.times import utcnow
from leaseguard.status.rules import losses, outcomes
from leaseguard_cli import binding, login, options, tables, waiting
from leaseguard_cli.exits import Failed
from leaseguard_cli.options import JobId, Json, Timeout, Wait, Yes
from leaseguard_cli.terminal import answer, confirm, print_json, show
from leaseguard_client import Client
from leaseguard_client.arguments import duration

Accept = Annotated[
    bool, typer.Option("--accept", help="Take the paths as they are, even if they look wiped.")
]


def pause(
    job: JobId,
    accept: Accept = False,
    wait: Wait = True,
    timeout: Timeout = "15m",
    json: Json = False,
) -> None:
    """Snapshot a job, verify that, then close its rentals. If the snapshot fails, it runs on."""
    guard, patience = login.connect(), _patience(wait, timeout)
    _follow(guard, guard.pause(job, accept=accept), patience, json, outcomes.why_not_paused)


def resume(
    job: JobId,
    account: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run it there, on a new rental.")
    ] = None,
    new_rentals: Annotated[
        bool, typer.Option("--new-rentals", help="Leave its stopped pods behind, as they are.")
    ] = False,
    snapshot: Annotated[
        str | None, typer.Option(metavar="ID", help="Restore this one, and not the newest.")
    ] = None,
    yes: Yes = False,
    wait: Wait = True,
    timeout: Timeout = "15m",
    json: Json = False,
) -> None:
    """Run a job again, from a snapshot or its stopped pods."""
    guard, patience = login.connect(), _patience(wait, timeout)
    asked = binding.asking_first(
        lambda discard: guard.resume(
            job, account=account, new_rentals=new_rentals, snapshot=snapshot, discard=discard
        ),
        yes,
    )
    if asked.awaits_deploy:  # Waiting here would only keep the owner from deploying.
        has_moved = account or any(
            each.account not in (None, asked.account) for each in asked.meters
        )
        attempt = f"leaseguard attempt {job}{f' --account {asked.account}' * bool(has_moved)}"
        deploy = f"Run `{attempt}`, and deploy with the variables that it prints."
        if asked.recover:
            deploy = f"Your webhook has been asked for it. If that does not deploy: {deploy}"
        state = "There is no snapshot."
        if asked.snapshot_at:
            state = f"It gets snapshot {asked.snapshot}, of {tables.when(asked.snapshot_at)}."
        answer(asked, json, f"Job {job} waits for a rental from you. {deploy} {state}")
        return
    _follow(
        guard,
        asked,
        patience,
        json,
        lambda now: outcomes.why_not(now, "running"),
        _say_where(guard),
    )


def move(
    job: JobId,
    account: Annotated[str, typer.Option(metavar="NAME", help="The account to run it in.")],
    wait: Wait = True,
    timeout: Timeout = "45m",
    json: Json = False,
) -> None:
    """Pause a job, then resume it in another account. If that fails, it stays paused."""
    guard, patience = login.connect(), _patience(wait, timeout)
    why_not = functools.partial(outcomes.why_not_moved, account=account)
    _follow(guard, guard.move(job, account), patience, json, why_not, _say_where(guard))


def _say_where(guard: Client) -> Callable[[JobStatus], str]:
    def say(job: JobStatus) -> str:
        if all(each.account in (None, job.account) for each in job.meters):
            return waiting.say_state(job)
        names = {each.account for each in job.meters}
        left = (rental for rental in guard.status().rentals if rental.account in names)
        disks = (r for r in left if r.id in job.rentals and r.state == "stopped")
        return f"{waiting.say_state(job)} It is on {job.account}." + "".join(
            _say_disk(f"{disk.account}/{disk.id}") for disk in disks
        )

    return say


def _say_disk(path: str) -> str:
    return (
        f"\nA disk was kept, and bills. Once nothing on it is needed, erase it with "
        f"`leaseguard close {path} --discard`."
    )


def collect(
    job: JobId,
    span: Annotated[str, typer.Option("--for", metavar="DURATION", help="1m to 2h.")] = "10m",
    wait: Wait = True,
    timeout: Timeout = "15m",
    json: Json = False,
) -> None:
    """Start a job's stopped pods for a few minutes, past its limits, to copy their output off."""
    guard, patience = login.connect(), _patience(wait, timeout)

    def say(now: JobStatus) -> str:
        pods = ", ".join(each.id for each in now.meters if each.state == "billing")
        return (
            f"Job {job} runs {pods} for {tables.dollars(now.rate_usd_per_hour)} an hour. Copy off "
            f"what you need before {tables.when(now.pauses_at or now.stops_at)}. It is then "
            "stopped again, which keeps its volume disk. Run this again for more time."
        )

    asked = guard.collect(job, duration("--for", span))
    _follow(guard, asked, patience, json, lambda now: outcomes.why_not(now, "running"), say)


def snapshot(
    job: JobId,
    accept: Accept = False,
    wait: Wait = True,
    timeout: Timeout = "15m",
    json: Json = False,
) -> None:
    """Take a snapshot of a job, and let it run on."""
    guard, patience = login.connect(), _patience(wait, timeout)
    earlier = {each.id for each in guard.snapshots(job)}

    @functools.cache
    def taken() -> SnapshotStatus | None:
        return next((s for s in guard.snapshots(job) if s.clean and s.id not in earlier), None)

    def why_not(now: JobStatus) -> str | None:
        return None if taken() else f"the snapshot failed: {now.snapshot_error or now.reason}"

    def say(now: JobStatus) -> str:
        new = taken()
        aside = f" A restore will skip it, since {new.problem}." if new and new.problem else ""
        return f"Snapshot {new.id if new else now.snapshot} of job {job} is verified.{aside}"

    _follow(guard, guard.snapshot(job, accept=accept), patience, json, why_not, say)


def finish(
    job: JobId,
    discard: Annotated[
        bool, typer.Option("--discard", help="Erase its disks and unsaved state too.")
    ] = False,
    outcome: Annotated[
        Literal["succeeded", "failed", "cancelled"] | None,
        typer.Option(help="Estimates learn from jobs that succeeded."),
    ] = None,
    work: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="A factor as done, if not as quoted; repeatable."),
    ] = None,
    startup_seconds: Annotated[
        str | None, typer.Option(metavar="N", help="The time from a pod's start to its first work.")
    ] = None,
    yes: Yes = False,
    wait: Wait = True,
    timeout: Timeout = "15m",
    json: Json = False,
) -> None:
    """Close a job's rentals, and end it for good."""
    guard, patience = login.connect(), _patience(wait, timeout)
    done, before = options.factors(work) if work else None, guard.job(job)
    if before.state != "finished":
        what = f"This ends job {job} for good: it cannot be resumed."
        confirm(what, _losses(guard, before, discard), yes)
    asked = guard.finish(
        job, discard=discard, outcome=outcome, work=done, startup_seconds=startup_seconds
    )

    def say(now: JobStatus) -> str:
        disks = [f"{now.account}/{each.id}" for each in now.meters if each.state == "stopped"]
        return f"Job {job} has finished, and spent {tables.dollars(now.spent_usd)}." + "".join(
            map(_say_disk, disks)
        )

    _follow(guard, asked, patience, json, lambda now: outcomes.why_not(now, "finished"), say)


def _patience(wait: bool, timeout: str) -> timedelta | None:
    """Call this before the order is given, so that a mistyped timeout orders nothing."""
    patience = duration("--timeout", timeout)
    return patience if wait else None


def _follow(
    guard: Client,
    asked: JobStatus,
    patience: timedelta | None,
    json: bool,
    why_not: Callable[[JobStatus], str | None],
    say: Callable[[JobStatus], str] = waiting.say_state,
) -> None:
    if patience is None:
        answer(asked, json, waiting.say_state(asked))
        return
    job = waiting.for_job(guard, asked, patience)
    if json:
        print_json(job)
    if failure := why_not(job):
        raise Failed(f"{failure}; see `leaseguard why {job.id}`")
    if not json:
        show(say(job))


def _losses(guard: Client, job: JobStatus, discard: bool) -> list[str]:
    status = guard.status(job.account)
    rentals = [each for each in status.rentals if each.job == job.id]
    import leaseguard.providers.registry  # noqa: F401 - This loads the traits, which is slow.

    traits = (traits_of(each.provider) for each in status.accounts if each.name == job.account)
    return losses.of_finish(job, rentals, next(traits, None), discard, utcnow())
