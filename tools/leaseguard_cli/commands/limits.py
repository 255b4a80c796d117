"""`leaseguard raise`, `extend` and `amend`."""

from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated, Any, NoReturn, TypeVar

import typer

from leaseguard.model.documents import ChangedJob, JobStatus
from leaseguard.model.errors import BadInput, NotFound, Refused
from leaseguard.model.money import say_usd
from leaseguard.model.times import format_duration, utcnow
from leaseguard.model.words import RESTING
from leaseguard_cli import login, options, tables, terms
from leaseguard_cli.options import JobId, Json, Yes
from leaseguard_cli.terminal import answer, confirm
from leaseguard_client import Client
from leaseguard_client.arguments import duration

T = TypeVar("T")

Lower = Annotated[bool, typer.Option("--lower", help="Allow a limit below the present one.")]


def raise_cap(
    job: JobId,
    usd: Annotated[str, typer.Argument(metavar="USD", help="The new cap, or +10 for 10 more.")],
    lower: Lower = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Raise a job's cap to this many dollars in all, or by this many."""
    cap, guard = options.dollars("USD", usd.removeprefix("+")), login.connect()
    before = _job_of(guard, job)
    if usd.startswith("+"):
        cap += _present(before, "cap", before.cap_usd)
    if before.cap_usd is None or cap < before.cap_usd:
        has = f"a cap of {say_usd(before.cap_usd)}" if before.cap_usd else "no cap"
        _check_lowering(before, has, say_usd(cap), lower)
    _change(guard, before, yes, json, cap_usd=cap, raise_only=not lower)


def extend(
    job: JobId,
    runtime: Annotated[
        str, typer.Argument(metavar="RUNTIME", help="The new total, such as 8h, or +4h for more.")
    ],
    lower: Lower = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Extend a job's runtime to this long in all, or by this long."""
    span, guard = duration("RUNTIME", runtime.removeprefix("+")), login.connect()
    before = _job_of(guard, job)
    if runtime.startswith("+"):
        span += _present(before, "runtime", before.max_runtime)
    if before.max_runtime is None or span < before.max_runtime:
        has = f"a runtime of {format_duration(before.max_runtime)}" if before.max_runtime else ""
        _check_lowering(before, has or "no runtime", format_duration(span), lower)
    _change(guard, before, yes, json, max_runtime=span, raise_only=not lower)


def amend(
    job: JobId,
    cap: terms.Cap = None,
    runtime: terms.Runtime = None,
    tenant: terms.Tenant = None,
    snapshot_path: terms.SnapshotPaths = None,
    snapshot_hook: terms.SnapshotHook = None,
    snapshot_timeout: terms.SnapshotTimeout = None,
    snapshot_every: terms.SnapshotEvery = None,
    snapshot_before: terms.SnapshotBefore = None,
    snapshot_keep_gb: terms.SnapshotKeepGb = None,
    no_snapshot: Annotated[
        bool, typer.Option("--no-snapshot", help="Remove its snapshot method.")
    ] = False,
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
    """Change a job. What is not given stays; `none` removes a limit."""
    method = terms.given(paths=snapshot_path, hook=snapshot_hook, timeout=snapshot_timeout) or {}
    method |= terms.of_routine(snapshot_every, snapshot_before, snapshot_keep_gb)
    if method and no_snapshot:
        raise BadInput("--no-snapshot: give it or a snapshot method, not both")
    changes = terms.given(
        cap_usd=terms.cap(cap),
        max_runtime=terms.runtime(runtime),
        tenant=tenant,
        snapshot="none" if no_snapshot else method or None,
        recover=terms.recover(recover, recover_on, recover_per_day),
        limit_wins=limit_wins,
        launch=terms.launch(launch),
        labels=terms.labels(labels),
        **terms.of_workload(max_crashes, on_exit, unused_after),
    )
    if changes is None:
        raise BadInput("nothing to change; give an option, such as --cap or --limit-wins")
    guard = login.connect()
    before = guard.job(job)
    if method and (old := before.snapshot_method):
        means = {"paths": (), "hook": None} if snapshot_path or snapshot_hook else {}
        changes["snapshot"] = dict(old) | means | ({"before": ()} if snapshot_hook else {}) | method
    if isinstance(changes.get("recover"), dict) and before.recover:
        changes["recover"] = dict(before.recover) | changes["recover"]
    _change(guard, before, yes, json, **changes)


def _present(job: JobStatus, what: str, limit: T | None) -> T:
    if limit is None:
        raise Refused(
            f"job {job.id} has no {what} to add to; to give it one, use `leaseguard amend`"
        )
    return limit


def _check_lowering(job: JobStatus, has: str, new: str, lower: bool) -> None:
    if not lower:
        raise Refused(
            f"job {job.id} has {has}, so {new} would be less; "
            "give the new total, or an increase with a + before it; add --lower if you mean it"
        )


def _job_of(guard: Client, name: str) -> JobStatus:
    """Takes a rental's id too, since nobody remembers the id of a policy's job."""
    try:
        return guard.job(name)
    except NotFound:
        with suppress(NotFound):
            return guard.why(name, kind="rental").job or _refuse_without_a_job(name)
        raise


def _refuse_without_a_job(rental: str) -> NoReturn:
    raise Refused(
        f"{rental} is in no job, so it has no limit to change; if a policy matches it, try again "
        "in three minutes"
    )


def _change(guard: Client, before: JobStatus, yes: bool, json: bool, **changes: Any) -> None:
    """Asks first if the change brings the job's end nearer, or puts more of its data at risk."""
    after = guard.amend(before.id, preview=True, **changes)
    dropped = _dropped_paths(before, after)
    if dropped or _is_stricter(before, after):
        due = after.pauses_at or after.stops_at
        when = "at once" if due and due <= utcnow() else f"at {tables.when(due)}"
        used = f"It has spent {tables.dollars(after.spent_usd)}, and "
        used += f"reaches a limit {when}." if due else "no limit is due."
        what = f"This gives job {before.id} {tables.limits(after)}."
        if dropped:
            what += f" It no longer saves {', '.join(dropped)}; to keep a path, give it again."
        confirm(what, [used, *(each.text for each in tables.cautions(after))], yes)
    _print_limits(guard.amend(before.id, **changes), json)


def _dropped_paths(before: JobStatus, after: JobStatus) -> list[str]:
    old, new = (job.snapshot_method.paths if job.snapshot_method else () for job in (before, after))
    return [path for path in old if not any(map(PurePosixPath(path).is_relative_to, new))]


def _is_stricter(before: JobStatus, after: JobStatus) -> bool:
    pairs: list[tuple[Any, Any]] = [
        (before.cap_usd, after.cap_usd),
        (before.max_runtime, after.max_runtime),
        (before.max_crashes, after.max_crashes),
    ]
    is_lower = any(new is not None and (old is None or new < old) for old, new in pairs)
    is_harder = (before.limit, after.limit) == ("soft", "hard")
    is_harder = is_harder or (
        after.on_exit in ("stop", "close") and after.on_exit != before.on_exit
    )
    is_unsaved = before.at_limit == "pause" and after.at_limit in ("stop", "erase")
    return is_lower or is_harder or is_unsaved


def _print_limits(job: ChangedJob, json: bool) -> None:
    said = f"Job {job.id} has {tables.limits(job)}; it has spent {tables.dollars(job.spent_usd)}."
    if due := job.pauses_at or job.stops_at:
        said += f" It reaches a limit at {tables.when(due)}."
    said = f"{said} {tables.survival(job)}".strip()
    rest = f"It is {job.state}. To see how it can go on, run `leaseguard why {job.id}`."
    if any(rental.state == "stopped" and rental.can_stop for rental in job.meters):
        rest = f"It is {job.state}. To go on, run `leaseguard resume {job.id}`."
    answer(job, json, said, *tables.cautions(job), *[rest] * (job.state in RESTING))
