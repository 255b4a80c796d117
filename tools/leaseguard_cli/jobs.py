"""Registering jobs, looking at them, and changing their limits."""

import json as json_module
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from leaseguard.model.documents import Admission, JobStatus
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.job import RESTING, JobKind, JobState
from leaseguard.model.launch import MOST_LAUNCH_BYTES
from leaseguard.model.money import say_usd
from leaseguard.model.times import format_duration
from leaseguard_cli import files, login, options, tables
from leaseguard_cli.options import JobId, Json, OnlyAccount, Yes
from leaseguard_cli.terminal import answer, confirm, err, print_json, show

Lower = Annotated[bool, typer.Option("--lower", help="Allow a limit below the present one.")]
Rentals = Annotated[
    list[str] | None,
    typer.Option("--rental", metavar="ID", help="A rental of the job; repeatable."),
]
ExpectDseq = Annotated[
    str | None, typer.Option(metavar="DSEQ", help="The Akash deployment that you will make.")
]
ExpectManifest = Annotated[
    str | None, typer.Option(metavar="HASH", help="Or the SHA-256 of its manifest.")
]


def jobs(
    account: OnlyAccount = None,
    state: Annotated[JobState | None, typer.Option(help="Only jobs in this state.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Finished jobs too.")] = False,
    json: Json = False,
) -> None:
    """List the jobs that have not finished."""
    guard = login.connect()
    if state or everything:
        found = guard.jobs(account=account, state=state)
    else:
        found = guard.unfinished_jobs(account=account)
    none = "No jobs." if everything and not state else f"No {state or 'unfinished'} jobs."
    answer({"jobs": found}, json, tables.jobs(found) if found else none)


def job(job: JobId, json: Json = False) -> None:
    """Show one job: its state, spend, limits and rentals."""
    found = login.connect().job(job)
    answer(found, json, tables.job(found))


def register(
    job: Annotated[str, typer.Argument(metavar="JOB", help="An id of your choice.")],
    account: Annotated[str, typer.Option(metavar="NAME", help="Its account in the config.")],
    kind: Annotated[JobKind, typer.Option(help="A batch ends; a service does not.")] = "batch",
    cap: Annotated[
        str | None, typer.Option(metavar="USD", help="For life; on a service, for a month.")
    ] = None,
    runtime: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Of each rental. A batch has 4h.")
    ] = None,
    rentals: Rentals = None,
    expect_dseq: ExpectDseq = None,
    expect_manifest: ExpectManifest = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="ID", help="Whose cap it counts to.")
    ] = None,
    quote: Annotated[str | None, typer.Option(metavar="ID", help="The quote to confirm.")] = None,
    snapshot_path: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="For the agent to save; repeatable.")
    ] = None,
    snapshot_hook: Annotated[
        str | None, typer.Option(metavar="NAME", help="Or a hook of the config that saves.")
    ] = None,
    snapshot_timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Default: 5m.")
    ] = None,
    limit_wins: Annotated[
        bool | None,
        typer.Option(
            "--limit-wins/--state-wins",
            help="Whether to stop at a limit even if the snapshot fails. Default: a batch does.",
        ),
    ] = None,
    launch: Annotated[
        Path | None, typer.Option(metavar="FILE", help="JSON: how the guard can start it again.")
    ] = None,
    json: Json = False,
) -> None:
    """Register a job, before launch or after, and print the variables for its pod."""
    method = {"paths": snapshot_path, "hook": snapshot_hook, "timeout": snapshot_timeout}
    guard = login.connect()
    if rentals:
        options.check_rental_ids(guard, account, rentals)
    admitted = guard.register(
        job,
        account=account,
        kind=kind,
        cap_usd=None if cap is None else options.dollars("--cap", cap),
        max_runtime=None if runtime is None else options.duration("--runtime", runtime),
        tenant=tenant,
        quote=quote,
        rentals=rentals or (),
        expect=_given(dseq=expect_dseq, manifest_hash=expect_manifest),
        snapshot=_given(**method),
        limit_wins=limit_wins,
        launch=_read_launch(launch) if launch else None,
    )
    _print_admission(admitted, json)


