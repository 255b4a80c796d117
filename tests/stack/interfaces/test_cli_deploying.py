"""The commands that need the deployer's AWS credentials."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import segno

from leaseguard.admin.push_config import review
from leaseguard.model.errors import BadInput
from leaseguard.runtime.config_file import build_config
from leaseguard.services import aws
from leaseguard.services.settings import CONFIG_KEY
from leaseguard_cli import login
from leaseguard_cli.deploying.stack import find_stack
from leaseguard_local.simulators.akash import OWNER
from leaseguard_local.simulators.akash.addresses import PROVIDER
from leaseguard_local.simulators.runpod import WRITE_KEY
from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import as_toml, logged_in, run
from tests.harness.pods import Backend
from tests.harness.world import GAS, HOUR, IN_MEMORY, MINUTE

gateway = pytest.fixture(logged_in, autouse=True)
ROOT = "/leaseguard/leaseguard"


@pytest.fixture
def push(world, monkeypatch):
    def push(flags="", code=0):
        Path("leaseguard.toml").write_text(as_toml(world.settings))
        for name, secret in world.secrets.items():
            monkeypatch.setenv(name, secret)
        return run(f"config push {flags}", code)

    return push


def stored(world):
    found = aws.client("ssm").get_parameters_by_path(Path=ROOT, Recursive=True, WithDecryption=True)
    parameters = {p["Name"].removeprefix(ROOT): p["Value"] for p in found["Parameters"]}
    return world.deployment.stack.guard.config, parameters


def test_a_push_shows_what_changes_and_never_a_secret(world, push):
    assert "Nothing changes" in push().out
    before = stored(world)
    world.settings["accounts"]["render"]["low_runway"] = "6h"
    world.secrets["RUNPOD_WRITE_KEY"] = "rpa_rotated"
    assert push("--dry-run").out.splitlines() == [
        '~ accounts.render.low_runway = "12h" -> "6h"',
        "~ accounts.render.write_key = (a secret) -> (another secret)",
        "Nothing was stored.",
    ]
    assert stored(world) == before
    assert "rpa_" not in push("--json").out
    config, parameters = stored(world)
    assert parameters["/write/accounts.render.write_key"] == "rpa_rotated"
    assert "rpa_" not in config.model_dump_json()


def test_a_push_removes_its_own_unused_secrets_after_asking(world, push):
    ssm = aws.client("ssm")
    ssm.put_parameter(Name=f"{ROOT}/read/mine", Value="mine", Type="String")
    world.cleanup.callback(ssm.delete_parameter, Name=f"{ROOT}/read/mine")
    accounts = world.settings["accounts"]
    accounts["farm"] = accounts.pop("render") | {"key": f"ssm:{ROOT}/read/accounts.render.key"}
    del world.settings["alerts"]
    before = stored(world)
    assert "Account render is no longer watched" in push(code=4).err
    assert stored(world) == before
    push("--yes")
    assert sorted(stored(world)[1]) == [
        "/read/accounts.farm.key",
        "/read/accounts.render.key",
        "/read/mine",
        "/write/accounts.farm.write_key",
    ]
    assert "Nothing changes" in push().out


def test_a_push_asks_before_it_ends_a_protection_or_the_top_ups(world, push):
    world.configure(agents={"top_up": {}}, render={"protect": ["db-*", "notebook"]})
    agents, render = world.settings["accounts"].values()
    render["protect"].append("more")
    push()
    render["protect"].remove("db-*")
    del agents["top_up"]
    said = push(code=4).said
    assert "no longer protected from its rules: db-*." in said
    assert "agents are no longer topped up" in said


@pytest.mark.parametrize(
    ("secret", "fix"), [(" ", "is not set"), ("hooks.slack.com", "https://"), ("x" * 5000, "4096")]
)
def test_one_wrong_secret_stores_nothing(world, push, secret, fix):
    before = stored(world)
    world.secrets |= {"RUNPOD_READ_KEY": "rpa_rotated", "SLACK_HOOK": secret}
    said = push(code=2).err
    assert ("alerts.slack: " in said, fix in said, stored(world)) == (True, True, before)


def test_a_webhook_secret_that_cannot_be_decoded_is_refused(world, push):
    world.endpoint(("alerts", "webhook"), Backend())
    world.secrets["HOOK_SECRET"] = "a" * 33
    assert "openssl rand" in push(code=2).err


def test_a_push_strands_no_job(world, push):
    world.endpoint(("hooks", "backup"), Backend())
    world.batch()
    world.service("unlimited", "render")
    world.service(snapshot={"hook": "backup"})
    world.batch("done", account="agents")
    world.call("POST", "/jobs/done/finish")
    before, whole = stored(world), world.settings
    agents, render = whole["accounts"].values()
    watched = {key: value for key, value in render.items() if key != "write_key"}
    for change, named in [
        ({"accounts": {"agents": agents}}, "accounts.render is dropped: render-1, unlimited"),
        ({"accounts": {"agents": render, "render": agents}}, "another provider: agent-1\n"),
        (
            {"accounts": {"agents": agents | {"owner": PROVIDER}, "render": render}},
            "owner: agent-1",
        ),
        ({"accounts": {"agents": agents, "render": watched}}, "way to write: render-1\n"),
        ({"hooks": {}}, "hooks.backup is dropped: agent-1\n"),
    ]:
        world.settings = whole | change
        assert named in push("--yes", 4).err
    assert stored(world) == before


@pytest.mark.parametrize(
    "wallet",
    [
        {"endpoints": ["http://127.0.0.1:9", "https://chain.invalid"], "top_up": {}},
        {"signer": None, "console_key": "env:SLACK_HOOK", "console_endpoint": "https://c.invalid"},
    ],
)
def test_a_push_gives_a_local_stack_no_way_to_write_beyond_loopback(world, push, wallet):
    """No pass runs, so these host names are never resolved."""
    accounts = world.settings["accounts"]
    accounts["agents"] = {k: v for k, v in (accounts["agents"] | wallet).items() if v is not None}
    accounts["real"] = accounts["render"] | {"endpoint": "https://api.invalid", "orphans": "close"}
    assert push("--yes").said.count("leaseguard local --allow-writes") == 2
    config, parameters = stored(world)
    assert [name for name, each in config.accounts.items() if each.can_write] == ["render"]
    assert [name for name in parameters if "/write/" in name] == [
        "/write/accounts.render.write_key"
    ]

    other = replace(find_stack("leaseguard"), loopback_only=False)
    with mock.patch("leaseguard_cli.deploying.config.find_stack", return_value=other):
        assert "+ accounts.real.write_key" in push("--dry-run").out


def test_a_signer_needs_the_stacks_key(world):
    guard = world.deployment.stack.guard
    guard.environment["SIGNING_KEY"] = ""
    with pytest.raises(BadInput, match=r"agents\.signer: .* set AkashSigner to true"):
        review(guard, build_config(world.settings))


def test_a_stored_config_that_cannot_be_read_is_one_line_and_a_push_fixes_it(world, push):
    bucket = world.deployment.stack.resources["Bucket"]
    aws.client("s3").put_object(Bucket=bucket, Key=CONFIG_KEY, Body=b'{"added_later": 1}')
    for command in ("doctor", "akash grants"):
        assert "`leaseguard config push` again" in run(command, 3).err
    push()
    assert "up to $100,000.00 of its ACT" in run("akash grants").said


def test_a_missing_stack_is_named():
    assert "no stack other in us-east-1" in run("doctor --stack other", 5).err


def test_open_prints_a_link_whose_device_is_listed_and_can_be_revoked(gateway):
    printed = run("open phone --scope jobs --for 7d").out
    (url,) = re.findall(r"http\S+", printed)
    drawing = io.StringIO()
    segno.make(url, error="l", micro=False).terminal(drawing, compact=True)
    assert all(line.rstrip() in printed for line in drawing.getvalue().splitlines())

    device = gateway.world.call("POST", "/sign-ins/redeem", {"code": url.partition("#")[2]})
    assert re.search(r"phone +jobs .* 2027-01-19", run("tokens list").out, flags=re.S)
    run(f"tokens revoke {device['id']} --yes")
    assert "phone" not in run("tokens list").out
    assert "90d at most" in run("open --for 91d", 2).err


def test_the_first_token_is_saved_privately_and_then_just_works(gateway, monkeypatch):
    monkeypatch.delenv("LEASEGUARD_URL")
    monkeypatch.delenv("LEASEGUARD_TOKEN")
    assert "lg_" not in run("tokens create me --scope admin --save --json").said
    saved = json.loads(login.path().read_text())
    assert login.path().stat().st_mode & 0o777 == 0o600
    assert saved["url"] == gateway.world.deployment.stack.api
    # This is the same API on the test's clock.
    login.save(login.Login(url=gateway.api, token=saved["token"]))

    assert "replaces the token" in run("tokens create again --save", 4).err
    reader = run("tokens create dashboard --json").json
    names = {token["name"] for token in run("tokens list --json").json["tokens"]}
    assert names == {"local", "me", "dashboard"}

    monkeypatch.setenv("LEASEGUARD_URL", reader["url"])
    monkeypatch.setenv("LEASEGUARD_TOKEN", reader["token"])
    assert "scope is read" in run("hold on", 6).err
    assert "lg_" not in run(f"tokens revoke {reader['token']} --stack leaseguard", 5).err
    assert "dashboard" in run(f"tokens revoke {reader['id']} --stack leaseguard", 4).err
    run(f"tokens revoke {reader['id']} --stack leaseguard --yes")
    assert "revoked" in run("jobs", 6).err


def test_grants_shows_what_is_granted_and_the_commands_that_grant_it(world):
    world.configure(agents={"top_up": {"daily_limit_usd": 10}})
    world.akash.revoke(world.address, "close")
    ran = run("akash grants")
    assert all(words in ran.said for words in ("close not granted", "up to $300.00 of its ACT"))
    flags = f" --from {OWNER} --chain-id akashnet-2 {GAS}"
    to = world.address
    assert re.findall(rf"^  akash tx (\w+ grant .*){flags}$", ran.out, flags=re.M) == [
        f"authz grant {to} generic --msg-type /akash.deployment.v1beta4.MsgCloseDeployment",
        f"authz grant {to} deposit --scope deployment --spend-limit 300000000uact",
        f"feegrant grant {to} --spend-limit 5000000uakt",
    ]

    world.akash.grant_fees(to, 1000)
    (wallet,) = run("akash grants --json").json["accounts"]
    assert [line.split()[3] for line in wallet["grant"][-2:]] == ["revoke", "grant"]
    world.akash.faults.append(Fault("", Response(500)))
    assert "is unknown" in run("akash grants", 3).said


# MiniStack confirms an address by itself, and so without the credentials that protect it.
UNPROTECTED = () if IN_MEMORY else ("e-mail of alerts", "e-mail of alarms")


def doctor(code, flags=""):
    """Returns the problems by subject. The local stack has a new account's Lambda quota."""
    checks = run(f"doctor --json {flags}", code).json["checks"]
    unwell = {c["subject"]: c for c in checks if c["result"] in ("warning", "failed")}
    assert all(check["cure"] for check in unwell.values())
    assert "service-quotas" in unwell.pop("Lambda quota")["cure"]
    for subject in UNPROTECTED:
        assert "a mail scanner" in unwell.pop(subject)["detail"]
    return {subject: f"{c['result']}: {c['detail']} {c['cure']}" for subject, c in unwell.items()}


