"""What the docs and the alerts say, against the code."""

import ast
import re
import textwrap
from pathlib import Path
from typing import get_args

import pytest

from leaseguard.model.job import JobState
from leaseguard.model.rental import RentalState
from leaseguard_cli.exits import Exit
from tests.cli.driver import commands, parse

ROOT = Path(__file__).parents[2]
CLI, INTEGRATING = (ROOT.joinpath("docs", n).read_text() for n in ("cli.md", "integrating.md"))
SOURCES = [*ROOT.glob("layers/core/leaseguard/**/*.py"), *ROOT.glob("tools/leaseguard_cli/**/*.py")]


def test_every_command_in_a_message_an_alarm_or_a_page_parses():
    texts = [file.read_text() for file in (*SOURCES, ROOT / "template.yaml")]
    texts = [re.sub(r'\A""".*?"""', "", text, flags=re.S) for text in texts] + [CLI, INTEGRATING]
    lines = {line for text in texts for line in re.findall(r"`leaseguard ([^`\n]+)`", text)}
    lines |= set(re.findall(r"^leaseguard ([^>|\n]+)", CLI + INTEGRATING, flags=re.M))
    # A field of an f-string is a word of its own, or an optional flag at the end of one.
    filled = {re.sub(r"(?<=\S)\{(discard|whose)\}", "", line) for line in lines}
    named = {parse(re.sub(r"\{[^}]*\}", "1", line)) for line in filled if line[0].isalpha()}
    assert named >= {"raise", "extend", "close", "release-brake", "hold", "akash grants", "doctor"}


def test_the_reference_has_every_command_option_and_exit_code():
    for name, command in commands():
        row = re.search(rf"^\| `{name}[ `].*", CLI, flags=re.M)
        assert row, name
        for flag in (p.opts[0] for p in command.params if p.opts[0].startswith("--")):
            assert any(flag.replace("--", prefix) in CLI for prefix in ("--", "--no-")), flag
    assert re.findall(r"^\| ([0-9]) \|", CLI, flags=re.M) == [str(code.value) for code in Exit]


@pytest.mark.parametrize(("language", "folder"), [("python", "python"), ("js", "node")])
def test_code_in_the_guide_is_from_the_examples(language, folder):
    def bare(code):
        return "\n".join(line.strip() for line in textwrap.dedent(code).splitlines())

    files = [*ROOT.glob(f"examples/{folder}/*.py"), *ROOT.glob(f"examples/{folder}/*.js")]
    blocks = re.findall(rf"```{language}\n(.*?)```", INTEGRATING, flags=re.S)
    assert blocks
    for block in blocks:
        assert any(bare(block) in bare(file.read_text()) for file in files), block


def test_the_guide_has_every_job_state_and_event_type():
    assert all(f"\n| `{state}` |" in INTEGRATING for state in get_args(JobState))
    listed = set(re.findall(r"`([a-z]+\.[a-z_]+)`", INTEGRATING.partition("### Event types")[2]))
    assert listed >= {f"job.{state}" for state in get_args(JobState)}
    assert listed >= {f"rental.{state}" for state in get_args(RentalState)}
    for file in SOURCES:
        for call in (n for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.Call)):
            name = ast.unparse(call.func)
            told = call.args[:1] if name.endswith("telling") else []
            told += [k.value for k in call.keywords if name.endswith("Event") and k.arg == "type"]
            for what in (each.value for each in told if isinstance(each, ast.Constant)):
                assert any(what in (each, each.partition(".")[2]) for each in listed), what
