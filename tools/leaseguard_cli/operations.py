"""`leaseguard pause`, `resume`, `snapshot` and `finish`."""

from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Literal

import typer

from leaseguard.model.documents import JobStatus
from leaseguard.model.times import say_time
from leaseguard_cli import login, options, tables, waiting
from leaseguard_cli.exits import Failed
from leaseguard_cli.options import JobId, Json, Timeout, Wait, Yes
from leaseguard_cli.terminal import answer, confirm, print_json, show
from leaseguard_client import Client
from leaseguard_client.arguments import duration


def pause(job: JobId, wait: Wait = True, timeout: Timeout = "15m", json: Json = False) -> None:
    """Snapshot a job, verify that, then close its rentals. If the snapshot fails, it runs on."""
    guard, patience = login.connect(), _patience(wait, timeout)
    _follow(guard, guard.pause(job), patience, json, _why_not_paused)


def resume(job: JobId, wait: Wait = True, timeout: Timeout = "15m", json: Json = False) -> None:
    """Run a job again, from its newest snapshot or its stopped pod."""
    guard, patience = login.connect(), _patience(wait, timeout)
    _follow(guard, guard.resume(job), patience, json, lambda now: _why_not(now, "running"))


def snapshot(job: JobId, wait: Wait = True, timeout: Timeout = "15m", json: Json = False) -> None:
    """Take a snapshot of a job, and let it run on."""
    guard, patience = login.connect(), _patience(wait, timeout)
    asked = guard.snapshot(job)

    def why_not(now: JobStatus) -> str | None:
        taken = now.snapshot != asked.snapshot
        return None if taken else f"the snapshot failed: {now.snapshot_error or now.reason}"

    def say(now: JobStatus) -> str:
        return f"Snapshot {now.snapshot} of job {job} is verified."

    _follow(guard, asked, patience, json, why_not, say)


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
        str | None, typer.Option(metavar="N", help="From a pod's start to its first work.")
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
            f"\nA disk was kept, and bills until you run `leaseguard close {disk} --discard`."
            for disk in disks
        )

    _follow(guard, asked, patience, json, lambda now: _why_not(now, "finished"), say)


def _patience(wait: bool, timeout: str) -> timedelta | None:
    """Read before the order is given, so that a typing error orders nothing."""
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


def _why_not(job: JobStatus, state: str) -> str | None:
    return None if job.state == state else f"job {job.id} is {job.state}: {job.reason}"


def _why_not_paused(job: JobStatus) -> str | None:
    if job.state == "running" and job.snapshot_error:
        return f"job {job.id} still runs and bills, as its snapshot failed: {job.snapshot_error}"
    return _why_not(job, "paused")


def _losses(guard: Client, job: JobStatus, discard: bool) -> list[str]:
    rentals = [r for r in guard.status().rentals if (r.account, r.job) == (job.account, job.id)]
    losses = [tables.loss(rental, discard) for rental in rentals]
    if not (snapshots := guard.snapshots(job.id)):
        return [*losses, "It has no snapshot."]
    since = "; what it wrote since is in none" if job.state == "running" else ""
    return [*losses, f"Its newest snapshot is of {say_time(snapshots[0].created_at)}{since}."]
