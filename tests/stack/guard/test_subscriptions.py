"""SNS takes a message that nobody will get, and a mail scanner can unsubscribe an address."""

from urllib.parse import quote

import pytest

from leaseguard_local.simulators.inbox import Inbox
from leaseguard_local.simulators.server import Fault, Response
from tests.cli.driver import logged_in, run
from tests.harness.world import HOUR, IN_MEMORY, MINUTE
from tests.stack.rentals.test_leaks import one_orphan, sit_out_the_notice

gateway = pytest.fixture(logged_in, autouse=True)
pytestmark = pytest.mark.skipif(not IN_MEMORY, reason="MiniStack confirms every address by itself")


@pytest.fixture
def sns(world):
    sns = world.deployment.stand_ins["sns"]
    sns.set_up_by_clicks()
    return sns


def without_slack(world):
    del world.settings["alerts"]["slack"]
    world.configure()


def subscribe_again(sns):
    run("email subscribe")
    return run("email confirm", typed="".join(f"{link}\n" for link in sns.links))


def doctor_on(subject):
    checks = run("doctor --json --no-alert", (0, 1)).json["checks"]
    return next(check for check in checks if check["subject"] == subject)


@pytest.mark.slow
def test_no_rule_closes_until_somebody_hears_and_has_had_the_whole_notice(world, sns):
    without_slack(world)
    world.passes()
    sns.scan_mail()
    _, orphan = one_orphan(world)
    sit_out_the_notice(world)
    world.run(10 * MINUTE)
    assert world.akash.is_open(orphan)
    assert "nobody hears them" in world.findings("channel_down")[0]["message"]
    assert doctor_on("e-mail of alerts")["result"] == "failed"

    subscribe_again(sns)
    world.run(9 * MINUTE)
    assert "will close it" in world.emails("orphan")[-1].body
    assert world.akash.is_open(orphan)
    world.run(5 * MINUTE)
    assert not world.akash.is_open(orphan)
    assert not world.findings("channel_down")


def test_a_limit_holds_meanwhile_and_its_news_waits_for_a_reader(world, sns):
    without_slack(world)
    sns.scan_mail()
    world.batch(cap="150")
    pod = world.pod(age_seconds=4 * HOUR)
    world.run(6 * MINUTE)
    assert (world.runpod.is_billing(pod), world.emails()) == (False, [])

    subscribe_again(sns)
    world.run(6 * MINUTE)
    assert world.emails("budget exceeded")
    assert world.emails("has spent over")


@pytest.mark.parametrize("slack_works", [True, False])
def test_slack_is_enough_while_it_works(world, sns, slack_works):
    if not slack_works:
        world.slack.faults.append(Fault("", Response(404, b"no_service")))
    sns.scan_mail()
    _, orphan = one_orphan(world)
    world.run(15 * MINUTE)
    assert world.akash.is_open(orphan) != slack_works
    assert any("reach only your chats" in text for text in world.slack_texts()) == slack_works


def test_a_spend_alert_for_email_alone_goes_to_slack_instead(world, sns):
    sns.scan_mail()
    world.runpod.create_pod(cost="48", age_seconds=2 * HOUR)
    world.passes()
    assert any("has spent over $50" in text for text in world.slack_texts())


def test_the_heartbeat_stops_when_nobody_hears(world, sns):
    monitor = world.cleanup.enter_context(Inbox())
    world.secrets["HEARTBEAT"], world.settings["alerts"]["heartbeat"] = monitor.url, "env:HEARTBEAT"
    without_slack(world)
    world.run(2 * MINUTE)
    sns.scan_mail()
    world.run(5 * MINUTE)
    beats = len(monitor.received)
    world.run(3 * MINUTE)
    assert len(monitor.received) == beats > 0


def test_alarms_with_no_reader_are_told_as_an_alert(world, sns):
    sns.scan_mail("Alarms")
    world.run(3 * MINUTE)
    assert "nobody would hear if the guard stopped" in world.emails("channel down")[0].body


@pytest.mark.slow
def test_an_address_that_the_command_confirmed_outlasts_a_scanner(world, sns):
    assert doctor_on("e-mail of alarms")["result"] == "warning"
    assert "alerts are confirmed" in subscribe_again(sns).said
    for topic in ("Alerts", "Alarms"):
        sns.scan_mail(topic)
    assert {doctor_on(f"e-mail of {name}")["result"] for name in ("alerts", "alarms")} == {"ok"}
    assert "already gets the alarms" in run("email subscribe").said


def test_a_link_is_taken_wrapped_and_refused_cut_or_foreign(sns):
    run("email subscribe")
    alerts, _ = sns.links
    assert "put it in quotes" in run(f"email confirm {alerts.partition('&')[0]}", 2).said
    assert "not for stack" in run(f"email confirm {alerts.replace(':sns:', ':sns:x')}", 2).said
    assert "may have expired" in run(f"email confirm {alerts.replace('Token=', 'Token=0')}", 2).said

    said = run(f"email confirm https://filter.example/?url={quote(alerts, safe='')}&data=1").said
    assert "The alerts are confirmed. The link for the alarms is still" in said
