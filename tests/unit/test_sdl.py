"""An SDL gains its mark and variables with its meaning unchanged, or is refused."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from leaseguard.model.errors import BadInput
from leaseguard.providers.akash import sdl

ENV = {"LEASEGUARD_JOB": "job:1"}
JOB, GROUP, MEMBER = "LEASEGUARD_JOB=job:1", "leaseguard-job:1", "LEASEGUARD_MEMBER"
HEAD = "profiles: {placement: {dcloud: {}}}\ndeployment: {web: {dcloud: {count: 1}}}\n"
LONG = "word " * 40 + "end"


def whole(services):
    return f"{HEAD}services:\n  {services}\n"


def prepared(text, env=ENV):
    return yaml.safe_load(sdl.prepare(text, "job:1", env))


def marked(document):
    """Returns what `prepared` should give for an SDL that has none of our variables."""
    document = json.loads(json.dumps(document))
    for name, service in document["services"].items():
        service["env"] = [*(service.get("env") or []), JOB, f"{MEMBER}={name}"]
    for placed in (document["profiles"]["placement"], *document["deployment"].values()):
        placed[GROUP] = placed.pop("dcloud")
    return document


def test_an_sdl_gets_its_marker_and_variables_and_keeps_its_words():
    text = whole("web: {image: app:1.10, args: [on, 010], env: [A=1, LEASEGUARD_JOB=old]}")
    result = yaml.load(sdl.prepare(text, "job:1", ENV), yaml.BaseLoader)
    web = {"image": "app:1.10", "args": ["on", "010"], "env": ["A=1", JOB, f"{MEMBER}=web"]}
    assert result["services"] == {"web": web}
    assert [*result["profiles"]["placement"], *result["deployment"]["web"]] == [GROUP] * 2


def test_what_another_parser_takes_for_a_number_stays_quoted_or_plain():
    text = whole("web: {args: [1e3, '1e3', !!str 0o17, 2001-01-01 10:00:00]}")
    lines = [line.strip() for line in sdl.prepare(text, "job:1", {}).splitlines()]
    assert lines[-4:] == ["- 1e3", '- "1e3"', '- "0o17"', "- 2001-01-01 10:00:00"]


KEPT = {
    "folded script": whole(f"web:\n    args:\n    - >\n      if a; then\n        {LONG}\n      fi"),
    "kept blank lines": whole("web:\n    args:\n    - |+\n      a \n      \tb\n\n"),
    "long plain text": whole(f"web:\n    env:\n    - A={LONG}\n      more\n\n      last"),
    "not ASCII": whole('web: {env: [A=žluť 日本 😀, "B=\\u2028\\x85\\n\\0"], x: {"y":1}}'),
    "null env": whole("web:\n    env:\n  db: {env: null}"),
    "shared env": whole("web: {env: &env [A=1], args: *env}\n  db: {env: *env}"),
    "shared service": whole("web: &web {env: [A=1]}\n  db: *web"),
    "merged service": whole("web: &web {image: a, env: [A=1]}\n  db: {image: b, <<: *web}"),
    "order of merges": whole("web: {<<: [{a: 1, <<: {b: 1}}, {a: 2, b: 2, c: 2}], x: {'<<': 3}}"),
    "merged services": whole("<<: {web: {image: a}}"),
    "shared placement": "x: &x {dcloud: {count: 1}}\nprofiles: {placement: *x}\n"
    "deployment: {web: *x, db: {<<: *x}}\nservices: {web: {}, db: {}}\n",
    "BOM and markers": "\ufeff---\n" + whole("web: {image: &a a, args: [*a]}") + "...\n",
    "CRLF": whole("web:\n    args:\n    - |\n      a\n      b").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("text", KEPT.values(), ids=KEPT)
def test_the_meaning_is_kept(text):
    assert prepared(text) == marked(yaml.safe_load(text))


def test_tabs_and_an_unended_last_line_are_read_as_console_reads_them():
    text = whole("web:\n    image:\ta\tb\t\n    args:\n    - |\n      run").removesuffix("\n")
    web = prepared(text, {})["services"]["web"]
    assert web == {"image": "a\tb", "args": ["run\n"]}


PIECES = [*" \n\t#:-'\"\\é😀\x85", "\n  ", LONG, "on", "010", "---", "<<"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@given(VALUES, st.lists(TEXTS, max_size=3), st.sampled_from([None, "'", ">", "|"]), st.booleans())
def test_any_document_keeps_its_meaning(value, env, style, flow):
    class Styled(yaml.SafeDumper):
        pass

    Styled.add_representer(
        str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, style)
    )
    service = {"params": value, "args": env, "env": env}
    document = yaml.safe_load(HEAD) | {"services": {"web": service, "db": service}}
    text = yaml.dump(document, Dumper=Styled, default_flow_style=flow)
    assert prepared(text) == marked(yaml.safe_load(text))


def test_stale_variables_go_and_the_owners_settings_stay():
    own = [
        f"LEASEGUARD_{name}=1"
        for name in ("STATE_DIR", "STOP_SECONDS", "WAIT_SECONDS", "MEMBER", "URL", "TOKEN")
    ]
    stale = ["LEASEGUARD_RESTORE=1", "LEASEGUARD_BUDGET_USD=2", "LEASEGUARD_JOB"]
    services = prepared(whole(f"web: {json.dumps({'env': stale + own})}"))["services"]
    assert services["web"]["env"] == [*own, JOB]


BOMB = "a0: &a0 [s3cret]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)
)
CHAIN = "a0: &a0 [s3cret]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000))
REFUSED = [
    (whole("web: {env: {A: s3cret}}"), "not a list of text, at line 4"),
    (whole("web:\n    env:\n    - A=a: s3cret"), "not a list of text"),
    (whole("web: {env: A=s3cret}"), "not a list of text"),
    (whole("web:\n    s3cret: 1\n    's3cret': 2"), "repeats a key, at line 6"),
    (whole("s3cret:"), "no settings"),
    (whole("web:\n\timage: s3cret"), "not tabs"),
    (whole('web: {image: "s3cret\\q"}'), "double each backslash"),
    (whole("web: {image: s3cret\u2028}"), "invisible separator, at line 4"),
    (whole("web: {image: s3cret\ud800}"), "control character"),
    (whole("web: {image: !s3cret a}"), "tag"),
    (whole("web: {image: *s3cret}"), "alias"),
    (whole("web: &s3cret {self: *s3cret}"), "alias"),
    (whole("web:\n    image: &a:s3cret a"), "anchor's name"),
    (whole("web: {args: [?s3cret]}"), "starts with"),
    (whole('web: {image: "s3cret\\\n\n    a"}'), "blank line"),
    (whole("web: {<<: s3cret}"), "not a mapping"),
    (whole("web: {image: {{s3cret}}}"), "key that is not text"),
    (whole("web: {}") + "---\ns3cret", "second document"),
    (whole("web: {}").replace("dcloud", "s3cret", 1), "its one placement"),
    (whole("web: {}").replace("dcloud", "s3cret: {}, dcloud", 1), "exactly one placement"),
    (whole("s3cret.web: {}"), "cannot use"),
    (whole(f"web: {{env: [{MEMBER}=s3cret/]}}"), "cannot use"),
    (whole(f"web: {{env: [{MEMBER}={'a' * 64}]}}"), "cannot use"),
    (whole(f"web: {{env: [{MEMBER}]}}"), "cannot use"),
    (whole(f"web: {{env: [{MEMBER}=s3cret]}}\n  s3cret: {{}}"), "the same"),
    (whole(f"web: &web {{env: [{MEMBER}=s3cret]}}\n  db: *web"), "the same"),
    (BOMB, "too large"),
    (f"a: &a {'s3cret' * 5000}\nb: [{'*a, ' * 5000}]", "too large"),
    (CHAIN, "nested"),
    ("[" * 80_000, "nested"),
    ("", "whole SDL"),
]


@pytest.mark.parametrize("env", [ENV, {}], ids=["launch", "registration"])
@pytest.mark.parametrize(("text", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_refusal_names_its_cause_and_quotes_nothing(text, cause, env):
    with pytest.raises(BadInput, match=cause) as refusal:
        sdl.prepare(text, "job:1", env)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("command", "args", "bypasses"),
    [
        (None, ["python", "app.py"], False),
        ([], ["python", "app.py"], False),
        (["/usr/local/bin/leaseguard-pod", "--"], ["app"], False),
        (["tini", "--"], ["leaseguard-pod", "--", "app"], False),
        (["sh", "-c", "setup && exec leaseguard-pod -- app"], None, False),
        (["/bin/bash", "-c"], ["setup\nA=1 './leaseguard-pod' \\\n -- app"], False),
        (["bash"], ["-c", "gosu app leaseguard-pod -- app"], False),
        (["sh", "-c"], ["nohup leaseguard-pod & app"], False),
        (["python", "app.py"], None, True),
        (["echo"], ["leaseguard-pod"], True),
        (["sh", "-c"], ["app"], True),
        (["sh", "-c"], ["# leaseguard-pod -- app\napp"], True),
        (["sh", "-c"], ["chmod +x /bin/leaseguard-pod; app"], True),
        (["leaseguard-pod-old"], None, True),
    ],
)
def test_a_command_bypasses_the_agent_unless_it_runs_it(command, args, bypasses):
    service = json.dumps({"command": command, "args": args})
    text = whole(f"web: &web {service}\n  plain: {{}}\n  copy: {{<<: *web}}")
    assert sdl.bypassing(text) == (["web", "copy"] if bypasses else [])