def attempt(job: JobId, json: Json = False) -> None:
    """Ask before a retry, and print fresh variables for its pod. Exit 4: the cap is spent."""
    _print_admission(login.connect().attempt(job), json)


def bind(
    job: JobId,
    rentals: Rentals = None,
    expect_dseq: ExpectDseq = None,
    expect_manifest: ExpectManifest = None,
    json: Json = False,
) -> None:
    """Say that rentals belong to a job, so that they count to its limits."""
    expect = _given(dseq=expect_dseq, manifest_hash=expect_manifest)
    if not (rentals or expect):
        raise BadInput("nothing to bind; give --rental, --expect-dseq or --expect-manifest")
    guard = login.connect()
    if rentals:
        options.check_rental_ids(guard, guard.job(job).account, rentals)
    amended = guard.amend(job, rentals=rentals or (), expect=expect)
    answer(amended, json, tables.job(amended))


def raise_cap(
    job: JobId,
    usd: Annotated[str, typer.Argument(metavar="USD", help="The new cap, not the increase.")],
    lower: Lower = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Raise a job's cap to this many dollars in all."""
    cap, guard = options.dollars("USD", usd), login.connect()
    before = guard.job(job)
    if before.cap_usd is None or cap < before.cap_usd:
        has = f"a cap of {say_usd(before.cap_usd)}" if before.cap_usd else "no cap"
        spent = f"It has spent {tables.dollars(before.spent_usd)}."
        _allow_lowering(before, has, say_usd(cap), spent, lower, yes)
    _print_limits(guard.amend(job, cap_usd=cap), json)


def extend(
    job: JobId,
    runtime: Annotated[
        str, typer.Argument(metavar="RUNTIME", help="The new total, such as 8h; not the increase.")
    ],
    lower: Lower = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Extend a job's runtime to this long in all."""
    span, guard = options.duration("RUNTIME", runtime), login.connect()
    before = guard.job(job)
    if before.max_runtime is None or span < before.max_runtime:
        has = f"a runtime of {format_duration(before.max_runtime)}" if before.max_runtime else ""
        counted = "The runtime counts from the start of each rental."
        _allow_lowering(before, has or "no runtime", format_duration(span), counted, lower, yes)
    _print_limits(guard.amend(job, max_runtime=span), json)


def _allow_lowering(job: JobStatus, has: str, new: str, used: str, lower: bool, yes: bool) -> None:
    if not lower:
        raise Refused(
            f"job {job.id} has {has}, so {new} would be less; "
            "give the new total, not the increase, or add --lower if you mean it"
        )
    stops = "If it is past the new limit, it is stopped at once, and may lose unsaved work."
    confirm(f"This lowers job {job.id} from {has} to {new}.", [used, stops], yes)


def _print_limits(job: JobStatus, json: bool) -> None:
    said = [f"Job {job.id} has {tables.limits(job)}; it has spent {tables.dollars(job.spent_usd)}."]
    if job.state in RESTING:
        said.append(f"It is {job.state}. To go on, run `leaseguard resume {job.id}`.")
    answer(job, json, *said)


def _print_admission(job: Admission, json: bool) -> None:
    """The variables alone go to stdout, so that they can be sourced or saved."""
    if json:
        print_json(job)
        return
    show(f"Job {job.id} is {job.state}, with {tables.limits(job)}. Give its pod:", to=err)
    for name, value in job.pod_env.items():
        print(f"{name}={shlex.quote(value)}")


def _given(**fields: Any) -> dict[str, Any] | None:
    return {name: value for name, value in fields.items() if value is not None} or None


def _read_launch(path: Path) -> Any:
    try:
        return json_module.loads(files.read_text(path, 4 * MOST_LAUNCH_BYTES))
    except (ValueError, RecursionError) as error:
        raise BadInput(f'{path}: is not JSON ({error}); give {{"runpod": {{...}}}}') from None
