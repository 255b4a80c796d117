"""Slack, ntfy, Discord and Telegram, judged by what their simulators would show a reader."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leaseguard.alerts.rules import posts
from leaseguard.model.chat import TITLES
from leaseguard.model.config import Alerts
from leaseguard.model.errors import BadInput
from leaseguard.model.finding import Notice
from leaseguard_local.simulators.chats import DiscordHook, NtfyTopic, SlackHook, TelegramBot
from leaseguard_local.simulators.server import Fault, Request, Response
from tests.cli.driver import run
from tests.harness.pods import Backend
from tests.harness.world import DAY, HOUR, MINUTE

NASTY = "@everyone <!here> [x](http://e.example) ||a|| *b* <b>&amp; `c` @durov"


@pytest.fixture
def chats(world):
    return world.use_every_chat()


def tell(world, count, **more):
    with world.deployment.as_deployer():
        for number in range(count):
            world.deployment.stack.guard.tell(Notice(subject=f"No. {number}", body="Hi", **more))
    world.timeline.after(0, world._drain_chat_queue)


def link(world, query=""):
    return f"{world.deployment.stack.guard.api_url}/{query}"


def test_an_alert_reaches_every_channel_as_text_and_links_to_its_subject(world, chats):
    backend = world.endpoint(("alerts", "webhook"), Backend())
    pod = world.forgotten_pod(name=NASTY)
    world.run(MINUTE + 10)
    address = link(world, f"?account=render&rental={pod}")
    assert world.emails("long running")[0].body.endswith(f"\nOpen: {address}")
    assert [c["data"]["link"] for c in backend.calls if c["type"] == "finding.opened"] == [address]
    for name, chat in chats.items():
        (shown,) = chat.shown
        assert NASTY in shown.text, name
        assert address in shown.text or shown.opens == address, name
        assert (shown.mentions, shown.is_formatted, shown.has_preview) == ((), False, False), name
    assert chats["ntfy"].shown[0].priority == "default"


def test_an_urgent_alert_has_high_priority_and_a_pager_can_filter_on_it(world, chats):
    world.call("PUT", "/hold", {"on": True})
    world.run(MINUTE + 10)
    (shown,) = chats["ntfy"].shown
    assert (shown.priority, shown.opens) == ("high", link(world, "?account=guard&kind=hold"))
    world.call("PUT", "/hold", {"on": False})
    world.run(MINUTE + 10)
    assert [each.priority for each in chats["ntfy"].shown] == ["high", "default"]


def test_a_long_digest_fits_each_chat_and_keeps_its_link(world, chats):
    pods = [world.forgotten_pod(name="\U0001f680*_" * 20) for _ in range(45)]
    world.run(MINUTE + 10)
    address = link(world, "?account=render&kind=long_running")
    assert world.emails("long running")[0].body.count("&rental=") == 40
    for name, chat in chats.items():
        (shown,) = chat.shown
        assert any(pod in shown.text for pod in pods), name
        assert address in shown.text or shown.opens == address, name


def test_a_burst_keeps_to_each_pace_and_nothing_is_lost_or_repeated(world, chats):
    tell(world, 70)
    world.run(30 * MINUTE)
    for name, chat in chats.items():
        assert (len(chat.shown), chat.too_fast) == (70, 0), name
        assert len({each.text.partition("\n")[0] for each in chat.shown}) == 70, name


def test_ntfy_keeps_some_of_its_daily_allowance_for_urgent_alerts(world, chats):
    world.disabled = set(world.deployment.stack.scheduled)
    for _ in range(11):
        tell(world, 19)
        world.run(5 * MINUTE)
    tell(world, 1, urgent=True)
    world.run(5 * MINUTE)
    assert [each.priority for each in chats["ntfy"].shown] == ["default"] * 200 + ["high"]
    world.skip(DAY)
    world.run(5 * MINUTE)
    assert len(chats["ntfy"].shown) == 210


@pytest.mark.parametrize("dead", TITLES)
def test_a_dead_chat_is_reported_once_and_catches_up(world, chats, dead):
    chats[dead].faults.append(Fault("", Response(404)))
    world.forgotten_pod()
    world.run(13 * MINUTE)
    (email,) = world.emails("not taking")
    assert (f"{TITLES[dead]} answered 404" in email.body, "secret" in email.body) == (True, False)
    assert {name: len(chat.shown) for name, chat in chats.items()} == {
        name: 0 if name == dead else 2 for name in chats
    }
    chats[dead].faults.clear()
    world.run(3 * MINUTE)
    assert [len(chat.shown) for chat in chats.values()].count(2) == 3
    (late,) = chats[dead].shown
    assert ("long running" in late.text, "was delayed" in late.text) == (True, True)


def test_a_chat_that_hangs_is_asked_once_in_a_while_and_delays_no_other(world, chats):
    world.disabled = set(world.deployment.stack.scheduled)
    chats["slack"].faults.append(Fault("", drop=True, delay_seconds=5))
    began = time.time()
    tell(world, 3)
    world.run(20)
    assert [len(chat.shown) for chat in chats.values()] == [0, 3, 3, 3]
    world.run(20 * MINUTE)
    assert len(chats["slack"].requests) <= (time.time() - began) / 100
    assert "gave no answer" in world.emails("Slack is not taking")[0].body


def test_a_chat_that_asks_for_a_pause_gets_it(world, chats):
    world.disabled = set(world.deployment.stack.scheduled)
    chats["discord"].faults.append(Fault("", Response(429, {}, {"retry-after": "400"}), times=1))
    tell(world, 3)
    world.run(390)
    assert len(chats["discord"].requests) == 1
    world.run(HOUR)
    assert len(chats["discord"].shown) == 3


def test_doctor_tests_each_chat(world, chats):
    world.passes()
    world.settings["alerts"]["telegram"]["chat"] = 42
    world.configure()
    with world.deployment.as_deployer():
        said = " ".join(run("doctor", (0, 1)).said.split())
    assert [len(chat.shown) for chat in chats.values()] == [1, 1, 1, 0]
    assert "Telegram answered 400. Check the bot's token and the chat's number" in said
    assert "secret" not in said


@pytest.mark.parametrize(
    ("variable", "typed", "fix"),
    [
        ("NTFY_TOPIC", "https://ntfy.example/", "with its topic"),
        ("NTFY_TOPIC", "my-secret-topic", "https://"),
        ("DISCORD_HOOK", "https://discord.example/channels/1/secret", "/webhooks/ID/TOKEN"),
        ("TELEGRAM_TOKEN", "bot110:secret", "BotFather"),
    ],
)
def test_a_secret_of_the_wrong_shape_is_refused_with_the_fix(world, chats, variable, typed, fix):
    world.secrets[variable] = typed
    with pytest.raises(BadInput, match=fix) as refusal:
        world.configure()
    assert "secret" not in str(refusal.value)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*NASTY.split(), "\U0001f680", "\\", "\n", ". ", "`leaseguard x`"])),
    st.sampled_from([1, 40, 3000]),
)
def test_any_text_is_taken_by_every_chat_and_mentions_nobody(words, times):
    body = f"Pod {' '.join(words * times)}\n\nOpen: https://guard.example/?job=a_b_c"
    settings = Alerts(telegram={"token": "env:T", "chat": TelegramBot.CHAT})
    kinds = (SlackHook, NtfyTopic, DiscordHook, TelegramBot)
    for name, chat in zip(TITLES, (kind() for kind in kinds), strict=True):
        content, headers = posts.of(name, Notice(subject="Subject", body=body), settings)
        sent = content.encode() if isinstance(content, str) else Response(body=content).payload
        path = f"/bot{TelegramBot.TOKEN}/sendMessage"
        assert chat.answer(Request("POST", path, {}, headers or {}, sent)).status == 200
        (shown,) = chat.shown
        assert (shown.mentions, shown.is_formatted, "Pod" in shown.text) == ((), False, True)
        assert "/?job=a_b_c" in (shown.opens or shown.text)
