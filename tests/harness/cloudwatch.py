"""CloudWatch as its guide describes it: the metrics that AWS would gather, and the alarms.

Three of its rules are easy to miss. Lambda dates an error at the start of its run, and reports it
at the end. An alarm looks further back than its periods, and heeds `TreatMissingData` only for the
points that it still lacks. SQS leaves a message that was received three times out of its age.
"""

import json
import operator
import re
import time
from collections import defaultdict

from tests.harness.world import MINUTE

_STATISTICS = {"Sum": sum, "Maximum": max, "Minimum": min}
_COMPARISONS = {"LessThanThreshold": operator.lt, "GreaterThanOrEqualToThreshold": operator.ge}
_FURTHER_PERIODS = 2
_QUEUE = ("QueueName", "ChatQueue.QueueName")


class CloudWatch:
    def __init__(self, world, monkeypatch, capsys):
        self.world, self._capsys = world, capsys
        self.run_seconds = {}  # by function, for those that are slow
        self.points = defaultdict(list)  # by namespace, metric, dimension and its value
        self._in_queue, self._failed_runs = {}, set()
        self._invoke = world.invoke
        monkeypatch.setattr(world, "invoke", self._watch)
        self._sample_queue()

    def ringing(self, alarms=None):
        self._read_logs()
        self._read_workflows()
        alarms = alarms or {
            name: resource["Properties"]
            for name, resource in self.world.deployment.template["Resources"].items()
            if resource["Type"] == "AWS::CloudWatch::Alarm"
        }
        return {name for name, alarm in alarms.items() if self._rings(alarm)}

    def _put(self, metric, value, at, seen_at=0):
        self.points[metric].append((at, seen_at, value))

    def _watch(self, name, event=None):
        began, failed = time.time(), len(self.world.failures)
        answer = self._invoke(name, event)
        errors = sum(function == name for function, _ in self.world.failures[failed:])
        ended = began + self.run_seconds.get(name, 0)
        self._put(("AWS/Lambda", "Invocations", "FunctionName", name), 1, began, ended)
        self._put(("AWS/Lambda", "Errors", "FunctionName", name), errors, began, ended)

        left = {each["itemIdentifier"] for each in (answer or {}).get("batchItemFailures", [])}
        for record in event["Records"] if name == "PostChats" else ():
            self._in_queue[record["messageId"]] = record["attributes"]
            if answer is not None and record["messageId"] not in left:
                del self._in_queue[record["messageId"]]
        return answer

    def _sample_queue(self):
        now = time.time()
        ages = [
            now - int(each["SentTimestamp"]) / 1000
            for each in self._in_queue.values()
            if int(each["ApproximateReceiveCount"]) < 3
        ]
        figures = {
            "ApproximateAgeOfOldestMessage": max(ages, default=0),
            "ApproximateNumberOfMessagesVisible": 0,  # Lambda takes each one at once.
            "ApproximateNumberOfMessagesNotVisible": len(self._in_queue),
        }
        for name, figure in figures.items():
            self._put(("AWS/SQS", name, *_QUEUE), figure, now)
        self.world.timeline.after(MINUTE, self._sample_queue)

    def _read_workflows(self):
        for run in self.world.workflows.executions.values():
            if run.status == "FAILED" and run.name not in self._failed_runs:
                self._failed_runs.add(run.name)
                workflow = "PauseWorkflow" if "-pause:" in run.name else "ResumeWorkflow"
                metric = ("AWS/States", "ExecutionsFailed", "StateMachineArn", workflow)
                self._put(metric, 1, time.time())

    def _read_logs(self):
        for line in self._capsys.readouterr().out.splitlines():
            if '"_aws"' in line:
                entry = json.loads(line)
                (group,) = entry["_aws"]["CloudWatchMetrics"]
                ((dimension,),), (metric,) = group["Dimensions"], group["Metrics"]
                assert entry[dimension] == self.world.deployment.environment_of("Api")["STACK"]
                key = (group["Namespace"], metric["Name"], dimension, "AWS::StackName")
                self._put(key, max(entry[metric["Name"]]), entry["_aws"]["Timestamp"] / 1000)

    def _rings(self, alarm):
        periods = alarm["EvaluationPeriods"]
        figures = self._figures(alarm, periods + _FURTHER_PERIODS)
        real = [figure for figure in figures if figure is not None][:periods]
        compare = _COMPARISONS[alarm["ComparisonOperator"]]
        breaches = sum(compare(figure, alarm["Threshold"]) for figure in real)
        breaches += (periods - len(real)) * (alarm["TreatMissingData"] == "breaching")
        return breaches >= alarm.get("DatapointsToAlarm", periods)

    def _figures(self, alarm, count):
        """One for each period, the newest first. It is None where there is no data."""
        if "Metrics" not in alarm:
            return self._series(alarm, alarm["Period"], alarm["Statistic"], count)
        (expression,) = [each["Expression"] for each in alarm["Metrics"] if "Expression" in each]
        series = {
            each["Id"]: self._series(stat["Metric"], stat["Period"], stat["Stat"], count)
            for each in alarm["Metrics"]
            if (stat := each.get("MetricStat"))
        }
        if fill := re.fullmatch(r"FILL\((\w+), (\d+)\)", expression):
            return [int(fill[2]) if figure is None else figure for figure in series[fill[1]]]
        terms = zip(*(series[name] for name in expression.split(" + ")), strict=True)
        return [None if None in figures else sum(figures) for figures in terms]

    def _series(self, metric, period, statistic, count):
        (dimension,), now = metric["Dimensions"], time.time()
        value = dimension["Value"].get("Ref") or ".".join(dimension["Value"]["Fn::GetAtt"])
        periods = defaultdict(list)
        for at, seen_at, figure in self.points[
            metric["Namespace"], metric["MetricName"], dimension["Name"], value
        ]:
            if seen_at <= now:
                periods[int((now - at) // period)].append(figure)
        return [_STATISTICS[statistic](periods[n]) if periods[n] else None for n in range(count)]
