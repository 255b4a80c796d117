"""The options that `leaseguard register` and `leaseguard amend` share."""

import json
import shlex
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from leaseguard.model import words
from leaseguard.model.errors import BadInput
from leaseguard.model.launch import MOST_LAUNCH_BYTES
from leaseguard_cli import files, options
from leaseguard_client.arguments import duration

Cap = Annotated[
    str | None,
    typer.Option(
        metavar="USD", help="Dollars for a batch's whole life, or for each month of a service."
    ),
]
Runtime = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="How long each rental may run, or none. Default for a batch: 4h."
    ),
]
Tenant = Annotated[
    str | None, typer.Option(metavar="ID", help="The tenant whose cap it counts against.")
]
SnapshotPaths = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="A path for the agent to save; repeatable.")
]
SnapshotHook = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A hook from the config that saves, in place of paths."),
]
SnapshotTimeout = Annotated[str | None, typer.Option(metavar="DURATION", help="Default: 5m.")]
SnapshotEvery = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Save it this often while it runs, or none.")
]
SnapshotBefore = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="Run this in the pod before each snapshot.")
]
SnapshotKeepGb = Annotated[
    int | None, typer.Option(metavar="N", help="Thin its history to this size. Default: 100.")
]
Recover = Annotated[
    bool | None,
    typer.Option("--recover/--no-recover", help="Whether the guard runs it again once it is lost."),
]
RecoverOn = Annotated[
    list[str] | None,
    typer.Option(metavar="ACCOUNT", help="Where to, in order; repeatable. Default: its own."),
]
RecoverPerDay = Annotated[int | None, typer.Option(metavar="N", help="How often. Default: 3.")]
LimitWins = Annotated[
    bool | None,
    typer.Option(
        "--limit-wins/--state-wins",
        help="Whether a limit may erase what is not saved. Default: on a batch it may.",
    ),
]
LaunchFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="JSON: how the guard can start it again.")
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="NAME=TEXT", help="A label for reports; repeatable, up to 8."),
]
MaxCrashes = Annotated[
    str | None,
    typer.Option(metavar="N", help="End it as at a limit once its workload has failed N times."),
]
OnExit = Annotated[
    words.OnExit | None,
    typer.Option(help="What follows when a batch's command succeeds. Default: tell."),
]
UnusedAfter = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="Pause or stop it once its GPUs are quiet this long."),
]


def of_routine(every: str | None, before: str | None, keep_gb: int | None) -> dict[str, Any]:
    """Returns the fields of the snapshot method that were given. "none" empties one."""
    fields: dict[str, Any] = {} if keep_gb is None else {"keep_gb": keep_gb}
    if every is not None:
        fields["every"] = None if every.lower() == "none" else duration("--snapshot-every", every)
    if before is not None:
        try:
            fields["before"] = [] if before.lower() == "none" else shlex.split(before)
        except ValueError as error:
            raise BadInput(f"--snapshot-before: {error}; close each quote") from None
        if set(fields["before"]) & {"&&", "||", "|", ">", ">>", ";"}:
            raise BadInput("--snapshot-before: no shell runs it; give it as sh -c '...'")
    return fields


def recover(is_on: bool | None, accounts: list[str] | None, per_day: int | None) -> Any:
    fields = given(accounts=accounts, max_per_day=per_day)
    if is_on is False and fields:
        raise BadInput("--no-recover: give it or the other --recover options, not both")
    return "none" if is_on is False else fields or ({} if is_on else None)


def of_workload(
    max_crashes: str | None, on_exit: str | None, unused_after: str | None
) -> dict[str, Any]:
    if max_crashes and not (max_crashes.isdecimal() or max_crashes.lower() == "none"):
        raise BadInput("--max-crashes: give a whole number, such as 3")
    return {
        "max_crashes": int(max_crashes) if max_crashes and max_crashes.isdecimal() else max_crashes,
        "on_exit": on_exit,
        "unused_after": runtime(unused_after, "--unused-after"),
    }


def cap(text: str | None) -> Decimal | str | None:
    if text is None or text.lower() == "none":
        return text
    return options.dollars("--cap", text)


def runtime(text: str | None, option: str = "--runtime") -> timedelta | str | None:
    return text if text is None or text.lower() == "none" else duration(option, text)


def labels(given: list[str] | None) -> dict[str, str] | None:
    pairs = {name: text for name, _, text in (label.partition("=") for label in given or ())}
    if len(pairs) != len(given or ()) or not all(pairs.values()):
        raise BadInput("--label: give each label once, as NAME=TEXT, such as team=render")
    return pairs or None


def launch(path: Path | None) -> Any:
    if path is None:
        return None
    text = files.read_text(path, 4 * MOST_LAUNCH_BYTES)
    files.check_decoded(path, text)
    try:
        return json.loads(text) or {}  # A file of `null` must not pass for an omitted --launch.
    except (ValueError, RecursionError) as error:
        raise BadInput(f'{path}: is not JSON ({error}); give {{"runpod": {{...}}}}') from None


def given(**fields: Any) -> dict[str, Any] | None:
    return {name: value for name, value in fields.items() if value is not None} or None
