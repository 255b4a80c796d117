"""Output, and the exit codes that scripts may rely on."""

from enum import IntEnum
from typing import Any

import typer
from botocore.exceptions import BotoCoreError, ClientError
from rich.console import Console
from rich.text import Text
from typer.core import TyperGroup

from leaseguard.model.errors import BadInput, GuardError

# Names come from users and providers, so nothing printed is read as markup.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


class Exit(IntEnum):
    WELL = 0
    FINDINGS = 1
    BAD_USAGE = 2
    UNREADABLE = 3


class Commands(TyperGroup):
    """Turns an expected failure into one line and an exit code."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (GuardError, BotoCoreError, ClientError) as error:
            text = "".join(c if c.isprintable() or c == "\n" else "?" for c in str(error))
            err.print(Text.assemble(("error: ", "bold red"), text), soft_wrap=True)
            code = Exit.BAD_USAGE if isinstance(error, BadInput) else Exit.UNREADABLE
            raise typer.Exit(code) from None
