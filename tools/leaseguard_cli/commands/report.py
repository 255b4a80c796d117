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
from leaseguard.model.spend import OTHER
from leaseguard.model.values import say_some
from leaseguard_cli import login, tables
from leaseguard_cli.options import Json, Month
from leaseguard_cli.terminal import Prose, Table, answer, err, show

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
        typer.Option(metavar="LABEL", help="Sum by this label, or by tenant, account or name."),
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this tenant's jobs.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME=VALUE", help="Only the jobs with this label.")
    ] = None,
    jobs: Annotated[bool, typer.Option("--jobs", help="Give each job a row.")] = False,
    rentals: Annotated[
        bool, typer.Option("--rentals", help="Give each rental a row, with or without a job.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    json: Json = False,
) -> None:
    """Report what a UTC month has cost, by tenant, label, job or rental."""
    if as_csv and json:
        raise BadInput("--csv: give it or --json, not both")
    if bool(by) + jobs + rentals > 1:
        raise BadInput("give only one of --by, --jobs and --rentals")

    document = login.connect().report(month, by=by or "tenant", tenant=tenant, label=label)
    is_whole = not (tenant or label)
    has_tenants = any(total.tenant for total in document.tenants)
    has_own_jobs = any(line.rental is None for line in document.lines)
    if as_csv:
        rows = _group_rows(document) if by else _job_rows(document, is_whole)
        _write_csv(*(_rental_rows(document) if rentals else rows), document.month)
    elif rentals or (document.rentals and not (by or jobs or has_own_jobs)):
        answer(document, json, *_rental_tables(document, is_whole))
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


def _rental_rows(report: Report) -> tuple[Sequence[str], list[Row]]:
    labels = sorted({f"label:{name}" for each in report.rentals for name in each.labels})
    rows: list[Row] = [
        dict(each) | {f"label:{name}": value for name, value in each.labels.items()}
        for each in report.rentals
    ]
    return ("month", "account", "id", "name", "job", "spent_usd", *labels), rows


def _total(report: Report) -> GroupTotal:
    groups, unsure = report.groups, [group.uncertain_usd for group in report.groups]
    return GroupTotal(
        value=None,
        jobs=sum(group.jobs for group in groups),
        spent_usd=sum((group.spent_usd for group in groups), ZERO),
        uncertain_usd=None if None in unsure else sum(filter(None, unsure), ZERO),
        earlier_usd=sum((group.earlier_usd for group in groups), ZERO),
        is_final=all(group.is_final for group in groups),
        rentals=sum(group.rentals for group in groups),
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


def _rental_tables(report: Report, is_whole: bool) -> Iterator[RenderableType]:
    yield Prose(f"{report.month}, in UTC, by the providers' own figures", "bold")
    rows = Table(["Rental", "Name", "Labels"], ["Age", "Spent"])
    for each in report.rentals:
        labels = " ".join(f"{name}={value}" for name, value in each.labels.items())
        id_, name = (each.id, each.name or each.job or "") if each.id != OTHER else ("other", OTHER)
        age = tables.age(each.created_at)
        rows.add_row(f"{each.account}/{id_}", name, labels, age, say_usd(each.spent_usd))
    listed = sum((each.spent_usd for each in report.rentals), ZERO)
    rest = sum((each.provider_usd or ZERO for each in report.accounts), ZERO) - listed
    yield rows
    yield Prose(f"Total: {say_usd(listed)}", "bold")
    if is_whole and rest >= _CENT:
        yield f"The providers count {say_usd(rest)} more, which no row here accounts for."
    for gap in (each for each in report.accounts if each.days_covered < each.days):
        yield f"The figures of {gap.account} cover {gap.days_covered} of {gap.days} days."


def _tables(report: Report, by_job: bool, is_whole: bool) -> Iterator[RenderableType]:
    total = _total(report)
    yield Prose(f"{report.month}, in UTC", "bold")
    if not (report.lines or total.rentals):
        yield "No job ran in this month." if is_whole else "No job of this month matches."
    elif by_job:
        yield tables.lines(report.lines)
        yield Prose(f"Total: {say_usd(total.spent_usd)}", "bold")
    else:
        loose = ["Rentals with no job"] * bool(total.rentals)
        rows = Table([str(report.by).capitalize()], ["Jobs", *loose, "Spent"])
        for name, group in (*((g.value or "(none)", g) for g in report.groups), ("Total", total)):
            counts = map(str, (group.jobs, group.rentals)[: 1 + len(loose)])
            rows.add_row(name, *counts, say_usd(group.spent_usd))
        yield rows

    yield from map(Prose, _notes(report, total))
    if not is_whole:
        return

    gaps = Table(["Account"], ["Jobs", "Provider", "Gap", "Days covered"])
    for each in report.accounts:
        amounts = map(tables.dollars, (each.jobs_usd, each.provider_usd, each.gap_usd))
        gaps.add_row(each.account, *amounts, f"{each.days_covered} of {each.days}")
    yield gaps
    yield Prose("The gap is what the provider counts and no job does. --rentals shows it.", "dim")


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
