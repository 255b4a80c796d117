"""The harness's world with each function in a process of its own, and a record of what it used."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from bench.harness.table_server import TableServer
from bench.report import peak_megabytes
from leaseguard_local import packaging

BASELINE = "baseline"


@dataclass(frozen=True)
class Use:
    function: str
    cpu: float
    log_bytes: int
    aws: list  # Each is (service, operation, the parameters of a table read).
    http: list  # (method, URL, headers)
    table: Counter
    is_look: bool  # The look workflow invoked it.


class Lambdas:
    def __init__(self, world, pace_of=lambda function: None):
        """The clock stands still inside a function, unless `pace_of` says how it runs."""
        self._pace_of = pace_of
        self.uses = []
        self._deployment = world.deployment
        self._workers = {}
        self._open = ExitStack()

    def __enter__(self):
        self._server = self._open.enter_context(TableServer(self._deployment.table))
        self._open.enter_context(mock.patch.object(self._deployment, "invoke", self._invoke))
        return self

    def __exit__(self, *_):
        self._open.close()

    def during(self, action):
        """Returns what the functions used while the action ran."""
        self.uses = []
        action()
        return self.uses

    def plain_cpu(self, use):
        """Returns the CPU time needed just to fetch and parse what this invocation read."""
        return self._run(BASELINE, {"aws": use.aws, "http": use.http})["cpu"]

    def peak_megabytes(self, function):
        return peak_megabytes(self._workers[function].pid)

    def _invoke(self, function, event):
        if event.get("Records") == [] and function == "PostChats":
            return {}  # The harness calls it after every e-mail, but SQS would not.
        self._server.used = Counter()
        result = self._run(function, event)
        answer = result.pop("answer")
        while self._server.handed_on:
            self._deployment.invoke_later(function, self._server.handed_on.pop(0))
        self.uses.append(Use(function, table=self._server.used, is_look="round" in event, **result))
        self._deployment.calls += [(function, operation, {}) for _, operation, _ in result["aws"]]
        return answer

    def _run(self, function, event):
        if function not in self._workers:
            self._workers[function] = self._open.enter_context(self._start(function))
        worker = self._workers[function]
        order = {"now": time.time(), "event": event, "pace": self._pace_of(function)}
        print(json.dumps(order), file=worker.stdin, flush=True)
        if not (line := worker.stdout.readline()):
            raise RuntimeError(f"{function} failed; its traceback is above")
        return json.loads(line)

    def _start(self, function):
        command = [sys.executable, "-P", Path(__file__).with_name("worker.py")]
        environment = os.environ | {
            f"AWS_ENDPOINT_URL_{service}": self._server.url
            for service in ("DYNAMODB", "SFN", "LAMBDA")
        }
        if function != BASELINE:
            folder = self._deployment.template["Resources"][function]["Properties"]["CodeUri"]
            command.append(packaging.APPLICATION / folder / "handler.py")
            environment |= self._deployment.environment_of(function)
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)
