"""Policies as people type them, and limits in a name."""

import pytest

from leaseguard.model.errors import BadInput
from leaseguard.model.times import HOUR
from leaseguard.policies.rules import names
from leaseguard.runtime.config_file import parse_config

ACCOUNTS = """
[accounts.gpu]
provider = "runpod"
key = "env:KEY"
[accounts.chain]
provider = "akash"
owner = "akash1euhsf5uk8x3xq702axqxj0x9eug6cn3z86vxu0"
signer = "kms"
"""
TEAM = '[[policies]]\nname = "team"\naccount = "gpu"\n'


def test_keys_and_keywords_may_have_any_case_and_labels_keep_theirs():
    text = '[[Policies]]\nName = "team"\naccount = "gpu"\nAct = "Tell "\nmatch = " ana-* "\n'
    (policy,) = parse_config(ACCOUNTS + text + 'labels = { Act = "One" }').policies
    assert (policy.act, policy.match, policy.labels) == ("tell", ("ana-*",), {"Act": "One"})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TEAM.replace("[[policies]]", "[policies]"), "in double brackets"),
        (TEAM * 2, "policies.team: two policies have this name"),
        (TEAM.replace('"gpu"', '"runpod"'), "policies.team.account: .* gpu, chain"),
        (TEAM.replace('name = "team"', ""), r"policies \(number 1\).name: is required"),
        (TEAM + 'act = "stop"', "give account gpu a write_key"),
        (TEAM.replace("gpu", "chain") + 'act = "stop"', "nothing on Akash can be stopped"),
        (TEAM + 'act = "pause"', "policies.team.act: .*'tell', 'stop' or 'close'"),
        (TEAM + 'match = ["ana.*"]', r"\* stands for any text"),
        (TEAM + 'match = "ana-*, bo-*"', "Give several as a list"),
        (TEAM + 'match = ["a[0-9"]', "bracket"),
        (TEAM + "match = []", "policies.team.match"),
        (TEAM + "max_runtime = 12", "policies.team.max_runtime: give a duration with its unit"),
        (TEAM + 'unused_after = "10m"', '"30m" or more'),
        (TEAM + "cap = 40", "policies.team.cap: is not a known field"),
    ],
)
def test_a_wrong_policy_is_named_with_its_fix(text, words):
    with pytest.raises(BadInput, match=words):
        parse_config(ACCOUNTS + text)


@pytest.mark.parametrize(
    ("name", "terms", "mistakes"),
    [
        ("train-lg-8h", {"max_runtime": 8 * HOUR}, []),
        ("LG_1.5H_x lg-20usd", {"max_runtime": 1.5 * HOUR, "cap_usd": 20}, []),
        ("lg-2d.v2", {"max_runtime": 48 * HOUR}, []),
        (
            "lg-8h-lg-keep",
            {"keeps": True} | dict.fromkeys(("cap_usd", "max_runtime", "unused_after")),
            [],
        ),
        ("spacy-lg-model mlg-8h lg 2", {}, []),
        ("lg-8", {}, ["lg-8"]),
        ("vit-lg-22m", {}, ["lg-22m"]),
        ("lg-$20 lg-0usd lg-1,5h", {}, ["lg-$20", "lg-0usd", "lg-1,5h"]),
        ("lg8h lg keep", {}, ["lg8h", "lg keep"]),
        ("lg-8h lg-9h", {"max_runtime": 8 * HOUR}, ["lg-9h"]),
    ],
)
def test_limits_in_a_name(name, terms, mistakes):
    assert names.read(name) == (terms, mistakes)
