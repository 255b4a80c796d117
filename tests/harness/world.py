"""A deployed guard, its simulated providers, its owner, and a clock that a test moves."""

import json
import os
import re
import sys
import time
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime
from unittest import mock

import httpx

from leaseguard.admin import tokens
from leaseguard.alerts import chats
from leaseguard.model.errors import RemoteError
from leaseguard.runtime.config_file import build_config
from leaseguard.runtime.guard import logger
from leaseguard.services.pace import Pace
from leaseguard_local.simulated import simulated
from leaseguard_local.simulators.chats import DiscordHook, NtfyTopic, TelegramBot
from tests.harness.gateway import body_of
from tests.harness.timeline import Timeline, virtual_time
from tests.harness.wires import wired
from tests.harness.workflows import Workflows

START = datetime(2027, 1, 12, 9, 0, tzinfo=UTC)
IN_MEMORY = os.environ.get("LEASEGUARD_TEST_TABLE") != "ministack"
GAS = "--gas auto --gas-adjustment 2 --gas-prices 0.025uakt"  # Without --gas, `akash tx` fails.
HOOK_SECRET = "whsec_" + "c2VjcmV0" * 4
MINUTE, HOUR, DAY = 60, 3600, 86400


class Crash(BaseException):
    """The function dies here. No `except Exception` sees it."""


