"""Promise 7: people get one alert for a problem, and reminders while it lasts."""

import time

from leaseguard.services import aws
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import DAY, HOUR, MINUTE


def subjects(world):
    return [email.subject.removeprefix("[leaseguard] ") for email in world.emails()]


def test_a_finding_opens_reminds_and_resolves(world):
    world.runpod.set_serverless_rate("0.5")
    world.run(3 * MINUTE)
    world.skip(DAY)
    world.run(2 * MINUTE)
    world.runpod.set_serverless_rate(0)
    world.run(2 * MINUTE)
    assert subjects(world) == [
        "unexplained spend on render",
        "Reminder: unexplained spend on render",
        "Resolved: unexplained spend on render",
    ]
    world.skip(2 * DAY)
    world.run(MINUTE)
    assert len(world.emails()) == len(world.slack_texts()) == 3


def test_an_urgent_finding_reminds_each_hour(world):
    world.runpod.expire_key(world.secrets["RUNPOD_READ_KEY"])
    world.run(2 * MINUTE)
    world.skip(HOUR)
    world.passes()
    assert subjects(world)[-1] == "URGENT: Reminder: unreadable on render"


def test_a_stream_of_news_becomes_a_few_digests_and_loses_none(world):
    world.configure(render={"spend": {"email_usd": 500}})
    for _ in range(8):
        world.forgotten_pod()
        world.passes()
        world.skip(10)
    assert len(world.emails()) == 3
    world.run(5 * MINUTE)
    assert subjects(world)[3:] == ["long running on render (8)"]


def test_slack_catches_up_and_delays_no_email(world):
    world.slack.faults.append(Fault("", Response(500)))
    world.forgotten_pod()
    world.run(3 * MINUTE)
    assert (len(world.emails()), world.slack_texts()) == (1, [])
    world.slack.faults.clear()
    world.run(2 * MINUTE)
    assert len(world.slack_texts()) == 1


def test_a_notice_that_sns_refuses_is_sent_later(world):
    def refuse(_function, operation, _):
        if operation == "Publish" and not world.failures:
            raise OSError("SNS is down")

    world.tolerate_failures, world.deployment.before_call = True, refuse
    world.forgotten_pod()
    world.run(2 * MINUTE)
    assert (len(world.failures), len(world.emails())) == (1, 1)


def test_a_damaged_event_holds_up_no_other(world):
    world.invoke("Notify")
    table = world.deployment.stack.resources["Table"]
    for number in range(50):
        key = {"pk": {"S": "outbox#"}, "sk": {"S": f"#0000-{number}#"}}
        item = key | {"format": {"N": "1"}, "revision": {"N": "1"}, "data": {"S": "{]"}}
        aws.client("dynamodb").put_item(TableName=table, Item=item)
    world.forgotten_pod()
    world.run(MINUTE + 5)
    assert subjects(world) == ["long running on render"]


def test_a_pods_name_stays_text(world):
    world.forgotten_pod(name="<!channel> &\nWhat to do: \x1b[2J")
    world.passes()
    assert "&lt;!channel&gt; &amp; What to do:  [2J" in world.slack_texts()[0]
    assert world.emails()[0].body.count("\nWhat to do") == 1


def test_a_run_of_losses_is_told_as_it_happens(world):
    dseqs = [world.akash.deploy(deposit=50_000_000) for _ in range(5)]
    world.inventory("agents", dseqs)
    world.run(10)
    for dseq in dseqs:
        world.akash.owner_close(dseq)
        world.run(MINUTE)
    assert len(world.emails("lost")) == 5


def test_an_account_that_is_dropped_stops_reminding(world):
    world.runpod.set_serverless_rate("0.5")
    world.passes()
    del world.settings["accounts"]["render"]
    world.configure()
    world.passes()
    world.skip(3 * DAY)
    world.run(2 * MINUTE)
    assert len(world.emails()) == 1


def test_many_digests_go_out_slower_than_sns_allows_an_address(world):
    keys = {f"KEY_{number}": f"wrong-{number}" for number in range(12)}
    world.secrets |= keys
    like = world.settings["accounts"]["render"]
    world.configure(**{name.lower(): like | {"key": f"env:{name}"} for name in keys})
    sent = []
    world.deployment.before_call = lambda _, call, __: (
        call == "Publish" and sent.append(time.time())
    )
    world.passes()
    assert len(sent) >= 12
    assert all(later - first >= 2 for first, later in zip(sent, sent[10:], strict=False))
