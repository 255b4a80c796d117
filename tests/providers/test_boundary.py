"""Outside its own folder, no code on Lambda knows which provider it has."""

import ast
from pathlib import Path

import pytest

import leaseguard
from leaseguard.model.provider import ACCOUNTS
from leaseguard.providers import registry

registry.load()
CORE = Path(leaseguard.__file__).parent
FILES = [
    path
    for path in (*CORE.rglob("*.py"), *CORE.parents[2].glob("functions/*/*.py"))
    if not ACCOUNTS.keys() & set(path.parts[-4:]) and path.name != "upgrades.py"
]
KINDS = {"pod", "queued_pod", "volume", "deployment"}


def offences(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in ACCOUNTS:
            yield f"line {node.lineno} names a provider"
        if isinstance(node, ast.ImportFrom):
            parts = {*node.module.split("."), *(alias.name for alias in node.names)}
            if parts & ACCOUNTS.keys():
                yield f"line {node.lineno} imports a provider"
        if isinstance(node, ast.Compare | ast.Subscript | ast.Match):
            tested = (
                node.slice if isinstance(node, ast.Subscript) else getattr(node, "subject", node)
            )
            operands = (
                [tested.left, *tested.comparators] if isinstance(tested, ast.Compare) else [tested]
            )
            if any(
                isinstance(each, ast.Attribute) and each.attr == "provider" for each in operands
            ):
                yield f"line {node.lineno} goes by the provider"
            words = {
                getattr(each, "attr", None) or getattr(each, "value", None)
                for each in ast.walk(tested)
            }
            if "kind" in words and words & KINDS:
                yield f"line {node.lineno} tests a rental's kind"


def test_no_file_names_a_provider_or_tests_a_kind():
    assert len(FILES) > 100
    assert {str(path): found for path in FILES if (found := list(offences(path.read_text())))} == {}


@pytest.mark.parametrize(
    "source",
    [
        'x = "akash"',
        "from leaseguard.providers.runpod import client",
        "job.provider == other",
        "LEAD[job.provider]",
        'seen.kind in ("pod", None)',
    ],
)
def test_each_kind_of_offence_is_found(source):
    assert list(offences(source))
