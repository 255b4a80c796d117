"""Quotes, estimates and tenants."""

import json as json_module
from typing import Annotated, Literal

import typer
from pydantic import JsonValue

from leaseguard.model.documents import TenantStatus
from leaseguard.model.errors import BadInput, NotFound
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.times import say_time
from leaseguard_cli import login, options, tables
from leaseguard_cli.options import Json, Month
from leaseguard_cli.terminal import Prose, Table, answer

TenantId = Annotated[str, typer.Argument(metavar="TENANT")]


def quote(
    account: Annotated[str, typer.Option(metavar="NAME", help="Its account in the config.")],
    gpu: Annotated[str, typer.Option(metavar="ID", help="As the provider names it.")],
    work: Annotated[
        list[str], typer.Option(metavar="NAME=N", help="A factor, such as frames=240; repeatable.")
    ],
    signature: Annotated[
        str, typer.Option(metavar="TEXT", help="Text or JSON, alike for jobs of the same speed.")
    ],
    tenant: Annotated[str | None, typer.Option(metavar="ID", help="Whom it is for.")] = None,
    gpu_count: Annotated[int, typer.Option(help="How many GPUs each pod has.")] = 1,
    pods: Annotated[int, typer.Option(help="How many pods share the work.")] = 1,
    cloud: Annotated[
        Literal["secure", "community"], typer.Option(help="The cloud whose prices to use.")
    ] = "secure",
    rate: Annotated[
        str | None,
        typer.Option(metavar="USD", help="A pod's price for an hour, in place of the catalogue's."),
    ] = None,
    seconds_per_unit: Annotated[
        str | None, typer.Option(metavar="N", help="Your guess, used until there is history.")
    ] = None,
    startup_seconds: Annotated[
        str | None, typer.Option(metavar="N", help="The time from a pod's start to its first work.")
    ] = None,
    json: Json = False,
) -> None:
    """Estimate what a job will cost."""
    factors = options.factors(work)
    quoted = login.connect().quote(
        account=account,
        gpu=gpu,
        work=factors,
        signature=_json_or_text(signature),
        tenant=tenant,
        gpu_count=gpu_count,
        pods=pods,
        cloud=cloud,
        rate_usd_per_hour=None if rate is None else options.dollars("--rate", rate),
        fallback_seconds_per_unit=seconds_per_unit,
        startup_seconds=startup_seconds,
    )
    whose = f" --tenant {tenant}" if tenant else ""
    answer(
        quoted,
        json,
        Prose(f"Estimate: {say_usd(quoted.estimate_usd)}", "bold"),
        *(Prose(line, indent=2) for line in quoted.arithmetic),
        f"To confirm it, with a cap of {say_usd(quoted.default_cap_usd)}, run this before "
        f"{say_time(quoted.expires_at)}: "
        f"`leaseguard register JOB --account {account}{whose} --quote {quoted.id}`",
    )


def estimates(json: Json = False) -> None:
    """Show how close past estimates came, for each signature and GPU."""
    report = login.connect().estimates()
    rows = Table(["GPU", "Signature"], ["Jobs", "Estimated", "Actual", "Median error"])
    for each in report.signatures:
        error = each.median_error_percent
        rows.add_row(
            each.gpu,
            json_module.dumps(each.signature, ensure_ascii=False),
            str(len(each.jobs)),
            say_usd(sum((job.estimated_usd for job in each.jobs), ZERO)),
            say_usd(sum((job.actual_usd for job in each.jobs), ZERO)),
            "?" if error is None else f"{error:g} %",
        )
    answer(report, json, rows if report.signatures else "No quoted job has succeeded yet.")


def list_tenants(json: Json = False) -> None:
    """List the tenants, with what each has spent, reserved and left this month."""
    listed = login.connect().tenants()
    rows = Table(["Tenant"], ["Monthly cap", "Spent", "Held", "Left"])
    for each in listed.tenants:
        amounts = (each.monthly_cap_usd, each.spent_usd, each.held_usd, each.left_usd)
        rows.add_row(each.id, *map(tables.dollars, amounts))
    answer(listed, json, rows if listed.tenants else "There are no tenants.")


def show_tenant(tenant: TenantId, month: Month = None, json: Json = False) -> None:
    """Show what a tenant has spent and reserved, and on which jobs."""
    totals = login.connect().tenant(tenant, month)
    answer(totals, json, _say_totals(totals), *([tables.lines(totals.jobs)] if totals.jobs else []))


def set_tenant(
    tenant: TenantId,
    monthly_cap: Annotated[
        str | None, typer.Option(metavar="USD", help="Its hard cap for a UTC month.")
    ] = None,
    require_quote: Annotated[
        bool | None, typer.Option(help="Whether its jobs need a quote.", show_default=False)
    ] = None,
    json: Json = False,
) -> None:
    """Add a tenant, or change its terms. What is not given stays as it is."""
    cap = None if monthly_cap is None else options.dollars("--monthly-cap", monthly_cap)
    guard = login.connect()
    try:
        before = guard.tenant(tenant)
    except NotFound:
        if cap is None:
            raise BadInput(f"--monthly-cap: is required, since tenant {tenant} is new") from None
    else:
        cap = before.monthly_cap_usd if cap is None else cap
        require_quote = before.require_quote if require_quote is None else require_quote
    totals = guard.set_tenant(tenant, monthly_cap_usd=cap, require_quote=bool(require_quote))
    answer(totals, json, _say_totals(totals))


def _say_totals(totals: TenantStatus) -> str:
    left = "" if totals.left_usd is None else f", and {say_usd(totals.left_usd)} is left"
    return (
        f"Tenant {totals.id} has a monthly cap of {say_usd(totals.monthly_cap_usd)}. "
        f"In {totals.month} it has spent {say_usd(totals.spent_usd)}; "
        f"its jobs have reserved {say_usd(totals.held_usd)}{left}."
    ) + (" Its jobs need a quote." if totals.require_quote else "")


def _json_or_text(text: str) -> JsonValue:
    """The value must equal what an orchestrator sends, or the two would share no history."""
    try:
        value: JsonValue = json_module.loads(text)
    except (ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            raise BadInput("--signature: is not valid JSON; check its quotes") from None
        return text
    return value
