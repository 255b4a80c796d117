"""The public documents, for a person to read at a glance."""

from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal

from rich import box
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from leaseguard.model.documents import AccountStatus, FindingStatus, RentalStatus, Status
from leaseguard.model.money import say_usd
from leaseguard.model.times import say_span


def status(document: Status) -> RenderableType:
    parts = [_accounts(document.accounts)]
    if document.rentals:
        parts.append(_rentals(document.rentals, document.findings))
    if document.findings:
        parts.append(findings(document.findings))
    elif document.accounts and all(account.readable for account in document.accounts):
        parts.append(Text("No findings.", "green"))
    return Group(*parts)


def findings(found: Iterable[FindingStatus]) -> RenderableType:
    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2, 1, 0))
    for finding in sorted(found, key=lambda each: (not each.urgent, each.id)):
        grid.add_row(
            Text(finding.kind, _colour(finding)),
            Text.assemble(finding.message, "\n", (finding.action, "dim")),
        )
    return grid


def table(left: Iterable[str], right: Iterable[str] = ()) -> Table:
    """Text to the left and figures to the right. Nothing is cut short: an id must be whole."""
    return Table(
        *(Column(name, overflow="fold") for name in left),
        *(Column(name, justify="right", no_wrap=True) for name in right),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )


def dollars(amount: Decimal | None) -> str:
    return "?" if amount is None else say_usd(amount)


def _accounts(accounts: list[AccountStatus]) -> RenderableType:
    rows = table(["Account", "Provider", "Read"], ["An hour", "Balance", "Runway"])
    for account in accounts:
        rows.add_row(
            account.name,
            account.provider,
            Text("yes", "green") if account.readable else Text("NO", "bold red"),
            dollars(account.rate_usd_per_hour),
            dollars(account.balance_usd),
            _runway(account.runway_seconds, account.readable),
        )
    return rows


def _rentals(rentals: list[RentalStatus], found: list[FindingStatus]) -> RenderableType:
    colours = {(f.account, f.rental): _colour(f) for f in sorted(found, key=lambda f: f.urgent)}
    label = "Job" if any(rental.job for rental in rentals) else "Name"
    rows = table(["Rental", label, "State"], ["An hour", "Escrow", "Runway"])
    rows.columns[0].no_wrap = True
    for rental in sorted(rentals, key=_most_pressing_first):
        known = rental.state is not None
        rows.add_row(
            f"{rental.account}/{rental.id}",
            rental.job or rental.name or "",
            rental.state or "unknown",
            dollars(rental.rate_usd_per_hour),
            str(rental.remaining or ("" if known else "?")),
            _runway(rental.runway_seconds, known),
            style=colours.get((rental.account, rental.id)),
        )
    return rows


def _most_pressing_first(rental: RentalStatus) -> tuple[float, Decimal]:
    runway = float("inf") if rental.runway_seconds is None else rental.runway_seconds
    return runway, -(rental.rate_usd_per_hour or Decimal(0))


def _runway(seconds: int | None, known: bool) -> str:
    if seconds is None:
        return "" if known else "?"
    return say_span(timedelta(seconds=seconds)) if seconds else "empty"


def _colour(finding: FindingStatus) -> str:
    return "bold red" if finding.urgent else "yellow"