class World:
    def __init__(self, deployment, timeline, providers):
        self.deployment = deployment
        self.timeline = timeline
        self.providers = providers
        self.akash, self.runpod, self.slack = providers.akash, providers.runpod, providers.slack
        self.vast = providers.vast
        self.workflows = deployment.workflows = Workflows(timeline, self._invoke_task)
        self.settings, self.secrets = providers.settings(), providers.secrets()
        self.failures = []  # (function, error) of invocations that raised
        self.tolerate_failures = False
        self.cleanup = ExitStack()
        self.disabled = set()  # functions whose schedule is off
        self._emails, self._doorbell = [], False
        self._handed_on = []
        deployment.invoke_later = lambda *invocation: self._handed_on.append(invocation)
        self.address = deployment.stack.akash_address
        providers.grant(self.address)
        self.configure()
        self.token = deployment.stack.issue_token()
        self.api = httpx.Client(
            transport=httpx.MockTransport(self._gateway),
            base_url="https://guard.example",
            headers={"authorization": f"Bearer {self.token}"},
        )
        for name in deployment.stack.scheduled:
            self._schedule(name)

    # The owner

    def configure(self, **accounts):
        """Pushes the config, with these changes to these accounts."""
        for name, changes in accounts.items():
            merged = self.settings["accounts"].get(name, {}) | changes
            self.settings["accounts"][name] = {k: v for k, v in merged.items() if v is not None}
        with self.deployment.as_deployer():
            self.deployment.stack.push(build_config(self.settings), self.secrets)

    def set_policies(self, *policies):
        """Pushes these policies. By default, each is called "team" and is for RunPod."""
        self.settings["policies"] = [{"name": "team", "account": "render"} | p for p in policies]
        self.configure()

    def use_console(self):
        """Makes the Akash account one of Console's wallets."""
        self.console = self.cleanup.enter_context(self.akash.console())
        self.secrets["CONSOLE_KEY"] = self.console.api_key
        console = {"console_key": "env:CONSOLE_KEY", "console_endpoint": self.console.url}
        self.configure(agents={"signer": None, **console})
        self._every(MINUTE, self.console.close_expired)

    def use_vast(self, *others, **settings):
        """Makes `spot` the only account, but for `others`."""
        self.settings["accounts"] = self.providers.settings([*others, "spot"])["accounts"]
        self.configure(spot=settings)

    def use_every_chat(self):
        """Returns the four chats, by their names in the config."""
        kinds = (NtfyTopic, DiscordHook, TelegramBot)
        ntfy, discord, telegram = (self.cleanup.enter_context(kind()) for kind in kinds)
        self.secrets |= {
            "NTFY_TOPIC": f"{ntfy.url}/secret-topic",
            "DISCORD_HOOK": f"{discord.url}/api/webhooks/1/secret-token",
            "TELEGRAM_TOKEN": telegram.TOKEN,
        }
        bot = {"token": "env:TELEGRAM_TOKEN", "chat": int(telegram.CHAT), "endpoint": telegram.url}
        self.settings["alerts"] |= {"ntfy": "env:NTFY_TOPIC", "discord": "env:DISCORD_HOOK"}
        self.settings["alerts"]["telegram"] = bot
        self.configure()
        return {"slack": self.slack, "ntfy": ntfy, "discord": discord, "telegram": telegram}

    def endpoint(self, place, simulator):
        """Adds a signed endpoint to the config: ("alerts", "webhook") or ("hooks", its name)."""
        self.cleanup.enter_context(simulator)
        self.secrets["HOOK_SECRET"] = HOOK_SECRET
        table = self.settings.setdefault(place[0], {})
        table[place[1]] = {"url": simulator.url, "secret": "env:HOOK_SECRET"}
        self.configure()
        return simulator

    def call(self, method, path, body=None, **query):
        answer = self.api.request(method, f"/v1{path}", json=body, params=query or None)
        self._raise_failures()
        assert answer.is_success, answer.text
        return answer.json()

    def batch(self, job_id="render-1", cap="50", account="render", **more):
        body = {"account": account, "kind": "batch", "cap_usd": cap, **more}
        return self.call("PUT", f"/jobs/{job_id}", body)

    def service(self, job_id="agent-1", account="agents", **more):
        return self.call("PUT", f"/jobs/{job_id}", {"account": account, "kind": "service", **more})

    def pod(self, job_id="render-1", cost="48", **more):
        """Launches a job's pod as an orchestrator would. The default is $0.80 a minute."""
        return self.runpod.create_pod(cost=cost, env={"LEASEGUARD_JOB": job_id}, **more)

    def forgotten_pod(self, **more):
        """Starts a pod that has run for 30 hours, which is an alert that is not urgent."""
        return self.runpod.create_pod(cost="0.9", age_seconds=30 * HOUR, **more)

    def inventory(self, account, ids):
        body = {"as_of": datetime.now(UTC).isoformat(), "rentals": list(ids)}
        return self.call("PUT", f"/accounts/{account}/inventory", body)

    def provider_of(self, rental):
        if len(rental) == 8 and rental.startswith("3"):
            return self.vast
        return self.akash if rental.isdecimal() else self.runpod

    # What the owner sees

    def job(self, job_id="render-1"):
        return self.call("GET", f"/jobs/{job_id}")

    def status(self):
        return self.call("GET", "/status")

    def findings(self, kind=None):
        return [each for each in self.status()["findings"] if kind in (None, each["kind"])]

    def events(self, type_=None):
        self.invoke("Notify")
        events, after = [], "0"
        while (page := self.call("GET", "/events", after=after))["events"]:
            events, after = events + page["events"], page["next"]
        return [event for event in events if type_ in (None, event["type"])]

    def emails(self, about=""):
        with self.deployment.as_deployer():
            self._emails += self.deployment.new_emails()
        return [email for email in self._emails if about in email.subject]

    def slack_texts(self):
        return [json.loads(request.body)["text"] for request in self.slack.received]

    # Time

    def run(self, seconds):
        """Lets schedules, timers and queues run."""
        self.timeline.run(seconds)
        self._raise_failures()

    def _raise_failures(self):
        if self.failures and not self.tolerate_failures:
            raise self.failures[0][1]

    def skip(self, seconds):
        """A leap in which nothing runs. All that is overdue then runs once."""
        self.timeline.skip(seconds)

    def passes(self):
        """Every pass once, now, and what follows at once from them."""
        for name in self.deployment.stack.scheduled:
            self.invoke(name)
        self.run(0)

    # AWS

    def invoke(self, name, event=None):
        """The function's answer, or None if it raised. What it hands on has run by then."""
        answer = self._invoke_one(name, event)
        while self._handed_on:
            self.invoke(*self._handed_on.pop(0))
        return answer

    def overlap_invocations(self):
        """Prepares for a timeline on which an invocation that sleeps lets others run."""
        # These are set for good, since invocations that overlap would unset them for each other.
        os.environ.update(self.deployment.stack.guard.environment, AWS_LAMBDA_FUNCTION_NAME="any")
        self.deployment.invoke_later = lambda *invocation: self.timeline.after(
            0, lambda: self.invoke(*invocation)
        )

    def _invoke_one(self, name, event):
        start = len(self.deployment.calls)
        try:
            return self.deployment.invoke(name, event or {})
        except (Exception, Crash):  # noqa: BLE001
            self.note_failure(name)
            return None
        finally:
            self._trigger({operation for _, operation, _ in self.deployment.calls[start:]}, name)

    def note_failure(self, name):
        # With no table to note it in, watch_spend reports an unreadable account by failing.
        if not (name == "WatchSpend" and isinstance(sys.exception(), RemoteError)):
            self.failures.append((name, sys.exception()))

    def _trigger(self, operations, source):
        if "TransactWriteItems" in operations and source != "Notify" and not self._doorbell:
            self._doorbell = True
            self.timeline.after(3, self._ring)
        if "Publish" in operations:
            self.timeline.after(0, self._drain_chat_queue)
        put_back = self.deployment.stand_ins["sqs"].put_back
        while put_back:
            delay, record = put_back.pop(0)
            self.timeline.after(delay, lambda record=record: self._drain_chat_queue([record]))

    def _ring(self):
        self._doorbell = False
        if "Notify" not in self.disabled:
            self.invoke("Notify")

    def _drain_chat_queue(self, records=None):
        with self.deployment.as_deployer():
            records = records or self.deployment.take_chat_queue()
        for record in records:
            sent = {"SentTimestamp": str(int(time.time() * 1000))}
            tries = int(record.setdefault("attributes", sent).get("ApproximateReceiveCount", 0))
            record["attributes"]["ApproximateReceiveCount"] = str(tries + 1)
        answer = self.invoke("PostChats", {"Records": records})
        failed = {each["itemIdentifier"] for each in (answer or {}).get("batchItemFailures", [])}
        if again := [r for r in records if answer is None or r["messageId"] in failed]:
            self.timeline.after(120, lambda: self._drain_chat_queue(again))

    def _schedule(self, name):
        events = self.deployment.template["Resources"][name]["Properties"]["Events"]
        (event,) = events.values()
        period = MINUTE * int(event["Properties"]["ScheduleExpression"].split()[0][len("rate(") :])

        self._every(period, lambda: name in self.disabled or self.invoke(name))

    def _every(self, period, action):
        def fire():
            self.timeline.after(period, fire)
            action()

        self.timeline.at(time.time() + period, fire)

    def _invoke_task(self, arn, payload):
        answer = self.invoke(self.deployment.name_of(arn), payload)
        return answer is None, answer

    def _gateway(self, request):
        event = {
            "rawPath": request.url.path,
            "queryStringParameters": dict(request.url.params) or None,
            "headers": dict(request.headers),
            "requestContext": {"http": {"method": request.method}, "domainName": request.url.host},
            "body": request.content.decode(errors="replace"),
            "isBase64Encoded": False,
        }
        answer = self.invoke("Api", event) or {"statusCode": 502, "headers": {}, "body": ""}
        body = body_of(answer)
        return httpx.Response(answer["statusCode"], headers=answer["headers"], content=body)


