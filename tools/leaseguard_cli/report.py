"""`leaseguard report`."""

import calendar
import csv
import re
import sys
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated

import typer
from rich.console import RenderableType

from leaseguard.model.documents import LineStatus, Report
from leaseguard.model.errors import BadInput
from leaseguard.model.money import format_usd, say_usd
from leaseguard_cli import login, tables
from leaseguard_cli.options import Json, Month
from leaseguard_cli.terminal import Prose, answer, err, show

_COLUMNS = ["month", "row", *LineStatus.model_fields, "days_covered"]
_MONTHS = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:], "sept"])
_NOT_READ_AS_TEXT = re.compile(rf"[^a-z].*|true|false|({_MONTHS})[0-9 .:-]+", re.I | re.S)


def report(
    month: Month = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    json: Json = False,
) -> None:
    """Report a UTC month by tenant and job, and each account against the provider's figure."""
    if as_csv and json:
        raise BadInput("--csv: give it or --json, not both")
    document = login.connect().report(month)
    if as_csv:
        _write_csv(document)
    else:
        answer(document, json, *_tables(document))
    if document.damaged_records:
        lacks = f"{document.damaged_records} stored records cannot be opened, and are in no sum."
        show(Prose(lacks, "bold red"), to=err)


def _write_csv(report: Report) -> None:
    """A row for each job and each account's gap: `spent_usd` sums to the provider's figure."""
    rows = [{"row": "job", **dict(line)} for line in report.lines]
    rows += [
        {"row": "gap", "account": a.account, "spent_usd": a.gap_usd, "days_covered": a.days_covered}
        for a in report.accounts
    ]
    writer = csv.DictWriter(sys.stdout, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({"month": report.month} | {k: cell(value) for k, value in row.items()})


def cell(value: object) -> str:
    """A spreadsheet runs =A1, rounds 1798000000000, and reads 1e5 or mar-1 as it pleases."""
    if isinstance(value, Decimal):
        return format_usd(value)
    if isinstance(value, int):
        return str(value)
    text = "" if value is None else str(value)
    return f"'{text}" if _NOT_READ_AS_TEXT.fullmatch(text) else text


def _tables(report: Report) -> Iterator[RenderableType]:
    yield Prose(f"{report.month}, in UTC", "bold")
    if not report.tenants:
        yield "No job ran in this month."
    for total in report.tenants:
        moved = (
            f"; {say_usd(total.deposited_usd)} deposited, {say_usd(total.refunded_usd)} refunded"
        )
        yield ""
        yield Prose(
            f"{f'Tenant {total.tenant}' if total.tenant else 'No tenant'}: "
            f"{say_usd(total.spent_usd)} spent"
            f"{moved if total.deposited_usd or total.refunded_usd else ''}",
            "bold",
        )
        yield tables.lines([line for line in report.lines if line.tenant == total.tenant])
    gaps = tables.table(["Account"], ["Jobs", "Provider", "Gap", "Days covered"])
    for each in report.accounts:
        amounts = map(tables.dollars, (each.jobs_usd, each.provider_usd, each.gap_usd))
        gaps.add_row(each.account, *amounts, f"{each.days_covered} of {each.days}")
    yield gaps
    yield Prose("The gap is what the provider counts and no job does.", "dim")
