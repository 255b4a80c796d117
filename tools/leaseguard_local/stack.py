"""The real template, deployed on MiniStack."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from botocore.config import Config as BotoConfig

from leaseguard.admin import tokens
from leaseguard.admin.push_config import push_config
from leaseguard.model.config import Config
from leaseguard.model.errors import GuardError
from leaseguard.model.finding import Notice
from leaseguard.providers.akash.chain.protobuf import address_of
from leaseguard.runtime.guard import Guard
from leaseguard.services import aws
from leaseguard_local import packaging
from leaseguard_local.ministack import credentials, ministack

NAME = "leaseguard"


class LocalStack:
    def __init__(
        self,
        endpoint: str,
        log: Path,
        template: dict[str, Any],
        schedules: bool,
        checkout: Path | None = None,
    ) -> None:
        self.aws_endpoint = endpoint
        self.log = log
        self._schedules = "ENABLED" if schedules else "DISABLED"
        # A pass may take minutes, or find every Lambda busy, and a timeout would run it twice.
        patient = BotoConfig(read_timeout=200, retries={"mode": "standard", "max_attempts": 10})
        self._lambdas: Any = aws.session().create_client("lambda", config=patient)
        self.deploy(template, checkout)

    def deploy(self, template: dict[str, Any], checkout: Path | None = None, **more: str) -> None:
        """Creates or updates the stack, as `sam deploy` does. `more` gives its parameters."""
        self.scheduled = [
            name
            for name, resource in template["Resources"].items()
            if "Events" in resource.get("Properties", {})
        ]
        _fit_to_ministack(template, self.aws_endpoint, more.get("ExistingApi") or "${Gateway}")
        usual = {"AlertEmail": "alerts@example.com", "AkashSigner": "true"}
        parameters = usual | {"Schedules": self._schedules} | more
        self.resources = _deploy(packaging.package(template, checkout), parameters)
        self._environment = self.function("Api")["Environment"]["Variables"]
        self.api = self.guard.environment["API_URL"]
        self._mailbox = self._open_mailbox()

    @property
    def guard(self) -> Guard:
        """Returns the stack as its deployer reaches it."""
        return Guard(self._environment)

    @property
    def akash_address(self) -> str:
        return address_of(self.guard.signing_key.public_key)

    def function(self, name: str) -> dict[str, Any]:
        lambdas = aws.client("lambda")
        return dict(lambdas.get_function_configuration(FunctionName=self.resources[name]))

    def push(self, config: Config, secrets: dict[str, str]) -> None:
        with mock.patch.dict(os.environ, secrets):
            push_config(self.guard, config)

    def issue_token(self) -> str:
        return tokens.issue(self.guard, "local", "admin").token

    def invoke(self, name: str) -> None:
        """Runs a scheduled function now, under its own role."""
        # Without this, the call would return while some accounts' passes still run.
        together = json.dumps({"together": True})
        answer = self._lambdas.invoke(FunctionName=self.resources[name], Payload=together)
        if "FunctionError" in answer:
            raise GuardError(f"{name} failed: {answer['Payload'].read().decode()[:2000]}")

    def run_passes(self) -> None:
        for name in self.scheduled:
            self.invoke(name)

    def new_emails(self) -> list[Notice]:
        sqs, notices = aws.client("sqs"), []
        while batch := sqs.receive_message(QueueUrl=self._mailbox, MaxNumberOfMessages=10).get(
            "Messages"
        ):
            for message in batch:
                published = json.loads(message["Body"])
                notices.append(Notice(subject=published["Subject"], body=published["Message"]))
                sqs.delete_message(QueueUrl=self._mailbox, ReceiptHandle=message["ReceiptHandle"])
        return notices

    def _open_mailbox(self) -> str:
        """MiniStack sends no e-mail, so a queue subscribes wherever the address does."""
        sqs, sns = aws.client("sqs"), aws.client("sns")
        url: str = sqs.create_queue(QueueName="mailbox")["QueueUrl"]
        arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]
        allow = {
            "Effect": "Allow",
            "Principal": {"Service": "sns.amazonaws.com"},
            "Action": "sqs:SendMessage",
            "Resource": arn["QueueArn"],
        }
        sqs.set_queue_attributes(
            QueueUrl=url, Attributes={"Policy": json.dumps({"Statement": [allow]})}
        )
        for subscription in sns.list_subscriptions()["Subscriptions"]:
            if subscription["Protocol"] == "email":
                sns.subscribe(
                    TopicArn=subscription["TopicArn"], Protocol="sqs", Endpoint=arn["QueueArn"]
                )
        return url


@contextmanager
def local_aws(**settings: str) -> Iterator[tuple[str, Path]]:
    """Starts MiniStack, and points this process's AWS calls at it, away from any real account."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (
        ministack(**settings) as (endpoint, log),
        mock.patch.dict(os.environ, own | credentials(endpoint), clear=True),
    ):
        aws.forget()
        try:
            yield endpoint, log
        finally:
            aws.forget()


@contextmanager
def local_stack(
    *,
    schedules: bool = False,
    remote_writes: bool = False,
    template: dict[str, Any] | None = None,
    **settings: str,
) -> Iterator[LocalStack]:
    template = template or packaging.load_template()
    if not remote_writes:  # `config push` reads this output, since it runs in another process.
        template["Outputs"]["LoopbackOnly"] = {"Value": "true"}
    with local_aws(**settings) as (endpoint, log):
        yield LocalStack(endpoint, log, template, schedules)


def _fit_to_ministack(template: dict[str, Any], endpoint: str, api: str) -> None:
    # MiniStack gives its API a host name that does not resolve; this path reaches it.
    api_url = {"Fn::Sub": f"{endpoint}/_aws/execute-api/{api}/$default"}
    template["Globals"]["Function"]["Environment"]["Variables"]["API_URL"] = api_url
    template["Outputs"]["ApiUrl"]["Value"] = api_url
    drop_metric_math(template)


def drop_metric_math(template: dict[str, Any]) -> None:
    """MiniStack refuses an alarm with metric math, and evaluates no alarm in any case."""
    resources = template["Resources"].items()
    template["Resources"] = {n: r for n, r in resources if "Metrics" not in r.get("Properties", {})}


def _deploy(body: str, parameters: dict[str, str]) -> dict[str, str]:
    """Returns the physical id of each resource."""
    cloudformation = aws.client("cloudformation")
    exists = any(each["StackName"] == NAME for each in cloudformation.describe_stacks()["Stacks"])
    (cloudformation.update_stack if exists else cloudformation.create_stack)(
        StackName=NAME,
        TemplateBody=body,
        Parameters=[{"ParameterKey": k, "ParameterValue": v} for k, v in parameters.items()],
        Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
    )
    while True:
        stack = cloudformation.describe_stacks(StackName=NAME)["Stacks"][0]
        if not stack["StackStatus"].endswith("IN_PROGRESS"):
            break
        time.sleep(0.05)
    if stack["StackStatus"] not in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
        events = cloudformation.describe_stack_events(StackName=NAME)["StackEvents"]
        reasons = [e.get("ResourceStatusReason") for e in events if "FAILED" in e["ResourceStatus"]]
        raise GuardError(f"the template did not deploy: {reasons}")
    made = cloudformation.describe_stack_resources(StackName=NAME)["StackResources"]
    return {each["LogicalResourceId"]: each["PhysicalResourceId"] for each in made}
