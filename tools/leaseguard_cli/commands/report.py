"""`leaseguard report`."""

import calendar
import csv
import re
import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Annotated

import typer
from rich.console import RenderableType

from leaseguard.model.documents import GroupTotal, Report
from leaseguard.model.errors import BadInput
from leaseguard.model.money import ZERO, format_usd, say_usd
from leaseguard.model.values import say_some
from leaseguard_cli import login, tables
from leaseguard_cli.options import Json, Month
from leaseguard_cli.terminal import Prose, answer, err, show

# Columns are only ever added at the end, since a spreadsheet finds them by their place.
_COLUMNS = (
    *("month", "row", "job", "tenant", "account", "state", "estimate_usd", "cap_usd", "spent_usd"),
    *("held_usd", "deposited_usd", "refunded_usd", "stopped_by", "days_covered"),
    *("uncertain_usd", "earlier_usd", "total_usd", "is_final"),
)
Row = dict[str, object]
_CENT = Decimal("0.01")
_MONTHS = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:], "sept"])
_NOT_READ_AS_TEXT = re.compile(rf"[^a-z].*|true|false|({_MONTHS})[0-9 .:-]+", re.I | re.S)


def report(
    month: Month = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="LABEL", help="Sum by this label, or by tenant or account."),
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this tenant's jobs.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME=VALUE", help="Only the jobs with this label.")
    ] = None,
    jobs: Annotated[bool, typer.Option("--jobs", help="Give each job a row.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    json: Json = False,
) -> None:
    """Report what a UTC month has cost, by tenant, label or job, against the provider's figure."""
    if as_csv and json:
        raise BadInput("--csv: give it or --json, not both")
    if by and jobs:
        raise BadInput("--by: give it or --jobs, not both")

    document = login.connect().report(month, by=by or "tenant", tenant=tenant, label=label)
    is_whole = not (tenant or label)
    has_tenants = any(total.tenant for total in document.tenants)
    if as_csv:
        _write_csv(
            *(_group_rows(document) if by else _job_rows(document, is_whole)), document.month
        )
    else:
        by_job = not by and (jobs or not is_whole or not has_tenants)
        answer(document, json, *_tables(document, by_job, is_whole))
    if document.damaged_records:
        lacks = f"{document.damaged_records} stored records cannot be opened, and are in no sum."
        show(Prose(lacks, "bold red"), to=err)


def _job_rows(report: Report, is_whole: bool) -> tuple[Sequence[str], list[Row]]:
    """Totals have a column of their own, so that `spent_usd` sums to the provider's figure."""
    labels = sorted({f"label:{name}" for line in report.lines for name in line.labels})
    rows: list[Row] = [
        {"row": "job", **dict(line)} | {f"label:{k}": value for k, value in line.labels.items()}
        for line in report.lines
    ]
    rows += [
        {"row": "gap", "account": a.account, "spent_usd": a.gap_usd, "days_covered": a.days_covered}
        for a in (report.accounts if is_whole else ())
    ]
    rows += [
        {"row": "tenant", "tenant": t.tenant, "total_usd": t.spent_usd} for t in report.tenants
    ]
    rows.append({"row": "total", "total_usd": _total(report).spent_usd})
    return (*_COLUMNS, *labels), rows


def _group_rows(report: Report) -> tuple[Sequence[str], list[Row]]:
    rows: list[Row] = [{"row": report.by, **dict(group)} for group in report.groups]
    return ("month", "row", *GroupTotal.model_fields), [
        *rows,
        {"row": "total", **dict(_total(report))},
    ]


def _total(report: Report) -> GroupTotal:
    groups, unsure = report.groups, [group.uncertain_usd for group in report.groups]
    return GroupTotal(
        value=None,
        jobs=sum(group.jobs for group in groups),
        spent_usd=sum((group.spent_usd for group in groups), ZERO),
        uncertain_usd=None if None in unsure else sum(filter(None, unsure), ZERO),
        earlier_usd=sum((group.earlier_usd for group in groups), ZERO),
        is_final=all(group.is_final for group in groups),
    )


def _write_csv(columns: Sequence[str], rows: list[Row], month: str) -> None:
    writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({"month": month} | {name: cell(value) for name, value in row.items()})


def cell(value: object) -> str:
    """Marks text that a spreadsheet would run, round or misread, as =A1, 1798000000000 or 1e5."""
    if isinstance(value, Decimal):
        return format_usd(value)
    if isinstance(value, int):
        return str(value)
    text = "" if value is None else str(value)
    return f"'{text}" if _NOT_READ_AS_TEXT.fullmatch(text) else text


def _tables(report: Report, by_job: bool, is_whole: bool) -> Iterator[RenderableType]:
    total = _total(report)
    yield Prose(f"{report.month}, in UTC", "bold")
    if not report.lines:
        yield "No job ran in this month." if is_whole else "No job of this month matches."
    elif by_job:
        yield tables.lines(report.lines)
        yield Prose(f"Total: {say_usd(total.spent_usd)}", "bold")
    else:
        rows = tables.table([str(report.by).capitalize()], ["Jobs", "Spent"])
        for name, group in (*((g.value or "(none)", g) for g in report.groups), ("Total", total)):
            rows.add_row(name, str(group.jobs), say_usd(group.spent_usd))
        yield rows

    yield from map(Prose, _notes(report, total))
    if not is_whole:
        return

    gaps = tables.table(["Account"], ["Jobs", "Provider", "Gap", "Days covered"])
    for each in report.accounts:
        amounts = map(tables.dollars, (each.jobs_usd, each.provider_usd, each.gap_usd))
        gaps.add_row(each.account, *amounts, f"{each.days_covered} of {each.days}")
    yield gaps
    yield Prose("The gap is what the provider counts and no job does.", "dim")


def _notes(report: Report, total: GroupTotal) -> Iterator[str]:
    if total.uncertain_usd is None:
        unknown = say_some([line.job for line in report.lines if line.uncertain_usd is None])
        until = "" if total.is_final else ", until the provider's bill is in"
        yield f"The total lacks pods of {unknown} that no read has priced{until}."
    elif total.uncertain_usd >= _CENT and total.is_final:
        yield f"The total is final, and right to within {say_usd(total.uncertain_usd)}."
    elif total.uncertain_usd >= _CENT:
        yield f"The provider's bill may yet move the total by up to {say_usd(total.uncertain_usd)}."
    if total.earlier_usd >= _CENT:
        yield f"Pods had cost {say_usd(total.earlier_usd)} more before their jobs took them over."
    if unpriced := [line.job for line in report.lines if line.spent_usd is None]:
        yield f"The total leaves out what has no dollar price, in {say_some(unpriced)}."

    deposited = sum((each.deposited_usd for each in report.tenants), ZERO)
    refunded = sum((each.refunded_usd for each in report.tenants), ZERO)
    if deposited or refunded:
        yield f"Escrows: {say_usd(deposited)} deposited, {say_usd(refunded)} refunded."
