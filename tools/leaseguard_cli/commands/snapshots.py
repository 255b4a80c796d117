"""`leaseguard snapshots`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from leaseguard.model.errors import BadInput, NotFound
from leaseguard.model.times import say_time
from leaseguard_cli import login, tables
from leaseguard_cli.options import JobId, Json
from leaseguard_cli.terminal import Prose, answer, err, show


def list_snapshots(job: JobId, json: Json = False) -> None:
    """List a job's verified snapshots, newest first."""
    found = login.connect().snapshots(job)
    rows = tables.table(["Snapshot", "Taken", "Cause", "Kept by"], ["Size"])
    notes = []
    for each in found:
        keeper = f"your hook: {each.reference}" if each.reference else "the guard"
        rows.add_row(each.id, say_time(each.created_at), each.cause, keeper, decimal(each.bytes))
        if each.members[1:]:
            notes.append(f"{each.id} holds {', '.join(one.member for one in each.members)}.")
        if each.problem:
            notes.append(f"{each.id} is in doubt: {each.problem}.")
    answer({"snapshots": found}, json, rows if found else f"Job {job} has no snapshot.", *notes)


def download(
    job: JobId,
    snapshot: Annotated[
        str | None, typer.Argument(metavar="[SNAPSHOT]", help="Default: the newest.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: JOB-SNAPSHOT.tar.gz."),
    ] = None,
    member: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: each, to a file of its own.")
    ] = None,
) -> None:
    """Save a snapshot as a .tar.gz, once every part matches its checksum in the manifest."""
    guard = login.connect()
    chosen = next((each for each in guard.snapshots(job) if snapshot in (None, each.id)), None)
    if chosen is None:
        which = "no such snapshot" if snapshot else "no snapshot"
        raise NotFound(f"job {job} has {which}; see `leaseguard snapshots list {job}`")
    wanted = [each for each in chosen.members if member in (None, each.member)]
    if not wanted or (output and wanted[1:]):
        names = ", ".join(each.member for each in chosen.members)
        raise BadInput(f"--member: give one of the members of this snapshot: {names}")
    for archive in wanted:
        whose = f"-{archive.member}" if chosen.members[1:] else ""
        file = output or Path(f"{job}-{chosen.id}{whose}.tar.gz".replace(":", "_"))
        columns = (BarColumn(), DownloadColumn(), TimeRemainingColumn())
        with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
            advance = partial(bar.advance, bar.add_task(job, total=archive.bytes))
            guard.download(job, chosen.id, file, advance, member=archive.member)
        show(f"Saved {file} ({decimal(archive.bytes)}). Its checksums match the manifest.")
    if chosen.problem:
        show(Prose(f"This snapshot is in doubt: {chosen.problem}.", "yellow"), to=err)
