"""`leaseguard raise` and `leaseguard extend`."""

from typing import Annotated

import typer

from leaseguard.model.documents import JobStatus
from leaseguard.model.errors import Refused
from leaseguard.model.job import RESTING
from leaseguard.model.money import say_usd
from leaseguard.model.times import format_duration
from leaseguard_cli import login, options, tables
from leaseguard_cli.options import JobId, Json, Yes
from leaseguard_cli.terminal import answer, confirm
from leaseguard_client.arguments import duration

Lower = Annotated[bool, typer.Option("--lower", help="Allow a limit below the present one.")]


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
    span, guard = duration("RUNTIME", runtime), login.connect()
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
