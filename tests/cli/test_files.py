"""The config and the inventory, however people, Windows and spreadsheets save them."""

import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput
from leaseguard.runtime.config_file import parse_config
from leaseguard_cli.deploying.config_file import read_config
from leaseguard_cli.inventory_file import parse_inventory, read_inventory
from leaseguard_local.simulators.akash import OWNER
from tests.cli.driver import run

FILES = Path(__file__).parent / "files"
PROVIDERS = {"agents": "akash", "render": "runpod"}
IDS = {"agents": {"28337339", "1798712345678", "28331000"}, "render": {"xk3f9a2b7c1d0e"}}


@pytest.mark.parametrize("file", sorted(FILES.glob("inventory*")), ids=lambda file: file.name)
def test_variants_of_an_inventory_give_the_same_ids(file):
    assert read_inventory(file, PROVIDERS) == IDS


@pytest.mark.parametrize("file", sorted(FILES.glob("config-*")), ids=lambda file: file.name)
def test_variants_of_a_config_give_the_same_config(file):
    assert read_config(file) == read_config(FILES / "config.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings_and_line_ends_change_nothing(encoding, newline):
    for name in ("inventory.csv", "config.toml"):
        text = (FILES / name).read_text(encoding="utf-8")
        Path(name).write_text(text, encoding=encoding, newline=newline)
    assert read_inventory(Path("inventory.csv"), PROVIDERS) == IDS
    assert read_config(Path("config.toml")) == read_config(FILES / "config.toml")


def test_a_pattern_that_lost_a_letter_to_its_encoding_is_refused():
    file = Path("config.toml")
    text = '[accounts.a]\nprovider = "runpod"\nkey = "env:A"\nprotect = ["Müller-*"]'
    file.write_text(text, encoding="utf-16")
    assert read_config(file).accounts["a"].protect == ("Müller-*",)
    file.write_text(text, encoding="cp1252")
    with pytest.raises(BadInput, match="save it as UTF-8"):
        read_config(file)


def test_only_a_line_end_ends_a_row():
    Path("ids.csv").write_text("id,note\n28337339,was\v28331000\u2028by Ann\n", encoding="utf-8")
    assert read_inventory(Path("ids.csv"), PROVIDERS)["agents"] == {"28337339"}


@pytest.mark.parametrize(
    "text",
    [
        "order,id\n#1042,28337339\n# not this, 28331000",
        "id\n28337339\n#28331000",
        'id,name\n"28,337,339",a',
        "28337339.0  # the database",
        "id\n'28337339",
        "Name;Pod ID\nnotebook;28337339",
        "dseq,owner\n28337339,Ann",
        "pod_id,id\n28331000,28337339",
    ],
)
def test_an_id_is_read_through_what_surrounds_it(text):
    assert parse_inventory(text, PROVIDERS)["agents"] == {"28337339"}


@pytest.mark.parametrize("cell", ["1.79871E+12", "1,79871E+12", "1798710000000"])
def test_a_rounded_id_is_refused_with_the_cause(cell):
    with pytest.raises(BadInput, match="rounded by a spreadsheet"):
        parse_inventory(f"id;name\n{cell};a", PROVIDERS)


def test_an_id_that_fits_two_accounts_needs_its_account():
    two = {"east": "akash", "west": "akash"}
    with pytest.raises(BadInput, match="east or west"):
        parse_inventory("11", two)
    assert parse_inventory("id,account\n11,\n22,West", two, "east") == {
        "east": {"11"},
        "west": {"22"},
    }


CELLS = ["id", "account", "agents", "28337339", "xk3f9a2b7c1d0e", "1e+9", "9" * 5000, "²", "٣"]
SIGNS = [*",;\t|\"'#=. \n\r\0", "\ufeff"]


@given(st.binary() | st.lists(st.sampled_from(CELLS + SIGNS)).map("".join).map(str.encode))
def test_any_inventory_gives_ids_or_bad_input(raw):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ids").write_bytes(raw)
        try:
            found = read_inventory(Path(folder, "ids"), PROVIDERS)
        except BadInput:
            return
    assert all(re.fullmatch("[a-z0-9_-]{1,64}", id_) for ids in found.values() for id_ in ids)


SAMPLE = (FILES / "config.toml").read_text(encoding="utf-8").splitlines()
KEYS = st.sampled_from(
    "provider owner endpoints endpoint key low_runway protect top_up signer email_usd "  # noqa: SIM905
    "format accounts hooks webhook other_usd_per_hour".split()
)
VALUES = st.text().map(json.dumps) | st.sampled_from(
    [
        *("nan", "-inf", "-1", "true", "1979-05-27", "[]", "[[1]]", "{}", "{ below = 1 }"),
        *("1e999999", '"http://["', '["https://a:b"]', '"9999999999d"', '"akash"', "[nan]"),
    ]
)


@given(
    st.integers(0, len(SAMPLE)), st.booleans(), st.tuples(KEYS, VALUES).map(" = ".join) | st.text()
)
def test_any_config_gives_a_config_or_bad_input(place, replace, line):
    try:
        config = parse_config("\n".join([*SAMPLE[:place], line, *SAMPLE[place + replace :]]))
    except BadInput:
        return
    assert Config.model_validate_json(config.model_dump_json()) == config


def test_init_is_valid_once_filled_in_and_its_comments_are_true():
    run("init")
    file = Path("leaseguard.toml")
    with pytest.raises(BadInput, match=r"accounts\.akash\.owner"):
        read_config(file)
    filled = file.read_text().replace("akash1...", OWNER)
    plain = parse_config(filled)

    everything = parse_config(re.sub(r"^# (?!console_key)(\w+ = |\[\[)", r"\1", filled, flags=re.M))
    assert everything.spend == plain.spend
    for name, account in everything.accounts.items():
        assert account.can_write
        assert everything.spend_of(name) == plain.spend_of(name)
        own = {"protect": (), "spend": plain.accounts[name].spend}
        assert account.only_watched().replace(**own) == plain.accounts[name]
    assert [(policy.name, policy.act) for policy in everything.policies] == [("team", "tell")]
    assert everything.accounts["akash"].top_up.model_fields_set
    assert everything.accounts["akash"].top_up.model_dump(exclude_defaults=True) == {}
    assert parse_config(filled.replace("# console_key", "console_key")).accounts["akash"].can_write


def test_init_never_overwrites():
    Path("leaseguard.toml").write_text("mine")
    assert "exists already" in run("init", 4).err
    assert Path("leaseguard.toml").read_text() == "mine"
    assert "folder that exists" in run("init no/such.toml", 2).err


def test_an_id_that_fits_akash_and_vast_needs_an_account_column():
    providers = {"agents": "akash", "spot": "vast"}
    with pytest.raises(BadInput, match="could belong to agents or spot; add an account column"):
        parse_inventory("id\n30000001\n", providers)
    ids = parse_inventory("Instance ID,account\n30000001,spot\n", providers)
    assert ids == {"agents": set(), "spot": {"30000001"}}
