"""Promise 7: a dead guard raises an alarm. The template's alarms run on the handlers' metrics."""

import pytest

from leaseguard_local.simulators.inbox import Inbox
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.cloudwatch import CloudWatch
from tests.harness.world import HOUR, MINUTE

EACH_MINUTE = ["PollEscrow", "ReconcileLeases", "TickBudgets", "TryKeys", "Notify"]
PASSES = [*EACH_MINUTE, "WatchSpend"]
TIMEOUT = 180


@pytest.fixture
def cloudwatch(world, monkeypatch, capsys):
    world.tolerate_failures = True
    cloudwatch = CloudWatch(world, monkeypatch, capsys)
    world.run(5 * MINUTE + 1)
    return cloudwatch


def down(names):
    return {f"{name}IsDown" for name in names}


def fail(world, *functions):
    def refuse(function, _operation, _parameters):
        if function in functions:
            raise OSError("AWS is out of reach")

    world.deployment.before_call = refuse


@pytest.mark.slow
def test_none_rings_on_a_healthy_stack_and_each_pass_that_stops_is_missed(world, cloudwatch):
    assert cloudwatch.ringing() == set()
    assert not [
        metric for metric, points in cloudwatch.points.items() if points and "/" not in metric[0]
    ]
    world.disabled.update(PASSES)
    world.run(6 * MINUTE)
    assert cloudwatch.ringing() == down(EACH_MINUTE)
    world.run(9 * MINUTE)
    assert cloudwatch.ringing() == down(PASSES)


@pytest.mark.parametrize("seconds", [0, TIMEOUT])
def test_each_pass_that_keeps_failing_or_timing_out_rings(world, cloudwatch, seconds):
    cloudwatch.run_seconds = dict.fromkeys(PASSES, seconds)
    fail(world, *PASSES)
    world.run(6 * MINUTE)
    assert cloudwatch.ringing() == down(EACH_MINUTE)
    world.run(9 * MINUTE)
    assert cloudwatch.ringing() == down(PASSES)


def test_passes_that_are_slow_and_fail_once_ring_nothing(world, cloudwatch):
    world.run(4 * MINUTE)
    cloudwatch.run_seconds = dict.fromkeys(PASSES, TIMEOUT - 1)
    for minute in range(16):
        fail(world, *(PASSES if minute == 0 else ()))
        world.run(MINUTE)
        assert cloudwatch.ringing() == set()


def test_a_plain_count_of_errors_would_miss_a_pass_that_times_out(world, cloudwatch):
    """This shows that the CloudWatch model has the behaviour that the alarms work around."""
    plain = {
        "Namespace": "AWS/Lambda",
        "MetricName": "Errors",
        "Dimensions": [{"Name": "FunctionName", "Value": {"Ref": "PollEscrow"}}],
        "Statistic": "Sum",
        "Period": 300,
        "EvaluationPeriods": 1,
        "ComparisonOperator": "GreaterThanOrEqualToThreshold",
        "Threshold": 3,
        "TreatMissingData": "notBreaching",
    }
    cloudwatch.run_seconds["PollEscrow"] = TIMEOUT
    fail(world, "PollEscrow")
    world.run(10 * MINUTE)
    assert cloudwatch.ringing({"plain": plain}) == set()


def test_a_workflow_that_fails_rings(world, cloudwatch):
    world.batch()
    world.pod(age_seconds=62 * MINUTE)
    fail(world, "Pause")
    world.run(6 * MINUTE)
    assert cloudwatch.ringing() == {"PauseHasFailed"}


def test_a_resume_that_fails_rings(world, cloudwatch):
    world.batch()
    pod = world.pod(volume=10)
    world.passes()
    world.runpod.stop_pod(pod)
    world.passes()
    fail(world, "Resume")
    world.call("POST", "/jobs/render-1/resume")
    world.run(6 * MINUTE)
    assert cloudwatch.ringing() == {"ResumeHasFailed"}


def test_a_sweep_that_fails_twice_rings(world, cloudwatch):
    fail(world, "SweepBucket")
    for rings in (False, True):
        world.skip(HOUR)
        world.run(0)
        assert ("SweepHasFailed" in cloudwatch.ringing()) == rings


@pytest.mark.parametrize("cause", ["Slack is down", "the sender crashes"])
def test_slack_that_falls_behind_rings_until_it_has_caught_up(world, cloudwatch, cause):
    if cause == "Slack is down":
        world.slack.faults.append(Fault("", Response(500)))
    else:
        fail(world, "PostChats")
    world.forgotten_pod()
    world.run(10 * MINUTE)
    assert cloudwatch.ringing() == set()
    world.run(7 * MINUTE)
    assert cloudwatch.ringing() == {"ChatIsBehind"}
    world.slack.faults.clear()
    fail(world)
    world.run(3 * MINUTE)
    assert cloudwatch.ringing() == set()


@pytest.mark.slow
def test_a_webhook_that_falls_behind_rings_until_it_has_caught_up(world, cloudwatch):
    webhook = world.endpoint(("alerts", "webhook"), Inbox())
    webhook.faults.append(Fault("", Response(500)))
    world.service()
    world.run(17 * MINUTE)
    assert cloudwatch.ringing() == {"ChannelIsBehind"}
    webhook.faults.clear()
    world.run(25 * MINUTE)
    assert cloudwatch.ringing() == set()


def test_email_that_falls_behind_rings(world, cloudwatch):
    def refuse(_function, operation, _parameters):
        if operation == "Publish":
            raise OSError("SNS is down")

    world.deployment.before_call = refuse
    world.forgotten_pod()
    world.run(MINUTE + 5)
    world.skip(15 * MINUTE)
    world.run(MINUTE)
    assert "ChannelIsBehind" in cloudwatch.ringing()
