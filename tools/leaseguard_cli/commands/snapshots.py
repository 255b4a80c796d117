"""`leaseguard snapshots`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from leaseguard.model.documents import ArchiveStatus, SnapshotStatus
from leaseguard.model.errors import BadInput, NotFound
from leaseguard.model.times import say_time
from leaseguard_cli import login
from leaseguard_cli.exits import Failed
from leaseguard_cli.options import JobId, Json
from leaseguard_cli.terminal import Prose, Table, answer, err, show
from leaseguard_client import Client

SnapshotId = Annotated[
    str | None, typer.Argument(metavar="[SNAPSHOT]", help="Default: the newest.")
]


def list_snapshots(job: JobId, json: Json = False) -> None:
    """List a job's verified snapshots, newest first."""
    found = login.connect().snapshots(job)
    rows = Table(["Snapshot", "Taken", "Cause", "Clean", "Kept by"], ["Size"])
    notes = []
    for each in found:
        keeper = f"your hook: {each.reference}" if each.reference else "the guard"
        taken, clean = say_time(each.created_at), "yes" if each.clean else "no"
        rows.add_row(each.id, taken, each.cause, clean, keeper, decimal(each.bytes))
        if each.members[1:]:
            notes.append(f"{each.id} holds {', '.join(one.member for one in each.members)}.")
        if each.problem:
            notes.append(f"{each.id} is in doubt: {each.problem}.")
    if any(each.cause == "routine" for each in found):
        notes.append("A routine snapshot is never clean: it holds what a power cut would leave.")
    answer({"snapshots": found}, json, rows if found else f"Job {job} has no snapshot.", *notes)


def download(
    job: JobId,
    snapshot: SnapshotId = None,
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
    chosen, wanted = _choose(guard, job, snapshot, member, only_one=output is not None)
    for archive in wanted:
        whose = f"-{archive.member}" if chosen.members[1:] else ""
        file = output or Path(f"{job}-{chosen.id}{whose}.tar.gz".replace(":", "_"))
        with _progress(archive) as advance:
            guard.download(job, chosen.id, file, advance, member=archive.member)
        show(f"Saved {file} ({decimal(archive.bytes)}). Its checksums match the manifest.")
    _warn_of(chosen)


def verify(
    job: JobId,
    snapshot: SnapshotId = None,
    folder: Annotated[
        Path | None,
        typer.Option("--in", metavar="FOLDER", help="Where there is room. Default: TMPDIR."),
    ] = None,
    member: Annotated[str | None, typer.Option(metavar="NAME", help="Default: each.")] = None,
) -> None:
    """Make a trial restore of a snapshot on this machine, and remove it again."""
    guard = login.connect()
    chosen, wanted = _choose(guard, job, snapshot, member, only_one=False)
    for archive in wanted:
        with _progress(archive) as advance:
            files = guard.verify_snapshot(job, chosen.id, folder, advance, member=archive.member)
        whose = f"Member {archive.member} of snapshot" if chosen.members[1:] else "Snapshot"
        if files != archive.files:
            raise Failed(f"{whose} {chosen.id} gave {files:,} files, and not {archive.files:,}")
        show(f"{whose} {chosen.id} restores: {files:,} files, and every checksum matches.")
    _warn_of(chosen)


def _choose(
    guard: Client, job: str, snapshot: str | None, member: str | None, *, only_one: bool
) -> tuple[SnapshotStatus, list[ArchiveStatus]]:
    chosen = next((each for each in guard.snapshots(job) if snapshot in (None, each.id)), None)
    if chosen is None:
        which = "no such snapshot" if snapshot else "no snapshot"
        raise NotFound(f"job {job} has {which}; see `leaseguard snapshots list {job}`")
    wanted = [each for each in chosen.members if member in (None, each.member)]
    if not wanted or (only_one and wanted[1:]):
        names = ", ".join(each.member for each in chosen.members)
        raise BadInput(f"--member: give one of the members of this snapshot: {names}")
    return chosen, wanted


@contextmanager
def _progress(archive: ArchiveStatus) -> Iterator[Callable[[int], object]]:
    columns = (BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        yield partial(bar.advance, bar.add_task(archive.member, total=archive.bytes))


def _warn_of(snapshot: SnapshotStatus) -> None:
    if snapshot.problem:
        show(Prose(f"This snapshot is in doubt: {snapshot.problem}.", "yellow"), to=err)