@contextmanager
def new_world(deployment, start=START, in_memory=IN_MEMORY, kind=Timeline, shortcuts=IN_MEMORY):
    """`shortcuts` skips the sockets to the simulators, and uses the stand-ins for AWS."""
    # MiniStack's own Lambdas can share its table, and then need the config and secrets there too.
    deployment.reset(in_memory, stand_ins=in_memory and shortcuts)
    with (
        virtual_time(start, kind) as timeline,
        wired() if shortcuts else nullcontext() as wires,
        simulated() as providers,
        mock.patch.dict(os.environ),
        # A new world's functions start cold.
        mock.patch.dict(chats.PACES, {n: Pace(*p._rates) for n, p in chats.PACES.items()}),
        mock.patch.dict(tokens._pod_tokens, clear=True),
    ):
        world = World(deployment, timeline, providers)
        world.wires = wires
        # The API turns a crash into a 500; a test should see the traceback.
        with (
            world.cleanup,
            mock.patch.object(logger, "exception", side_effect=lambda _: world.note_failure("Api")),
        ):
            yield world
        _check_advice(deployment.calls)


def _check_advice(calls):
    """In whichever test an alert is sent, its "what to do" must have a command to paste."""
    sent = [asked["Message"] for _, _, asked in calls if "Message" in asked and "TopicArn" in asked]
    for advice in re.findall(r"^What to do: (.*)", "\n".join(sent), flags=re.M):
        assert re.search(r"`(leaseguard|akash tx|curl|sam) [^`]+`", advice), advice
