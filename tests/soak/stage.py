"""A world that is cheap and repeats exactly: no sockets to providers, no pools, no true chance."""

import io
import itertools
import json
import random
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout
from types import SimpleNamespace
from unittest import mock

import httpx

from leaseguard.actions.guard import logger
from leaseguard.providers import remote
from leaseguard.services import aws, outbound, settings, signing_key
from leaseguard_local.simulators.server import Request, Simulator
from tests.harness import pods
from tests.harness.world import new_world
from tests.soak.overlap import Overlapping


class Wires(httpx.BaseTransport):
    """Carries the guard's HTTP to the simulators, whose ports count up from a fixed number."""

    def __init__(self):
        self.simulators = {}
        self.carry = lambda simulator, request: simulator.serve(request)

    def plug_in(self, simulator):
        port = 1 + len(self.simulators)
        self.simulators[port], simulator._server = simulator, SimpleNamespace(server_port=port)
        return simulator

    def handle_request(self, request):
        url = request.url
        headers = dict(request.headers.items())
        asked = Request(request.method, url.path, dict(url.params), headers, request.read())
        answer = self.carry(self.simulators[url.port], asked)
        body = b"" if answer.body is None else answer.body
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return httpx.Response(answer.status, headers=answer.headers, content=content)


class Topic:
    """SNS, with the mailbox and the Slack queue behind it."""

    def __init__(self, deployment):
        self._deployment, self._queue = deployment, []
        self.emails = []

    def publish(self, **call):
        self._deployment.authorize("Publish", call, ["sns:Publish"], call["TopicArn"])
        slack = call["MessageAttributes"]["slack"]["StringValue"] == "true"
        email = SimpleNamespace(subject=call["Subject"], body=call["Message"], slack=slack)
        email.at = time.time()
        self.emails.append(email)
        if slack:
            body = json.dumps({"Subject": email.subject, "Message": email.body})
            self._queue.append({"messageId": str(len(self.emails)), "body": body})

    def take_slack_queue(self):
        records, self._queue = self._queue, []
        return records


class Bucket:
    """MiniStack's S3, less the round trip for the config that every invocation makes."""

    def __init__(self, deployment):
        self._deployment, self._s3, self._config = deployment, aws.client("s3"), None

    def __getattr__(self, name):
        return getattr(self._s3, name)

    def put_object(self, **call):
        if call["Key"] == settings.CONFIG_KEY:
            self._config = call
        return self._s3.put_object(**call)

    def get_object(self, **call):
        if call["Key"] != settings.CONFIG_KEY or self._config is None:
            return self._s3.get_object(**call)
        resource = f"arn:aws:s3:::{call['Bucket']}/{call['Key']}"
        self._deployment.authorize("GetConfig", call, ["s3:GetObject"], resource)
        return {"Body": io.BytesIO(self._config["Body"]), "Metadata": self._config["Metadata"]}


def _at_once(_pool, work, *arguments):
    future = Future()
    try:
        future.set_result(work(*arguments))
    except Exception as error:  # noqa: BLE001
        future.set_exception(error)
    return future


@contextmanager
def staged(deployment, seed, start):
    """The world, with its `wires`, its `topic` and its `log`. Push a config before it runs."""
    wires, log = Wires(), io.StringIO()
    client = httpx.Client(transport=wires, headers={"User-Agent": "leaseguard"}, trust_env=False)

    def wired():
        return client

    random.seed(seed)
    settings._cached.cache_clear()  # what an earlier seed cached would save this one a call
    signing_key._public_key.cache_clear()
    with ExitStack() as stack:
        for patch in (
            mock.patch("secrets.token_bytes", random.Random(f"ids {seed}").randbytes),
            mock.patch.object(pods, "_boots", itertools.count()),
            mock.patch.object(ThreadPoolExecutor, "submit", _at_once),
            mock.patch.object(Simulator, "__enter__", lambda self: wires.plug_in(self)),
            mock.patch.object(Simulator, "__exit__", return_value=None),
            mock.patch.object(remote, "_client", wired),
            mock.patch.object(outbound, "_client", wired),
            mock.patch.object(logger.registered_handler, "stream", log),
            redirect_stdout(log),
        ):
            stack.enter_context(patch)
        world = stack.enter_context(new_world(deployment, start, True, Overlapping))
        world.wires, world.log, world.topic = wires, log, Topic(deployment)
        world.tolerate_failures = True
        world.timeline.while_asleep = deployment.as_deployer
        deployment.stand_ins = {"s3": Bucket(deployment), "sns": world.topic}
        queue = world.topic.take_slack_queue
        stack.enter_context(mock.patch.object(deployment, "take_slack_queue", queue))
        stack.callback(world.timeline.close)
        yield world
