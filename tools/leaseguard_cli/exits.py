"""The message for each expected failure, and the exit code that scripts may rely on."""

import sys
from enum import IntEnum
from typing import NoReturn

import typer
from pydantic import ValidationError
from rich.text import Text

from leaseguard.model.documents import Status
from leaseguard.model.errors import BadInput, Damaged, GuardError, NotFound, Refused, explain
from leaseguard_cli.terminal import err
from leaseguard_cli.wording import for_people
from leaseguard_client import Corrupt, Denied, Unsettled


class Exit(IntEnum):
    WELL = 0
    TROUBLE = 1  # There are findings, or the work failed.
    BAD_USAGE = 2
    UNREADABLE = 3
    REFUSED = 4
    NOT_FOUND = 5
    DENIED = 6
    UNSETTLED = 7


class Failed(GuardError):
    """The guard tried what was asked, and it did not work."""


_CODES = {
    Failed: Exit.TROUBLE,
    Corrupt: Exit.TROUBLE,
    BadInput: Exit.BAD_USAGE,
    Refused: Exit.REFUSED,
    NotFound: Exit.NOT_FOUND,
    Denied: Exit.DENIED,
    Unsettled: Exit.UNSETTLED,
}


def leave(error: GuardError) -> NoReturn:
    err.print(Text.assemble(("error: ", "bold red"), for_people(str(error))), soft_wrap=True)
    raise typer.Exit(_CODES.get(type(error), Exit.UNREADABLE)) from None


def exit_code(status: Status) -> Exit:
    blind = any(finding.kind == "unreadable" for finding in status.findings)
    if blind or not (status.accounts and all(account.readable for account in status.accounts)):
        return Exit.UNREADABLE
    return Exit.TROUBLE if status.findings else Exit.WELL


def as_guard_error(error: Exception) -> GuardError:
    """Raises the error again if it is none that a person can cause."""
    if isinstance(error, GuardError):
        return error
    # All input is checked earlier, so the bad data must be the stack's.
    if isinstance(error, ValidationError):
        return Damaged(
            f"what the stack has stored cannot be read ({explain(error)}); "
            "use the release that deployed it, or run `leaseguard config push` again"
        )
    if "botocore" in sys.modules:  # Most commands never load it.
        from leaseguard_cli.deploying import aws_errors

        if isinstance(error, aws_errors.FAILURES):
            return aws_errors.explain(error)
    raise error