def test_doctor_on_a_healthy_stack_alerts_each_channel_and_changes_nothing(world):
    backend = world.endpoint(("alerts", "webhook"), Backend())
    pod = world.runpod.create_pod()
    world.passes()
    assert doctor(0, "--no-alert") == {}
    assert (world.emails("Test alert"), world.slack_texts()) == ([], [])

    assert f"Failures: 0. Warnings: {1 + len(UNPROTECTED)}." in run("doctor").out
    assert (len(world.emails("Test alert")), len(world.slack_texts())) == (1, 1)
    assert backend.types()[-1] == "guard.test"
    assert world.runpod.is_billing(pod)
    assert not [r for r in world.runpod.requests if r.method != "GET" and "/nothing" not in r.path]


def test_doctor_gives_the_fix_for_each_failure_at_once(world):
    backend = world.endpoint(("alerts", "webhook"), Backend())
    world.passes()
    world.call("PUT", "/hold", {"on": True})
    world.skip(HOUR)
    for endpoint in (backend, world.slack):
        endpoint.faults.append(Fault("", Response(404)))
    world.akash.revoke(world.address, "close")
    world.akash.set_wallet(0, "uakt", owner=world.address)
    world.runpod.add_key(world.secrets["RUNPOD_READ_KEY"], ["pods:read", "volumes:read"])
    world.runpod.add_key(WRITE_KEY, ["pods:read"])

    found = doctor(1)
    cures = {
        "agents grants": "leaseguard akash grants",
        "agents gas": f"{world.address} 1000000uakt",
        "render key": "billing:read",
        "render write_key": "pods:write",
        "Slack": "new incoming webhook",
        "webhook": "404",
        "hold": "leaseguard hold off",
        "notify": "aws logs tail",
    }
    passes = ("poll_escrow", "reconcile_leases", "tick_budgets", "watch_spend")
    cures |= dict.fromkeys(passes, "set Schedules to ENABLED")
    assert found.keys() == cures.keys()
    assert not [s for s in cures if cures[s] not in found[s] or not found[s].startswith("failed")]


