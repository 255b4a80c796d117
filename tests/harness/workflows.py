"""Runs workflow files on the virtual clock. Like AWS, it fails on a path that is missing."""

import json
from dataclasses import dataclass, field
from datetime import datetime

_NO_RETRY = {"MaxAttempts": 0, "IntervalSeconds": 0, "BackoffRate": 1}


@dataclass
class Execution:
    name: str
    definition: dict
    data: dict
    state: str
    status: str = "RUNNING"
    history: list = field(default_factory=list)  # (state, its input)
    tries: int = 0


class Workflows:
    def __init__(self, timeline, invoke):
        self._timeline = timeline
        self._invoke = invoke
        self.executions = {}
        self.rounds = []  # These are Express, so AWS keeps no record of them.
        self.before_state = lambda execution: None

    def start(self, arn, definition, payload):
        execution = Execution(arn, definition, json.loads(payload), definition["StartAt"])
        if "-look:" in arn:
            self.rounds.append(execution)
        else:
            self.executions[arn] = execution
        self._timeline.after(0.1, lambda: self._step(execution))

    def running(self):
        return [each for each in self.executions.values() if each.status == "RUNNING"]

    def _step(self, execution):
        if execution.status == "RUNNING":
            self.before_state(execution)
        if execution.status != "RUNNING":
            return
        state = execution.definition["States"][execution.state]
        execution.history.append((execution.state, execution.data))
        if len(execution.history) > 5000:  # AWS ends one at 25,000 events, five to a task
            execution.status = "FAILED"
            return
        delay = getattr(self, f"_{state['Type'].lower()}")(execution, state)
        self._timeline.after(delay, lambda: self._step(execution))

    def _task(self, execution, state):
        assert state["Resource"] == "arn:aws:states:::lambda:invoke"
        call = _fill(state["Parameters"], execution.data)
        failed, answer = self._invoke(call["FunctionName"], call["Payload"])
        if failed:
            retries = (r for r in state.get("Retry", ()) if "States.TaskFailed" in r["ErrorEquals"])
            retry = next(retries, _NO_RETRY)
            execution.tries += 1
            if execution.tries > retry["MaxAttempts"]:
                execution.status = "FAILED"
            return retry["IntervalSeconds"] * retry["BackoffRate"] ** (execution.tries - 1)
        result = _fill(state["ResultSelector"], {"Payload": json.loads(json.dumps(answer))})
        execution.data = execution.data | {state["ResultPath"].removeprefix("$."): result}
        execution.state, execution.tries = state["Next"], 0
        return 0.1

    def _choice(self, execution, state):
        rules = state["Choices"]
        taken = (r for r in rules if _at(r["Variable"], execution.data) == r["StringEquals"])
        execution.state = next(taken, {"Next": state["Default"]})["Next"]
        return 0

    def _wait(self, execution, state):
        text = _at(state["TimestampPath"], execution.data)
        until = datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z")
        execution.state = state["Next"]
        return max((until - datetime.now(until.tzinfo)).total_seconds(), 0)

    def _succeed(self, execution, _state):
        execution.status = "SUCCEEDED"
        return 0


def _at(path, data):
    for name in path.split(".")[1:]:
        data = data[name]
    return data


def _fill(shape, data):
    if not isinstance(shape, dict):
        return shape
    return {
        name.removesuffix(".$"): _at(value, data) if name.endswith(".$") else _fill(value, data)
        for name, value in shape.items()
    }
