"""Puts results into docs/internals/benchmarks.md."""

from pathlib import Path

from bench.report import render

PAGE = Path(__file__).parents[1] / "docs" / "internals" / "benchmarks.md"
BEGIN, END = "<!-- results: begin -->\n", "\n<!-- results: end -->"
_SOURCE = "From `"


def write(rows, source, keep_others):
    before, _, rest = PAGE.read_text().partition(BEGIN)
    old, _, after = rest.partition(END)
    new = f"{render(rows)}\n\n{source}"
    PAGE.write_text(f"{before}{BEGIN}{merge(old, new) if keep_others else new}{END}{after}")


def merge(old, new):
    """Replaces the row or the table that has the same title, or else appends the new one."""
    (old_table, *old_rest), (new_table, *details, source) = old.split("\n\n"), new.split("\n\n")
    lines = {line.split(" | ")[0]: line for line in f"{old_table}\n{new_table}".splitlines()}
    tables = (each for each in (*old_rest, *details) if not each.startswith(_SOURCE))
    details = {each.partition(" | ")[0][:20]: each for each in tables}.values()
    command = source.split("`")[1]
    sources = [s for s in old_rest if s.startswith(_SOURCE) and s.split("`")[1] != command]
    return "\n\n".join(["\n".join(lines.values()), *details, *sources, source])
