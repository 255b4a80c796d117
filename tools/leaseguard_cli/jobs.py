"""Registering jobs, and looking at them."""

import json as json_module
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from leaseguard.model.documents import Admission
from leaseguard.model.errors import BadInput
from leaseguard.model.job import JobKind, JobState
from leaseguard.model.launch import MOST_LAUNCH_BYTES
from leaseguard.model.money import ZERO
from leaseguard.rules.limits import DEFAULT_BATCH_RUNTIME
from leaseguard_cli import binding, files, login, options, tables
from leaseguard_cli.options import JobId, Json, OnlyAccount, Yes
from leaseguard_cli.terminal import answer, err, print_json, show
from leaseguard_client.arguments import duration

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
    if account and not found:
        options.check_account(guard.status(), account)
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
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Register a job, before launch or after, and print the variables for its pod."""
    method = {"paths": snapshot_path, "hook": snapshot_hook, "timeout": snapshot_timeout}
    cap_usd = None if cap is None else options.dollars("--cap", cap)
    max_runtime = None if runtime is None else duration("--runtime", runtime)
    guard = login.connect()
    joining = binding.unbound_rentals(guard, account, rentals or ())
    allowed = max_runtime or (DEFAULT_BATCH_RUNTIME if kind == "batch" else None)
    binding.confirm_if_past_limits(joining, kind, cap_usd, allowed, yes)
    admitted = guard.register(
        job,
        account=account,
        kind=kind,
        cap_usd=cap_usd,
        max_runtime=max_runtime,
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
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Say that rentals belong to a job, so that they count to its limits."""
    expect = _given(dseq=expect_dseq, manifest_hash=expect_manifest)
    if not (rentals or expect):
        raise BadInput("nothing to bind; give --rental, --expect-dseq or --expect-manifest")
    guard = login.connect()
    before = guard.job(job)
    joining = binding.unbound_rentals(guard, before.account, rentals or ())
    room = before.cap_usd and max(before.cap_usd - (before.spent_usd or ZERO), ZERO)
    binding.confirm_if_past_limits(joining, before.kind, room, before.max_runtime, yes)
    amended = guard.amend(job, rentals=rentals or (), expect=expect)
    answer(amended, json, tables.job(amended))


def _print_admission(job: Admission, json: bool) -> None:
    """The variables alone go to stdout, so that they can be sourced or saved."""
    if json:
        print_json(job)
        return
    due = job.pauses_at or job.stops_at
    ends = f" It reaches a limit at {tables.when(due)}." if due else ""
    whom = "A further pod would need" if job.state == "running" else "Give its pod"
    show(f"Job {job.id} is {job.state}, with {tables.limits(job)}.{ends} {whom}:", to=err)
    for name, value in job.pod_env.items():
        print(f"{name}={shlex.quote(value)}")


def _given(**fields: Any) -> dict[str, Any] | None:
    return {name: value for name, value in fields.items() if value is not None} or None


def _read_launch(path: Path) -> Any:
    text = files.read_text(path, 4 * MOST_LAUNCH_BYTES)
    files.check_decoded(path, text)
    try:
        return json_module.loads(text) or {}  # null would pass for no launch at all
    except (ValueError, RecursionError) as error:
        raise BadInput(f'{path}: is not JSON ({error}); give {{"runpod": {{...}}}}') from None
