"""What every command shares: finding the guard, failing in one line, and keeping text as text."""

import ast
import json
import re
from decimal import Decimal
from pathlib import Path
from unittest import mock

import pytest

import leaseguard
from leaseguard.model.values import Value
from leaseguard.services import aws
from leaseguard_cli import login
from leaseguard_cli.commands.report import cell
from leaseguard_cli.terminal import Prose, Table, out, print_json, show
from leaseguard_cli.wording import for_people
from tests.cli.driver import run

DEAD = "http://127.0.0.1:9"


@pytest.fixture
def fresh_aws(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", DEAD)
    aws.forget()
    yield
    aws.forget()


@pytest.fixture
def dead(monkeypatch):
    monkeypatch.setenv("LEASEGUARD_URL", DEAD)
    monkeypatch.setenv("LEASEGUARD_TOKEN", "lg_secret")


def test_version():
    assert run("--version").out.startswith("leaseguard 0.")


def test_with_no_guard_it_says_how_to_get_one():
    assert "leaseguard tokens create" in run("status", 2).err


def test_a_dead_api_exits_3(dead):
    ran = run("status --json", 3)
    assert (ran.out, "127.0.0.1:9 gave no answer" in ran.err) == ("", True)


def test_a_saved_token_goes_to_no_other_url(monkeypatch):
    login.save(login.Login(url=DEAD, token="lg_secret"))
    monkeypatch.setenv("LEASEGUARD_URL", "http://127.0.0.1:9/other")
    assert "LEASEGUARD_TOKEN: is not set" in run("status", 2).err


def test_a_saved_login_must_be_private_and_whole():
    login.save(login.Login(url=DEAD, token="lg_secret"))
    login.path().chmod(0o644)
    assert "chmod 600" in run("status", 2).err
    login.path().chmod(0o600)
    login.path().write_text('{"token": "lg_secret"')
    said = run("status", 2).err
    assert ("is damaged" in said, "lg_secret" in said) == (True, False)


@pytest.mark.parametrize(
    ("changes", "code", "fix"),
    [
        ({"AWS_DEFAULT_REGION": None}, 2, "export AWS_DEFAULT_REGION"),
        ({"AWS_DEFAULT_REGION": "us east"}, 2, "region"),
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, 6, "aws configure"),
        ({"AWS_PROFILE": "nobody"}, 2, "(nobody) could not be found"),
        ({}, 3, "AWS gave no answer"),
    ],
)
def test_trouble_with_aws_is_one_line(fresh_aws, monkeypatch, changes, code, fix):
    for name, value in changes.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)
    said = run("doctor", code).err
    assert (fix in said, said.count("\n")) == (True, 1)


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        ("raise a 1,500", "USD: give dollars with no comma"),
        ("raise a nan", "USD: give dollars"),
        ("extend a 8", "RUNTIME: give a duration with its unit"),
        ("pause a --timeout soon", "--timeout: give a duration"),
        ("close pod1", "ACCOUNT/RENTAL"),
        ("job 'a b'", "is not an id"),
        ("bind a", "nothing to bind"),
        ("register a --account r --snapshot-path data", "give an absolute path"),
        ("register a --account r --launch missing.json", "No such file"),
        ("quote --account r --gpu g --signature s --work frames", "NAME=N"),
        ("quote --account r --gpu g --signature '{a' --work f=1", "not valid JSON"),
        ("quote --account r --gpu g --signature s --work f=many", "work.f: "),
        ("report --csv --json", "not both"),
        ("events --last 1 --after 1", "not both"),
        ("hold --note why", "goes with"),
        ("hold off --note why", "goes with"),
        ("report --month \udcff", "not UTF-8"),
        ("protect r/p --note \udcff", "not UTF-8"),
        ("tokens create ''", "name: "),
        ("doctor --stack 'a b'", "--stack: "),
    ],
)
def test_bad_arguments_exit_2_before_any_call(dead, command, fix):
    assert fix in run(command, 2).err


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        (b"null", "give a launch"),
        (b'{"runpod": {"image": "a", "gpu": NaN}}', "NaN"),
        (b'{"runpod": {"image": "a", "gpu": 1, "name": "M\xfcller"}}', "save it as UTF-8"),
    ],
)
def test_a_launch_is_sent_as_written_or_not_at_all(dead, text, fix):
    Path("launch.json").write_bytes(text)
    assert fix in run("register a --account r --launch launch.json", 2).err


