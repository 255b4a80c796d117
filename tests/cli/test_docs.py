"""Checks of the docs and the alerts against the code."""

import ast
import json
import re
import textwrap
from pathlib import Path
from typing import get_args

import pytest

from leaseguard.api.openapi import HookCall
from leaseguard.model.config import Config
from leaseguard.model.finding import FindingKind
from leaseguard.model.launch import Launch
from leaseguard.model.quote import QuoteRequest
from leaseguard.model.rental import RentalState
from leaseguard.model.words import JobState
from leaseguard.runtime.config_file import parse_config
from leaseguard.services.hooks import HookAnswer
from leaseguard_cli.exits import Exit
from tests.cli.driver import COMMAND, commands, parse

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "docs" / "reference"
CLI, EVENTS = (REFERENCE.joinpath(name).read_text() for name in ("cli.md", "events.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
SOURCES = [*ROOT.glob("layers/core/leaseguard/**/*.py"), *ROOT.glob("tools/leaseguard_cli/**/*.py")]


def blocks_of(language, page):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), flags=re.S | re.M)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


@each_page
def test_every_command_in_a_page_parses(page):
    lines = re.findall(r"`leaseguard\s([^`]+)`", prose_of(page))
    for block in blocks_of("[a-z]*", page):
        lines += re.findall(r"(?:^|[:$&] )leaseguard ([^>|&\n]+)", block, flags=re.M)
    for line in lines:
        if line.startswith("-"):
            assert any(line in option.opts for option in COMMAND.params) or line == "--help"
        else:
            parse(line)


def test_every_toml_block_is_a_valid_config():
    blocks = [block for page in PAGES for block in blocks_of("toml", page)]
    assert blocks
    assert all(parse_config(block) != Config() for block in blocks)


@pytest.mark.parametrize(
    ("name", "models"),
    [("cost-layers.md", [QuoteRequest]), ("pausing.md", [Launch, Launch, HookCall, HookAnswer])],
)
def test_json_examples_fit_their_models(name, models):
    for block, model in zip(blocks_of("json", REFERENCE / name), models, strict=True):
        assert model.model_validate_json(block).model_fields_set == json.loads(block).keys()


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), flags=re.M)
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in anchors, link


def test_the_guide_is_short_and_the_contents_list_every_page():
    assert sum(len(page.read_text().split()) for page in ROOT.glob("docs/guide/*.md")) <= 5000
    contents = ROOT.joinpath("docs/README.md").read_text()
    pages = (page.relative_to(ROOT / "docs") for page in ROOT.glob("docs/*/*.md"))
    assert [page for page in pages if f"({page})" not in contents] == []


def test_the_configuration_has_every_key():
    schema = Config.model_json_schema()
    keys = {key for table in schema["$defs"].values() for key in table.get("properties", ())}
    keys |= schema["properties"].keys() - {"format", "accounts"}
    named = re.findall(r"`([\w.]+)`", prose_of(ROOT / "docs/reference/configuration.md"))
    assert keys <= {word for name in named for word in name.split(".")}


def test_the_reference_has_each_kind_of_finding_once():
    rows = re.findall(r"^\| `(\w+)` \|", prose_of(ROOT / "docs/reference/findings.md"), flags=re.M)
    assert sorted(rows) == sorted(get_args(FindingKind))


def test_every_command_in_a_message_or_an_alarm_parses():
    """The commands in remedies are run by `tests/stack/interfaces/test_advice.py`."""
    texts = [file.read_text() for file in (*SOURCES, ROOT / "template.yaml")]
    texts = [re.sub(r'\A""".*?"""', "", text, flags=re.S) for text in texts]
    lines = {line for text in texts for line in re.findall(r"`leaseguard ([^`\n]+)`", text)}
    # A field of an f-string is a word of its own, or an optional flag at the end of one.
    filled = {re.sub(r"(?<=\S)\{(discard|whose)\}", "", line) for line in lines}
    named = {parse(re.sub(r"\{[^}]*\}", "1", line)) for line in filled if line[0].isalpha()}
    assert named >= {"akash grants", "doctor"}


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
    blocks = [block for page in PAGES for block in blocks_of(language, page)]
    assert blocks
    for block in blocks:
        assert any(bare(block) in bare(file.read_text()) for file in files), block


def test_the_reference_has_every_job_state_and_event_type():
    assert all(f"\n| `{state}` |" in EVENTS for state in get_args(JobState))
    listed = set(re.findall(r"`([a-z]+\.[a-z_]+)`", EVENTS.partition("### Event types")[2]))
    assert listed >= {f"job.{state}" for state in get_args(JobState)}
    assert listed >= {f"rental.{state}" for state in get_args(RentalState)}
    for file in SOURCES:
        for call in (n for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.Call)):
            name = ast.unparse(call.func)
            told = call.args[:1] if name.endswith("telling") else []
            told += [k.value for k in call.keywords if name.endswith("Event") and k.arg == "type"]
            for what in (each.value for each in told if isinstance(each, ast.Constant)):
                assert any(what in (each, each.partition(".")[2]) for each in listed), what
