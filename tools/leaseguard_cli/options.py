"""The arguments and options that commands share."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Annotated

import typer

from leaseguard.model.errors import BadInput, GuardError
from leaseguard_cli import login
from leaseguard_client import Client


def completing(names: Callable[[Client], Iterable[str]]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        try:
            return [name for name in names(login.connect()) if name.startswith(incomplete)]
        except GuardError:  # The command itself will report the error.
            return []

    return complete


job_ids = completing(lambda guard: (job.id for job in guard.unfinished_jobs()))
_rental_paths = completing(lambda guard: (f"{r.account}/{r.id}" for r in guard.status().rentals))

JobId = Annotated[str, typer.Argument(metavar="JOB", autocompletion=job_ids, show_default=False)]
RentalPath = Annotated[
    str, typer.Argument(metavar="ACCOUNT/RENTAL", autocompletion=_rental_paths, show_default=False)
]
OnlyAccount = Annotated[str | None, typer.Option(metavar="NAME", help="Only this account.")]
Month = Annotated[str | None, typer.Option(metavar="YYYY-MM", help="Default: this UTC month.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Wait = Annotated[bool, typer.Option(help="Wait for the outcome, and exit 1 if it failed.")]
Timeout = Annotated[str, typer.Option(metavar="DURATION", help="Stop waiting then, and exit 7.")]
StackName = Annotated[
    str, typer.Option(metavar="NAME", envvar="LEASEGUARD_STACK", help="The stack's name in AWS.")
]


def dollars(name: str, text: str) -> Decimal:
    # A comma is refused, since 1,500 is a thousand times more in one country than in the next.
    if not re.fullmatch(r"\$?[0-9]{1,10}(\.[0-9]{1,6})?", text):
        raise BadInput(f"{name}: give dollars with no comma, such as 75 or 12.50")
    return Decimal(text.removeprefix("$"))


def rental_path(text: str) -> tuple[str, str]:
    account, _, rental = text.partition("/")
    if not (account and rental):
        raise BadInput("give the rental as ACCOUNT/RENTAL, as `leaseguard status` shows it")
    return account, rental


def factors(given: list[str]) -> dict[str, str]:
    work = {name: count for name, _, count in (factor.partition("=") for factor in given)}
    if len(work) != len(given) or not all(work.values()):
        raise BadInput("--work: give each factor once, as NAME=N, such as frames=240")
    return work