def test_a_token_of_a_stack_that_is_gone_points_to_the_way_round_it(dead):
    assert "add --stack" in run("tokens create me --scope admin", 3).said


def test_no_fix_shown_at_the_terminal_uses_http_terms():
    core = Path(leaseguard.__file__).parent
    for file in (*core.glob("rules/*.py"), *core.glob("actions/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant):
                text = for_people(str(node.value))
                assert not re.search(r' (PUT|POST) /v1|/attempts|"discard"|use PATCH', text)


@pytest.mark.parametrize("width", [30, 80])
def test_a_table_cuts_no_id_or_figure_short(width):
    rows = Table(["Rental", "Name", "State"], ["Escrow"])
    rows.add_row(path := f"{'a' * 40}/1798712345678", "long " * 30, "budget_exceeded", "$1,234.56")
    with mock.patch.object(out, "_width", width), out.capture() as captured:
        show(rows)
    assert {path, "budget_exceeded", "$1,234.56"} <= set(captured.get().split())


def test_a_command_is_never_broken_across_lines_and_escapes_stay_text():
    command = f"`leaseguard close render/{'x' * 200} --discard`"
    with out.capture() as captured:
        show(Prose(f"\x1b[2J\x9b\u202e[red]a {'word ' * 14}run {command}.", indent=2))
    assert command in captured.get()
    assert captured.get().replace("\n", "").isprintable()
    assert "[red]a" in captured.get()


def test_a_row_that_was_only_ever_read_within_its_page_prints_as_json(capsys):
    class Row(Value):  # The class is new, so pydantic has built nothing for it yet.
        name: str

    class Page(Value):
        rows: list[Row]

    print_json({"rows": Page.model_validate({"rows": [{"name": "\x9b"}]}).rows})
    printed = capsys.readouterr().out
    assert (printed.isascii(), json.loads(printed)) == (True, {"rows": [{"name": "\x9b"}]})


@pytest.mark.parametrize("text", ["=A1", "+1", "-a", "@a", "1798712345678", "1e5", "Mar-1", "TRUE"])
def test_text_that_a_spreadsheet_would_change_is_marked_as_text(text):
    assert cell(text) == f"'{text}"


def test_other_text_and_figures_are_left_alone():
    values = ["render-1", "marketing-2", "may", None, Decimal("-1.5"), 12]
    assert list(map(cell, values)) == ["render-1", "marketing-2", "may", "", "-1.50", "12"]


@pytest.fixture
def serving(monkeypatch):
    """Replaces the local stack with a stub."""
    serving = mock.MagicMock()
    serving.return_value.__enter__.return_value.addresses = {}
    monkeypatch.setattr("leaseguard_local.serve.serving", serving)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return serving


def test_the_local_stack_does_not_break_the_command_in_an_alert(serving):
    alert = f"{'word ' * 13}`leaseguard close render/xk3f9a2b7c1d0e --discard`"
    serving.return_value.__enter__.return_value.run = lambda: [alert]
    assert alert in run("local --json").err


@pytest.mark.parametrize("flag", ["", "--allow-writes"])
def test_the_local_stack_writes_beyond_loopback_only_when_told_to(serving, flag):
    Path("real.toml").write_text(
        '[accounts.a]\nprovider="runpod"\nendpoint="https://api.invalid"\n'
        'key="env:A"\nwrite_key="env:B"'
    )
    run(f"local --json --config real.toml {flag}")
    config, _, remote_writes = serving.call_args.args
    assert config.accounts["a"].can_write == remote_writes == bool(flag)
