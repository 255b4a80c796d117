"""Project conventions that no import contract can express."""

import ast
import re
from collections import Counter
from pathlib import Path

import leaseguard

CORE = Path(leaseguard.__file__).parent
ROOT = CORE.parents[2]


def trees(pattern):
    found = {
        str(path.relative_to(CORE)): ast.parse(path.read_text()) for path in CORE.rglob(pattern)
    }
    assert found
    return found.items()


def texts(node):
    constants = (each for each in ast.walk(node) if isinstance(each, ast.Constant))
    return [each for each in constants if isinstance(each.value, str)]


def test_no_folder_but_the_model_has_over_15_python_files():
    tops = ("layers/core/leaseguard", "functions", "tools", "tests", "bench")
    files = (path for top in tops for path in (ROOT / top).rglob("*.py"))
    sizes = Counter(str(path.parent.relative_to(ROOT)) for path in files)
    assert {folder for folder, size in sizes.items() if size > 15} == {
        "layers/core/leaseguard/model"
    }


def test_no_rule_compares_anything_with_a_sentence():
    found = []
    for name, tree in trees("rules/**/*.py"):
        assigned = (each for each in tree.body if isinstance(each, ast.Assign))
        sentences = {
            each.targets[0].id
            for each in assigned
            if isinstance(each.value, ast.Constant) and " " in str(each.value.value)
        }
        for compare in (each for each in ast.walk(tree) if isinstance(each, ast.Compare)):
            words = {getattr(each, "id", None) for each in ast.walk(compare)}
            if words & sentences or any(" " in each.value for each in texts(compare)):
                found.append(f"{name}:{compare.lineno}")
    assert found == []


def test_commands_are_written_only_in_remedies_providers_and_errors_about_setting_up():
    found = set()
    for name, tree in trees("*.py"):
        calls = (each for each in ast.walk(tree) if isinstance(each, ast.Call))
        remedies = (call for call in calls if ast.unparse(call.func).endswith("offer"))
        notes = (each for each in ast.walk(tree) if isinstance(each, ast.Expr))
        fine = {each for remedy in remedies for each in texts(remedy)} | {n.value for n in notes}
        if any(re.search("`(leaseguard|sam) ", t.value) for t in texts(tree) if t not in fine):
            found.add(name.partition("/")[0] if name.startswith("providers/") else name)
    assert found == {"providers", "admin/push_config.py"}
