"""`leaseguard snapshots`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from leaseguard.model.errors import NotFound
from leaseguard.model.times import say_time
from leaseguard_cli import login, tables
from leaseguard_cli.options import JobId, Json
from leaseguard_cli.terminal import answer, err, show


def list_snapshots(job: JobId, json: Json = False) -> None:
    """List a job's verified snapshots, newest first."""
    found = login.connect().snapshots(job)
    rows = tables.table(["Snapshot", "Taken", "Cause", "Kept by"], ["Size"])
    for each in found:
        keeper = "the guard" if each.manifest_sha256 else f"your hook: {each.reference or '?'}"
        rows.add_row(each.id, say_time(each.created_at), each.cause, keeper, decimal(each.bytes))
    answer({"snapshots": found}, json, rows if found else f"Job {job} has no snapshot.")


def download(
    job: JobId,
    snapshot: Annotated[
        str | None, typer.Argument(metavar="[SNAPSHOT]", help="Default: the newest.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: JOB-SNAPSHOT.tar.gz."),
    ] = None,
) -> None:
    """Save a snapshot as a .tar.gz, once every part matches its checksum in the manifest."""
    guard = login.connect()
    chosen = next((each for each in guard.snapshots(job) if snapshot in (None, each.id)), None)
    if chosen is None:
        which = "no such snapshot" if snapshot else "no snapshot"
        raise NotFound(f"job {job} has {which}; see `leaseguard snapshots list {job}`")
    file = output or Path(f"{job}-{chosen.id}.tar.gz".replace(":", "_"))
    columns = (BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as progress:
        task = progress.add_task(job, total=chosen.bytes)
        guard.download(job, chosen.id, file, lambda count: progress.advance(task, count))
    show(f"Saved {file} ({decimal(chosen.bytes)}). Its checksums match the manifest.")
