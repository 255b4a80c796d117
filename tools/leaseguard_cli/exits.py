"""The message for each expected failure, and the exit code that scripts may rely on."""

from enum import IntEnum
from typing import Any

import typer
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    HTTPClientError,
    NoCredentialsError,
    NoRegionError,
)
from botocore.exceptions import ConnectionError as NoConnection
from pydantic import ValidationError
from rich.text import Text
from typer.core import TyperGroup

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


EXPECTED = (GuardError, BotoCoreError, ClientError, ValidationError)

_CODES = {
    Failed: Exit.TROUBLE,
    Corrupt: Exit.TROUBLE,
    BadInput: Exit.BAD_USAGE,
    Refused: Exit.REFUSED,
    NotFound: Exit.NOT_FOUND,
    Denied: Exit.DENIED,
    Unsettled: Exit.UNSETTLED,
}


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except EXPECTED as raised:
            error = as_guard_error(raised)
            text = Text.assemble(("error: ", "bold red"), for_people(str(error)))
            err.print(text, soft_wrap=True)
            raise typer.Exit(_CODES.get(type(error), Exit.UNREADABLE)) from None


def exit_code(status: Status) -> Exit:
    blind = any(finding.kind == "unreadable" for finding in status.findings)
    if blind or not (status.accounts and all(account.readable for account in status.accounts)):
        return Exit.UNREADABLE
    return Exit.TROUBLE if status.findings else Exit.WELL


def as_guard_error(error: GuardError | BotoCoreError | ClientError | ValidationError) -> GuardError:
    if isinstance(error, GuardError):
        return error
    # All input is checked earlier, so the bad data must be the stack's.
    if isinstance(error, ValidationError):
        return Damaged(
            f"what the stack has stored cannot be read ({explain(error)}); "
            "use the release that deployed it, or run `leaseguard config push` again"
        )
    use = "use the credentials that deployed the stack (`aws configure`, or set AWS_PROFILE)"
    if isinstance(error, NoRegionError):
        return BadInput("no AWS region is set; export AWS_DEFAULT_REGION with the stack's region")
    if isinstance(error, NoCredentialsError):
        return Denied(f"there are no AWS credentials here; {use}")
    if isinstance(error, NoConnection | HTTPClientError):
        return GuardError(f"AWS gave no answer; check the network and the region ({error})")
    if isinstance(error, BotoCoreError):
        return BadInput(f"AWS is not set up here: {str(error).rstrip('.')}; {use}")
    code = error.response.get("Error", {}).get("Code", "")
    if any(word in code for word in ("Denied", "Token", "Auth", "Signature", "Unrecognized")):
        return Denied(f"AWS refused: {str(error).rstrip('.')}; {use}")
    return GuardError(f"AWS failed: {error}")
