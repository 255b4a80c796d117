"""An agent host that runs the Node example as real processes, and its wallet."""

import json
import os
import re
import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path

import httpx
import time_machine
from standardwebhooks import Webhook

from leaseguard_local.simulators.server import Response, Simulator
from tests.harness.gateway import Gateway
from tests.harness.pods import Agent, Backend
from tests.harness.world import HOOK_SECRET, MINUTE

EXAMPLE = Path(__file__).parents[2] / "examples/node"
AGENT, JOB = "agent-1", "/jobs/agent-1"
DEPOSIT, PRICE, STATE = 50_000_000, 1000, b"the customer's state"
COMMAND = (
    "node",
    "-e",
    "fetch(process.env.WALLET, {method: 'POST', body: JSON.stringify(process.env)})"
    ".then((answer) => process.exit(answer.ok ? 0 : 1))",
)


class PolledGateway(Gateway):
    """A gateway that advances the clock five seconds on each repeated poll.

    The example does not sleep in these tests.
    """

    def answer(self, request):
        if [each.method for each in self.requests[-2:]] == ["GET", "GET"]:
            self.world.run(5)
        return super().answer(request)


class Wallet(Simulator):
    """A fake of the deploy command. `mishaps` says how far each of the next deploys gets."""

    def __init__(self, world):
        super().__init__()
        self.world, self.mishaps, self.envs, self.agents = world, [], [], {}

    def answer(self, request):
        env = json.loads(request.body)
        self.envs.append(env)
        mishap = self.mishaps.pop(0) if self.mishaps else None
        if mishap != "nothing":
            self.world.akash.deploy(env["DSEQ"], deposit=DEPOSIT, price=None)
        if mishap in (None, "live"):
            self.lease(env)
        return Response(504 if mishap else 200)

    def lease(self, env):
        self.world.akash.add_lease(env["DSEQ"], PRICE)
        self.agents[env["DSEQ"]] = Agent(self.world, env, env["DSEQ"], data=b"")


class Host:
    def __init__(self, world, folder):
        self.world, self.akash = world, world.akash
        self.gateway = world.cleanup.enter_context(PolledGateway(world))
        self.wallet = world.cleanup.enter_context(Wallet(world))
        token = world.call("POST", "/tokens", {"name": "host", "scope": "jobs"})["token"]
        self.environment = {
            "PATH": os.environ["PATH"],
            "TMPDIR": str(folder),
            "LEASEGUARD_URL": f"{self.gateway.api}/",  # A browser copies it with the slash.
            "LEASEGUARD_TOKEN": token,
            "WEBHOOK_SECRET": HOOK_SECRET,
            "WALLET": self.wallet.url,
            "PORT": "0",
            "POLL_SECONDS": "0",
            "RETRY_SECONDS": "0",
        }

    @contextmanager
    def running(self, program, *words):
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        command = ["node", EXAMPLE / program, *words]
        with subprocess.Popen(command, env=self.environment, text=True, **pipes) as process:
            watchdog = threading.Timer(120, process.terminate)  # A read might never return.
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()
                process.terminate()

    def run(self, program, *words, code=0):
        with self.running(program, *words) as process:
            said = process.communicate()[0]
        assert process.returncode == code, said
        return said

    def launch(self, mishap=None, code=0):
        self.wallet.mishaps += [mishap] if mishap else []
        return self.run("launch.js", AGENT, *COMMAND, code=1 if mishap else code)

    def at_work(self):
        self.launch()
        self.world.run(2 * MINUTE)
        self.agent.data = STATE
        return self.agent

    def save(self):
        self.world.call("POST", f"{JOB}/snapshot", {})
        self.world.run(MINUTE)

    def lose(self):
        self.akash.provider_close(self.agent.rental)
        self.world.run(2 * MINUTE)

    @property
    def agent(self):
        (dseq,) = self.billing
        return self.wallet.agents[dseq]

    @property
    def dseqs(self):
        return [env["DSEQ"] for env in self.wallet.envs]

    @property
    def billing(self):
        return [dseq for dseq in self.akash.dseqs() if self.akash.is_billing(dseq)]

    @property
    def open(self):
        return [dseq for dseq in self.akash.dseqs() if self.akash.is_open(dseq)]

    @property
    def job(self):
        return self.world.job(AGENT)


class Listener:
    """Hands webhook.js the guard's own deliveries, signed again for the real clock."""

    def __init__(self, world, process):
        self.process, self.backend = process, world.endpoint(("alerts", "webhook"), Backend())
        self.url = process.stdout.readline().split()[-1]

    def events(self, type_):
        calls = self.backend.calls
        return [call for call in calls if (call["type"], call["data"]["job"]) == (type_, AGENT)]

    def send(self, event):
        body, now = json.dumps(event), time_machine.escape_hatch.datetime.datetime.now(UTC)
        headers = {
            "webhook-id": event["id"],
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(HOOK_SECRET).sign(event["id"], now, body),
        }
        assert httpx.post(self.url, content=body, headers=headers, timeout=10).status_code == 204

    def outcome(self):
        return read_until(self.process, "is deployed as|is left|running already|not tried again")

    def hear(self, type_):
        self.send(self.events(type_)[-1])
        return self.outcome()


def read_until(process, pattern):
    said = ""
    for line in process.stdout:
        said += line
        if re.search(pattern, line):
            return said
    raise AssertionError(said)
