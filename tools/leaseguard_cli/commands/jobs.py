"""Registering jobs, and saying which rentals are theirs."""

import shlex
from typing import Annotated

import typer
from rich.console import Console

from leaseguard.model.documents import Admission, ChangedJob
from leaseguard.model.errors import BadInput
from leaseguard.model.words import JobKind
from leaseguard_cli import binding, login, options, tables, terms
from leaseguard_cli.options import JobId, Json, Yes
from leaseguard_cli.terminal import answer, err, out, print_json, show

Rentals = Annotated[
    list[str] | None,
    typer.Option("--rental", metavar="ID", help="A rental of the job; repeatable."),
]
ExpectDseq = Annotated[
    str | None, typer.Option(metavar="DSEQ", help="The Akash deployment that you will make.")
]
ExpectManifest = Annotated[
    str | None,
    typer.Option(metavar="HASH", help="The SHA-256 of the manifest that you will deploy."),
]


def register(
    job: Annotated[str, typer.Argument(metavar="JOB", help="An id of your choice.")],
    account: Annotated[str, typer.Option(metavar="NAME", help="Its account in the config.")],
    kind: Annotated[JobKind, typer.Option(help="A batch ends; a service does not.")] = "batch",
    cap: terms.Cap = None,
    runtime: terms.Runtime = None,
    rentals: Rentals = None,
    expect_dseq: ExpectDseq = None,
    expect_manifest: ExpectManifest = None,
    tenant: terms.Tenant = None,
    quote: Annotated[str | None, typer.Option(metavar="ID", help="The quote to confirm.")] = None,
    snapshot_path: terms.SnapshotPaths = None,
    snapshot_hook: terms.SnapshotHook = None,
    snapshot_timeout: terms.SnapshotTimeout = None,
    snapshot_every: terms.SnapshotEvery = None,
    snapshot_before: terms.SnapshotBefore = None,
    snapshot_keep_gb: terms.SnapshotKeepGb = None,
    limit_wins: terms.LimitWins = None,
    launch: terms.LaunchFile = None,
    recover: terms.Recover = None,
    recover_on: terms.RecoverOn = None,
    recover_per_day: terms.RecoverPerDay = None,
    labels: terms.Labels = None,
    max_crashes: terms.MaxCrashes = None,
    on_exit: terms.OnExit = None,
    unused_after: terms.UnusedAfter = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Register a job, before launch or after, and print the variables for its pod.

    With --rental, the pod runs already and needs no variables, unless it is to have the agent.
    """
    cap_usd = None if cap is None else options.dollars("--cap", cap)
    method = terms.given(paths=snapshot_path, hook=snapshot_hook, timeout=snapshot_timeout) or {}
    method |= terms.of_routine(snapshot_every, snapshot_before, snapshot_keep_gb)
    recovery = terms.recover(recover, recover_on, recover_per_day)
    asked = terms.given(
        max_runtime=terms.runtime(runtime),
        expect=terms.given(dseq=expect_dseq, manifest_hash=expect_manifest),
        snapshot=method or None,
        recover=None if recovery == "none" else recovery,
        launch=terms.launch(launch),
        labels=terms.labels(labels),
        **terms.of_workload(max_crashes, on_exit, unused_after),
    )
    guard = login.connect()
    binding.check_ids(guard, account, rentals or ())

    def call(discard: bool) -> Admission:
        return guard.register(
            job,
            account=account,
            kind=kind,
            cap_usd=cap_usd,
            tenant=tenant,
            quote=quote,
            rentals=rentals or (),
            limit_wins=limit_wins,
            by_hand=bool(rentals),
            discard=discard,
            **asked or {},
        )

    admitted = binding.asking_first(call, yes)
    needs_agent = bool(snapshot_path) or admitted.on_exit != "tell"
    if rentals and not (json or needs_agent):
        _print_outlook(admitted)
    else:
        _print_admission(admitted, json)


def attempt(
    job: JobId,
    account: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where you will deploy, if it has moved.")
    ] = None,
    json: Json = False,
) -> None:
    """Ask before a retry, and print fresh variables for its pod. Exit 4: the cap is spent."""
    _print_admission(login.connect().attempt(job, account=account), json)


def bind(
    job: JobId,
    rentals: Rentals = None,
    expect_dseq: ExpectDseq = None,
    expect_manifest: ExpectManifest = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Say that rentals belong to a job, so that they count to its limits."""
    expect = terms.given(dseq=expect_dseq, manifest_hash=expect_manifest)
    if not (rentals or expect):
        raise BadInput("nothing to bind; give --rental, --expect-dseq or --expect-manifest")
    guard = login.connect()
    binding.check_ids(guard, guard.job(job).account, rentals or ())

    def call(discard: bool) -> ChangedJob:
        named = rentals or ()
        return guard.amend(job, rentals=named, expect=expect, by_hand=bool(named), discard=discard)

    amended = binding.asking_first(call, yes)
    answer(amended, json, tables.job(amended))


def release(
    job: JobId,
    rentals: Annotated[
        list[str], typer.Option("--rental", metavar="ID", help="A rental to let go; repeatable.")
    ],
    json: Json = False,
) -> None:
    """Take rentals out of a job, and leave them running under no limit."""
    after = login.connect().release(job, rentals)
    said = [
        f"Job {job} has let {', '.join(rentals)} go, and has closed nothing.",
        "Unless an inventory lists it, it now gets no top-ups, and counts as an orphan or falls "
        "under a policy. To keep it, run "
        f"`leaseguard protect {after.account}/{rentals[0]} --note ours`.",
    ]
    if after.agent_heard_at or after.at_limit:
        said.append(
            "If it runs the agent, the limits in its LEASEGUARD_ variables count again should it "
            "restart while the guard is down. Taking them out erases all but its volumes, so copy "
            "your files off first."
        )
    answer(after, json, *said)


def _print_outlook(job: Admission, to: Console = out) -> None:
    due = job.pauses_at or job.stops_at
    ends = f" It reaches a limit at {tables.when(due)}." if due else ""
    said = f"Job {job.id} is {job.state}, with {tables.limits(job)}.{ends}"
    show(said, *tables.cautions(job), to=to)


def _print_admission(job: Admission, json: bool) -> None:
    """Only the variables go to stdout, so that they can be sourced or saved."""
    if json:
        print_json(job)
        return
    _print_outlook(job, to=err)
    show("A further pod would need:" if job.state == "running" else "Give its pod:", to=err)
    for name, value in job.pod_env.items():
        print(f"{name}={shlex.quote(value)}")
