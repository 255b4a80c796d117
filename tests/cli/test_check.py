"""`leaseguard check`, against the simulators."""

import io
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from leaseguard.providers import remote
from leaseguard_local.simulated import simulated
from leaseguard_local.simulators.akash import OWNER
from leaseguard_local.simulators.runpod import READ_KEY
from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import COMMAND, run


@pytest.fixture
def providers(monkeypatch):
    with simulated() as providers:
        monkeypatch.setenv("RUNPOD_READ_KEY", READ_KEY)
        Path("leaseguard.toml").write_text(f"""
            [accounts.agents]
            provider = "akash"
            owner = "{OWNER}"
            endpoints = ["{providers.akash.url}"]
            [accounts.render]
            provider = "runpod"
            endpoint = "{providers.runpod.endpoint}"
            key = "env:RUNPOD_READ_KEY"
        """)
        yield providers


def test_all_is_well_and_nothing_is_written(providers):
    dseq = providers.akash.deploy(deposit=50_000_000)
    pod = providers.runpod.create_pod()
    said = run("check").said
    assert all(words in said for words in (f"agents/{dseq}", f"render/{pod}", "No findings."))
    assert {r.method for r in providers.akash.requests + providers.runpod.requests} == {"GET"}


def test_an_address_needs_no_config_and_a_finding_exits_1(providers):
    Path("leaseguard.toml").unlink()
    dseq = providers.akash.deploy(deposit=600_000)
    status = run(f"check --akash {OWNER} --endpoint {providers.akash.url} --json", 1).json
    assert [(f["kind"], f["rental"]) for f in status["findings"]] == [("low_runway", dseq)]
    assert status["rentals"][0]["rate_usd_per_hour"] == "0.60"


def test_an_unreadable_account_exits_3_and_hides_no_other(providers):
    providers.akash.deploy(deposit=600_000)
    providers.runpod.faults.append(Fault("", Response(500)))
    status = run("check --json", 3).json
    assert [(a["name"], a["readable"]) for a in status["accounts"]] == [
        ("agents", True),
        ("render", False),
    ]
    assert status["accounts"][1]["balance_usd"] is None
    assert "No findings" not in run("check", 3).said


def test_an_inventory_shows_drift_both_ways(providers):
    kept, orphan, lost = (providers.akash.deploy(deposit=10**8, age_blocks=600) for _ in range(3))
    providers.akash.provider_close(lost)
    Path("ids.csv").write_text(f"ID;name\n{kept};a\n{lost};b\n")
    found = run("check --inventory ids.csv --json", 1).json["findings"]
    assert {("orphan", orphan), ("lost", lost)} <= {(f["kind"], f["rental"]) for f in found}
    assert kept not in {f["rental"] for f in found}

    Path("ids.csv").write_text("")
    assert "has no ids" in run("check --inventory ids.csv", 1).err


def test_tables_fit_80_columns_with_whole_ids_and_names_stay_text(providers):
    dseq = providers.akash.deploy("1798712345678", deposit=600_000)
    name = "[bold]x \x1b]0;title\x07 " + "long-" * 20
    pod = providers.runpod.create_pod(name=name, status="EXITED", volume=100)
    out = run("check", 1).out
    commands = [line for line in out.splitlines() if line.strip().startswith(("`akash", "`curl"))]
    # Commands stay on one line, so that they can be pasted.
    assert [line.count("`") for line in commands] == [2, 2]
    assert max(len(line) for line in out.splitlines() if line not in commands) <= 80
    assert all(words in out for words in (f"agents/{dseq} ", f"render/{pod} ", "[bold]x"))
    assert "\x1b" not in out


def test_a_name_that_the_output_cannot_encode_is_no_crash(providers):
    providers.runpod.create_pod(name="渲染-1")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="cp1252")) as pipe:
        assert COMMAND.main(["check"], standalone_mode=False) == 0
    assert b"??-1" in pipe.buffer.getvalue()


def test_the_page_is_written_beside_the_table(providers):
    pod = providers.runpod.create_pod()
    assert pod in run("check --html page.html").out
    assert pod in Path("page.html").read_text(encoding="utf-8")
    assert "folder that exists" in run("check --html no/page.html", 2).err


@pytest.mark.parametrize(
    ("arguments", "text", "fix"),
    [
        (f"--akash {OWNER[:-1]}x --endpoint http://127.0.0.1:9", "", "--akash: is not an Akash"),
        (f"--akash {OWNER} --endpoint ftp://127.0.0.1:9", "", "starts with https://"),
        ("--endpoint http://127.0.0.1:9", "", "goes with --akash"),
        ("--config missing.toml", "", "missing.toml: No such file"),
        ("--config .", "", "Is a directory"),
        ("--config given", "", "there are none"),
        ("--config given", "[accounts", "not valid TOML"),
        (
            "--config given",
            '[accounts.a]\nprovider="runpod"\nkey="rpa_secret"',
            "a.key: give a ref",
        ),
        ("--config given", "[spend]\nemial_usd = 5", "spend.emial_usd: is not a known field"),
        ("--inventory given", "id\n1.79871E+12", "line 2: '1.79871E+12' was rounded"),
        ("--inventory given", "lease\n28337339", "line 1: 'lease' is not a rental id"),
        ("--inventory given", 'id,name\n28337339,"open', "is not valid CSV"),
    ],
)
def test_bad_input_exits_2_with_the_fix(providers, arguments, text, fix):
    Path("given").write_text(text)
    ran = run(f"check {arguments}", 2)
    assert (fix in ran.err, "rpa_secret" in ran.err, ran.out) == (True, False, "")
    assert not providers.akash.requests


def test_with_nothing_to_check_or_no_key_it_says_what_to_give(providers, monkeypatch):
    monkeypatch.delenv("RUNPOD_READ_KEY")
    assert "RUNPOD_READ_KEY is not set" in run("check", 2).err
    Path("leaseguard.toml").unlink()
    assert "--akash ADDRESS" in run("check", 2).err


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "https_proxy"])
def test_a_network_setting_that_cannot_be_used_is_named(providers, monkeypatch, name):
    monkeypatch.setenv(name, "ftp://127.0.0.1:9")
    remote._client.cache_clear()
    assert "HTTPS_PROXY" in run("check", 3).out