def test_doctor_wakes_a_webhook_that_was_gone(world):
    backend = world.endpoint(("alerts", "webhook"), Backend())
    backend.faults.append(Fault("", Response(410), times=1))
    world.passes()
    run("doctor")
    world.run(MINUTE)
    assert "config.pushed" in backend.types()


def test_doctor_says_when_memory_is_short(world):
    world.passes()
    guard = world.deployment.stack.guard
    guard.table.save(guard.reading("render").replace(rentals=9000))
    assert "PassMemory=512, and keep" in doctor(1, "--no-alert")["memory"]


def test_doctor_tells_whether_keys_are_of_the_right_account(world):
    world.use_console()
    world.passes()
    assert doctor(0, "--no-alert").keys() == {"agents console_key"}  # It has nothing to compare.

    world.runpod.create_pod()
    world.akash.deploy(deposit=10**8)
    assert doctor(0, "--no-alert") == {}

    world.runpod.add_foreign_key(WRITE_KEY)
    world.console.owner = PROVIDER
    found = doctor(1, "--no-alert")
    assert "two accounts" in found["render keys"]
    assert "does not see this wallet" in found["agents console_key"]
    world.console.api_key = "another"
    assert "refuses it (401)" in doctor(1, "--no-alert")["agents console_key"]


