"""Webhooks, and how the guard reports on itself."""

import time
from itertools import pairwise

import pytest

from leaseguard.model.record import FeedEntry
from leaseguard.store.table import Table
from leaseguard_local.simulators.inbox import Inbox
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.pods import Backend
from tests.harness.world import DAY, HOUR, MINUTE


def webhook(world):
    return world.endpoint(("alerts", "webhook"), Backend())


def test_every_event_reaches_the_webhook_signed_and_in_order(world):
    backend = webhook(world)
    dseqs = [world.akash.deploy(deposit=50_000_000) for _ in range(32)]
    for dseq in dseqs:
        world.service(f"agent-{dseq}", rentals=[dseq])
    world.passes()
    for dseq in dseqs:
        world.akash.provider_close(dseq)
    world.run(MINUTE + 5)
    assert [call["data"] for call in backend.calls] == world.events()
    lost = [call for call in backend.calls if call["type"] == "job.lost"]
    assert sorted(call["data"]["evidence"]["rental"] for call in lost) == sorted(dseqs)
    assert (lost[0]["version"], lost[0]["id"]) == (1, f"evt_{lost[0]['data']['id']}")


def test_a_webhook_that_is_down_for_a_day_is_reported_and_loses_nothing(world):
    backend = webhook(world)
    backend.faults.append(Fault("", Response(503), skip=1))
    world.forgotten_pod()
    world.run(2 * MINUTE)
    assert len(world.emails("long running")) == 1
    world.skip(DAY)
    world.run(MINUTE)
    assert "it answered 503" in world.emails("channel down")[0].body

    backend.faults.clear()
    world.skip(HOUR)
    world.run(3 * MINUTE)
    assert [call["data"] for call in backend.calls] == world.events()
    assert not world.findings("channel_down")


def times_tried(world, answer, minutes):
    backend, began, times = webhook(world), time.time(), []
    backend.faults.append(Fault("", answer, before=lambda: times.append(time.time() - began)))
    world.disabled = set(world.deployment.stack.scheduled) - {"Notify"}
    world.run(minutes * MINUTE)
    return times


def test_a_failing_webhook_is_tried_less_and_less_often_and_at_least_hourly(world):
    waits = [later - at for at, later in pairwise(times_tried(world, Response(500), 300))]
    assert waits == sorted(waits)
    assert (waits[0] <= MINUTE, waits[-1], len(waits) < 16) == (True, HOUR, True)


@pytest.mark.parametrize("asked", ["600", "Tue, 12 Jan 2027 09:11:00 GMT"])
def test_a_webhook_that_asks_for_a_wait_gets_it(world, asked):
    first, second = times_tried(world, Response(429, headers={"retry-after": asked}), 13)
    assert 600 <= second - first <= 660


@pytest.mark.parametrize("asked", ["soon", "-5", "9" * 400])
def test_a_wait_that_makes_no_sense_is_ignored(world, asked):
    assert len(times_tried(world, Response(503, headers={"retry-after": asked}), 3)) > 1


def test_a_webhook_that_is_gone_is_left_alone_until_a_push(world):
    backend = webhook(world)
    backend.faults.append(Fault("", Response(410), times=1))
    world.run(2 * MINUTE)
    assert "to stop calling" in world.emails("channel down")[0].body
    world.skip(DAY)
    world.run(MINUTE)
    assert len(backend.requests) == 1

    world.configure(render={"low_runway": "6h"})
    world.run(2 * MINUTE + 5)
    assert [call["data"] for call in backend.calls] == world.events()


def test_a_new_webhook_is_not_sent_the_past(world):
    world.batch("before")
    world.run(5)
    backend = webhook(world)
    world.batch("after")
    world.run(5)
    assert backend.types() == ["config.pushed", "job.admitted"]
    assert backend.calls[1]["data"]["job"] == "after"


@pytest.mark.slow
def test_ten_thousand_findings_are_a_handful_of_emails(deployment, world):
    del world.settings["accounts"]["agents"]
    world.configure()
    world.runpod.postpaid, world.disabled = True, set(deployment.stack.scheduled) - {"Notify"}
    world.slack.faults.append(Fault("", Response(500)))
    world.cleanup.enter_context(deployment.with_variables(PASS_MEMORY=512))
    count = 10_000 if deployment.table else 300
    for _ in range(count):
        world.forgotten_pod()
    writes = []

    def ring_midway(function, operation, _):
        if (function, operation) == ("ReconcileLeases", "TransactWriteItems"):
            writes.append(operation)
            if len(writes) % 10 == 0:
                world.invoke("Notify")

    deployment.before_call = ring_midway
    world.invoke("ReconcileLeases")
    world.run(60 * MINUTE)
    world.slack.faults.clear()
    world.run(3 * MINUTE)
    emails = world.emails("long running")
    assert len(world.slack_texts()) == len(emails) <= 4
    assert f"({count})" in emails[-1].subject


def test_a_stack_that_watches_nothing_says_so(world):
    world.settings["accounts"] = {}
    world.configure()
    world.passes()
    assert "watches nothing" in world.emails("unwatched")[0].body
    assert [finding["kind"] for finding in world.findings()] == ["unwatched"]


def test_the_heartbeat_stops_when_any_pass_does(world):
    monitor = world.cleanup.enter_context(Inbox())
    world.secrets["HEARTBEAT"], world.settings["alerts"]["heartbeat"] = monitor.url, "env:HEARTBEAT"
    world.configure()
    world.run(2 * MINUTE)
    assert len(monitor.received) == 2
    world.disabled.add("TickBudgets")
    world.skip(6 * MINUTE)
    world.run(2 * MINUTE)
    assert len(monitor.received) == 2


def test_a_query_that_sees_only_a_part_of_a_transaction_skips_no_event(world, monkeypatch):
    under, torn = Table.under, []

    def torn_once(table, kind, *keys, **options):
        entries = under(table, kind, *keys, **options)
        if kind is FeedEntry and len(entries) > 2 and not torn:
            torn.append(entries.pop(1))
        return entries

    for number in range(3):
        world.batch(f"render-{number}")
    whole = [event["id"] for event in world.events()]
    monkeypatch.setattr(Table, "under", torn_once)
    first = world.call("GET", "/events")
    rest = world.call("GET", "/events", after=first["next"])
    assert torn
    assert [event["id"] for event in (*first["events"], *rest["events"])] == whole


def test_no_library_logs_a_url_at_lambdas_default_level(world, caplog):
    caplog.set_level("INFO")
    world.akash.deploy(deposit=300_000)
    world.run(2 * MINUTE)
    assert world.slack_texts()
    assert [each.message for each in caplog.records if "http://" in each.message] == []
