"""What goes to the terminal, and the one question that comes back from it."""

import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from operator import itemgetter
from typing import Any

import typer
from pydantic_core import to_json
from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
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
            if segment.control or segment.text.isprintable() or segment.text == "\n":
                yield segment
            else:
                yield Segment("\n".join(map(_printable, segment.text.split("\n"))), segment.style)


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


class Table:
    """An id first, then other text, and figures to the right.

    Ids and figures are never cut short, so it may overflow a narrow terminal. rich's own table
    would cut them, and takes seconds for thousands of rows.
    """

    def __init__(self, left: Iterable[str], right: Iterable[str] = ()) -> None:
        self._heading = [*left]
        self._lefts = len(self._heading)
        self._heading += right
        self._rows: list[tuple[list[str], list[str]]] = []

    def add_row(self, *cells: str | Text | None, style: str | None = None) -> None:
        styles = [str(each.style) if isinstance(each, Text) else style or "" for each in cells]
        self._rows.append(([_printable(str(each or "")) for each in cells], styles))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        widths = self._widths(options.max_width)
        rule = ("-" if options.ascii_only else "─") * (sum(widths) + 2 * len(widths) - 2)
        yield Segment.line()
        yield from self._row(self._heading, ["bold"] * len(widths), widths, console)
        yield Segment(f" {rule}\n")
        for cells, styles in self._rows:
            yield from self._row(cells, styles, widths, console)
        yield Segment.line()

    def _widths(self, most: int) -> list[int]:
        columns = zip_longest(self._heading, *(cells for cells, _ in self._rows), fillvalue="")
        widths = [max(map(cell_len, set(column))) for column in columns]
        while sum(widths) + 2 * len(widths) > most and self._lefts > 1:
            widest = max(range(1, self._lefts), key=widths.__getitem__)
            if widths[widest] <= _LEAST_FOLDED:
                break
            widths[widest] -= 1
        return widths

    def _row(
        self, cells: list[str], styles: list[str], widths: list[int], console: Console
    ) -> Iterator[Segment]:
        gaps = [width - cell_len(cell) for cell, width in zip(cells, widths, strict=False)]
        if min(gaps) < 0:
            folded = (chop_cells(cell, width) for cell, width in zip(cells, widths, strict=False))
            for line in zip_longest(*folded, fillvalue=""):
                yield from self._row([*line], styles, widths, console)
            return
        padded = [
            f" {cell}{' ' * gap} " if place < self._lefts else f" {' ' * gap}{cell} "
            for place, (cell, gap) in enumerate(zip(cells, gaps, strict=True))
        ]
        for style, alike in groupby(zip(styles, padded, strict=True), itemgetter(0)):
            yield Segment("".join(text for _, text in alike), console.get_style(style or "none"))
        yield Segment.line()


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def show(*parts: RenderableType, to: Console = out) -> None:
    for part in parts:
        to.print(Prose(part) if isinstance(part, str) else part, crop=False)


def print_json(document: Any, indent: int | None = 2) -> None:
    """Prints ASCII only, so that no name reaches the terminal as an escape sequence."""
    print(to_json(_dumped(document), indent=indent, ensure_ascii=True).decode(), flush=True)


def _dumped(value: Any) -> Any:
    """A model builds its serializer on first use, which `to_json` alone does not set off."""
    if isinstance(value, dict):
        return {name: _dumped(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_dumped, value)]
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else value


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
