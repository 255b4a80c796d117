"""Promise 7: a dead guard raises an alarm. The template's alarms, on what the handlers do."""

import json
import operator
import time
from collections import defaultdict

import pytest

from leaseguard_local.simulators.inbox import Inbox
from leaseguard_local.simulators.server import Fault, Response
from tests.harness.world import HOUR, MINUTE

PASSES = ["PollEscrow", "ReconcileLeases", "TickBudgets", "WatchSpend", "Notify"]
STATISTICS = {"Sum": sum, "Maximum": max}
COMPARISONS = {"LessThanThreshold": operator.lt, "GreaterThanOrEqualToThreshold": operator.ge}
SLACK_QUEUE_AGE = ("AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "SlackQueue.QueueName")


class CloudWatch:
    """Gathers the metrics that AWS would, and judges each alarm on its latest period."""

    def __init__(self, world, monkeypatch, capsys):
        self.world, self.capsys = world, capsys
        self.points = defaultdict(list)  # by namespace, metric, dimension and its value
        api = world.deployment.stack.function("Api")
        self.stack_name = api["Environment"]["Variables"]["STACK"]
        real = world.invoke

        def invoke(name, event=None):
            for record in event["Records"] if name == "PostSlack" else ():
                waited = time.time() - int(record["attributes"]["SentTimestamp"]) / 1000
                self.put(SLACK_QUEUE_AGE, waited)
            failed = sum(function == name for function, _ in world.failures)
            answer = real(name, event)
            errors = sum(function == name for function, _ in world.failures) - failed
            self.put(("AWS/Lambda", "Invocations", "FunctionName", name), 1)
            self.put(("AWS/Lambda", "Errors", "FunctionName", name), errors)
            return answer

        monkeypatch.setattr(world, "invoke", invoke)

    def put(self, metric, value, at=None):
        self.points[metric].append((at or time.time(), value))

    def ringing(self):
        self._read_logs()
        for run in self.world.workflows.executions.values():
            workflow = "PauseWorkflow" if "-pause:" in run.name else "ResumeWorkflow"
            if run.status == "FAILED":
                self.put(("AWS/States", "ExecutionsFailed", "StateMachineArn", workflow), 1)
        return {
            name
            for name, resource in self.world.deployment.template["Resources"].items()
            if resource["Type"] == "AWS::CloudWatch::Alarm" and self._rings(resource["Properties"])
        }

    def _read_logs(self):
        for line in self.capsys.readouterr().out.splitlines():
            if '"_aws"' in line:
                entry = json.loads(line)
                (group,) = entry["_aws"]["CloudWatchMetrics"]
                ((dimension,),), (metric,) = group["Dimensions"], group["Metrics"]
                assert entry[dimension] == self.stack_name
                key = (group["Namespace"], metric["Name"], dimension, "AWS::StackName")
                self.put(key, max(entry[metric["Name"]]), entry["_aws"]["Timestamp"] / 1000)

    def _rings(self, alarm):
        (dimension,) = alarm["Dimensions"]
        key = (alarm["Namespace"], alarm["MetricName"], dimension["Name"])
        value = dimension["Value"]
        points = self.points[(*key, value.get("Ref") or ".".join(value["Fn::GetAtt"]))]
        assert alarm["EvaluationPeriods"] == 1
        if values := [value for at, value in points if at > time.time() - alarm["Period"]]:
            figure = STATISTICS[alarm["Statistic"]](values)
            return COMPARISONS[alarm["ComparisonOperator"]](figure, alarm["Threshold"])
        return alarm["TreatMissingData"] == "breaching"


@pytest.fixture
def cloudwatch(world, monkeypatch, capsys):
    world.tolerate_failures = True
    return CloudWatch(world, monkeypatch, capsys)


def fail(world, *functions):
    def refuse(function, _operation, _parameters):
        if function in functions:
            raise OSError("AWS is out of reach")

    world.deployment.before_call = refuse


def test_none_rings_on_a_healthy_stack_and_each_pass_that_stops_is_missed(world, cloudwatch):
    world.run(5 * MINUTE + 1)
    assert cloudwatch.ringing() == set()
    world.disabled.update(PASSES)
    world.run(15 * MINUTE)
    assert cloudwatch.ringing() == {f"{name}IsMissing" for name in PASSES}


def test_each_pass_that_keeps_failing_rings_and_one_failure_does_not(world, cloudwatch):
    fail(world, *PASSES)
    world.passes()
    assert cloudwatch.ringing() == set()
    world.run(5 * MINUTE + 1)
    assert cloudwatch.ringing() == {f"{name}IsFailing" for name in PASSES}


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


def test_slack_that_falls_behind_rings_until_it_has_caught_up(world, cloudwatch):
    world.slack.faults.append(Fault("", Response(500)))
    world.runpod.create_pod(status="EXITED", volume=10)
    world.run(MINUTE + 5)
    assert "SlackIsBehind" not in cloudwatch.ringing()
    world.skip(15 * MINUTE)
    world.run(0)
    assert "SlackIsBehind" in cloudwatch.ringing()
    world.slack.faults.clear()
    world.run(8 * MINUTE)
    assert cloudwatch.ringing() == set()


def test_a_webhook_that_falls_behind_rings_until_it_has_caught_up(world, cloudwatch):
    webhook = world.endpoint(("alerts", "webhook"), Inbox())
    webhook.faults.append(Fault("", Response(500)))
    world.service()
    world.passes()
    world.skip(15 * MINUTE)
    world.run(MINUTE + 1)
    assert cloudwatch.ringing() == {"ChannelIsBehind"}
    webhook.faults.clear()
    world.run(7 * MINUTE)
    assert cloudwatch.ringing() == set()


def test_email_that_falls_behind_rings(world, cloudwatch):
    def refuse(_function, operation, _parameters):
        if operation == "Publish":
            raise OSError("SNS is down")

    world.deployment.before_call = refuse
    world.runpod.create_pod(status="EXITED", volume=10)
    world.run(MINUTE + 5)
    world.skip(15 * MINUTE)
    world.run(MINUTE)
    assert "ChannelIsBehind" in cloudwatch.ringing()