@pytest.mark.parametrize("is_organization", [False, True])
def test_with_no_pod_doctor_compares_the_keys_by_their_owners(world, is_organization):
    world.runpod.organization = is_organization
    world.passes()
    assert ("render keys" in doctor(0, "--no-alert")) == is_organization

    world.runpod.add_foreign_key(WRITE_KEY)
    verdict = doctor(int(not is_organization), "--no-alert")["render keys"]
    assert verdict.startswith("warning" if is_organization else "failed: They are of two accounts")


def test_doctor_names_the_role_when_a_key_has_every_scope_and_is_refused(world):
    world.passes()
    for variable in ("RUNPOD_READ_KEY", "RUNPOD_WRITE_KEY"):
        world.runpod.add_key(world.secrets[variable], role="Dev")
    found = doctor(1, "--no-alert")
    assert (found["render key"][:6], found["render write_key"][:7]) == ("failed", "warning")
    assert all("have an Admin make it" in verdict for verdict in found.values())


def test_doctor_sees_a_ringing_alarm(world):
    alarm = {"AlarmName": world.deployment.stack.resources["PauseHasFailed"], "StateReason": "test"}
    aws.client("cloudwatch").set_alarm_state(**alarm, StateValue="ALARM")
    world.cleanup.callback(aws.client("cloudwatch").set_alarm_state, **alarm, StateValue="OK")
    world.passes()

    found = doctor(1, "--no-alert")
    assert "A pause workflow failed" in found["alarm"]
