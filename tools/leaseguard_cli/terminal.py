"""What goes to the terminal, and the one question that comes back from it."""

import json
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import typer
from pydantic import BaseModel
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from leaseguard.model.errors import Refused

_LEAST_FOLDED = 16  # A folded column keeps this many characters, which fit every state.


class _TextOnly(Console):
    """Names come from users and providers, so none may act as markup or as a terminal escape."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, stderr=stderr)

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            if segment.control or segment.text.isprintable():
                yield segment
            else:
                text = "".join(c if c.isprintable() or c == "\n" else " " for c in segment.text)
                yield Segment(text, segment.style)


out = _TextOnly()
err = _TextOnly(stderr=True)


@dataclass(frozen=True)
class Prose:
    """Wrapped text. A command or an id is never broken, so that it can be pasted as one line."""

    text: str
    style: str = ""
    indent: int = 0
    label: Text | None = None  # The label stands in the margin of the first line.
    wrap: bool = True

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        glued = re.sub(r"`[^`]+`", lambda command: command[0].replace(" ", "\0"), self.text)
        margin, style = " " * self.indent, console.get_style(self.style or "none")
        width = max(min(options.max_width, 110) - self.indent, 20)
        wrapper = textwrap.TextWrapper(
            width if self.wrap else sys.maxsize, break_long_words=False, break_on_hyphens=False
        )
        lines = [line for part in glued.split("\n") for line in wrapper.wrap(part) or [""]]
        for number, line in enumerate(lines):
            if self.label and number == 0:
                yield Segment(self.label.plain, console.get_style(self.label.style or "none"))
            elif line:
                yield Segment(margin)
            yield Segment(line.replace("\0", " "), style)
            yield Segment.line()


class WholeTable(Table):
    """A table that overflows a narrow terminal, where rich would cut ids and figures short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        least = 0
        for column in self.columns:
            widest = max(cell_len(str(cell)) for cell in (column.header, *column.cells))
            least += (widest if column.no_wrap else min(widest, _LEAST_FOLDED)) + 2
        return super().__rich_console__(
            console, options.update_width(max(least, options.max_width))
        )


def show(*parts: RenderableType, to: Console = out) -> None:
    for part in parts:
        to.print(Prose(part) if isinstance(part, str) else part, crop=False)


def print_json(document: Any, indent: int | None = 2) -> None:
    """Prints ASCII only, so that no name reaches the terminal as an escape sequence."""

    def plain(value: Any) -> Any:
        return value.model_dump(mode="json") if isinstance(value, BaseModel) else asdict(value)

    print(json.dumps(document, indent=indent, default=plain), flush=True)


def answer(document: Any, as_json: bool, *for_people: RenderableType) -> None:
    if as_json:
        print_json(document)
    else:
        show(*for_people)


def confirm(what: str, losses: Sequence[str], yes: bool) -> None:
    """Returns only if the user agrees. The losses are shown even with --yes, for the record."""
    show(Prose(what, "bold"), *(Prose(loss, indent=2) for loss in losses), to=err)
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise Refused("nothing was done, since there is no terminal to ask; add --yes to go on")
    try:
        agreed = typer.confirm("Go on?", err=True)
    except typer.Abort:
        agreed = False
    if not agreed:
        raise Refused("nothing was done")
