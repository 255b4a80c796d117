"""The template on MiniStack, with its handlers run in this process, each under its own role."""

import functools
import json
import os
import runpy
from collections import Counter
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from types import SimpleNamespace
from unittest import mock

from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from leaseguard.services import aws
from leaseguard_local import packaging
from leaseguard_local.stack import local_stack
from tests.harness.memory_table import MemoryTable
from tests.harness.stand_ins import Bucket, Invoker, Parameters, Queue, Topic


class Deployment:
    def __init__(self, stack):
        self.stack = stack
        self.calls = []  # (function, operation, parameters) of each AWS call by a handler
        self.before_call = lambda function, operation, parameters: None
        self.workflows = None
        self.invoke_later = None  # It takes a function's name and an event.
        self.table = None
        self.stand_ins = {}  # by service: clients that take MiniStack's place
        self.template = packaging.load_template()
        self._running = None
        self._functions = {
            name: self._load(name, resource["Properties"]["CodeUri"])
            for name, resource in self.template["Resources"].items()
            if resource["Type"] == "AWS::Serverless::Function"
        }
        self._definitions = {
            arn: json.loads(
                aws.client("stepfunctions").describe_state_machine(stateMachineArn=arn)[
                    "definition"
                ]
            )
            for arn in stack.resources.values()
            if ":stateMachine:" in arn
        }
        lambdas = aws.client("lambda")
        for mapping in lambdas.list_event_source_mappings()["EventSourceMappings"]:
            lambdas.delete_event_source_mapping(UUID=mapping["UUID"])  # the world plays their part
        self._take_over_botocore()

    def invoke(self, name, event):
        with self.acting_as(name):
            return self._functions[name].handler(event, None)

    @contextmanager
    def acting_as(self, name):
        """Within it, threads may call this one function side by side."""
        if self._running is (function := self._functions[name]):
            yield
            return
        with self._acting_as(function), _environment(function.environment):
            yield

    def environment_of(self, name):
        return self._functions[name].environment

    @contextmanager
    def with_variables(self, **variables):
        """As if the stack had been deployed with other parameters."""
        texts = {name: str(value) for name, value in variables.items()}
        with ExitStack() as patches:
            for function in self._functions.values():
                patches.enter_context(mock.patch.dict(function.environment, texts))
            yield

    def arn_of(self, name):
        return self._functions[name].arn

    def name_of(self, arn):
        return next(name for name, function in self._functions.items() if function.arn == arn)

    @property
    def running(self):
        return self._running.name

    def as_deployer(self):
        return self._acting_as(None)

    def operations(self):
        return Counter(operation for _, operation, _ in self.calls)

    @functools.cache  # noqa: B019
    def grants(self, role, action, resource):
        """For what MiniStack does not check, or never hears of."""
        return any(
            any(fnmatchcase(action, pattern) for pattern in _listed(statement["Action"]))
            and any(fnmatchcase(resource, pattern) for pattern in _listed(statement["Resource"]))
            for statement in self._statements(role)
        )

    def allows(self, action, resource):
        return not self._running or self.grants(f"{self._running.name}Role", action, resource)

    def authorize(self, operation, parameters, actions, resource):
        """Notes a call to a stand-in, and refuses it unless the template allows it."""
        self._note_call(parameters, SimpleNamespace(name=operation))
        if not all(self.allows(action, resource) for action in actions):
            raise ClientError(_refusal("AccessDeniedException")[1], operation)

    def arn(self, service, resource):
        _, partition, _, region, account, _ = self._table_arn.split(":")
        return f"arn:{partition}:{service}:{region}:{account}:{resource}"

    def reset(self, in_memory, stand_ins):
        """`in_memory` is for the table, and `stand_ins` for SNS, SSM and S3."""
        bucket, self.table, self.stand_ins = self.stand_ins.get("s3"), None, {}
        if not bucket or bucket.reached_ministack:
            self._empty_bucket()
        if in_memory:
            self.table = MemoryTable(self._note_table_call)
        else:
            self._empty_table()
        if stand_ins:
            self.stand_ins = {kind.service: kind(self) for kind in (Bucket, Parameters, Topic)}
        self.stand_ins["sqs"] = Queue(self)
        self.new_emails()
        self.take_chat_queue()
        self.calls.clear()
        self.before_call = lambda function, operation, parameters: None

    def new_emails(self):
        return self.stand_ins.get("sns", self.stack).new_emails()

    def take_chat_queue(self):
        if topic := self.stand_ins.get("sns"):
            return topic.take_chat_queue()
        sqs, url, records = aws.client("sqs"), self.stack.resources["ChatQueue"], []
        while batch := sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages"):
            for message in batch:
                records.append({"messageId": message["MessageId"], "body": message["Body"]})
                sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        return records

    def _empty_table(self):
        dynamodb, table = aws.client("dynamodb"), self.stack.resources["Table"]
        properties = self.template["Resources"]["Table"]["Properties"]
        shape = ("BillingMode", "AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes")
        dynamodb.delete_table(TableName=table)
        dynamodb.create_table(TableName=table, **{field: properties[field] for field in shape})

    def _empty_bucket(self):
        s3, bucket = aws.client("s3"), self.stack.resources["Bucket"]
        for stored in s3.list_objects_v2(Bucket=bucket).get("Contents", []):
            s3.delete_object(Bucket=bucket, Key=stored["Key"])
        for upload in s3.list_multipart_uploads(Bucket=bucket).get("Uploads", []):
            s3.abort_multipart_upload(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])

    @contextmanager
    def _acting_as(self, function):
        outer, self._running = self._running, function
        try:
            yield
        finally:
            self._running = outer

    def _load(self, name, folder):
        deployed = self.stack.function(name)
        keys = aws.client("sts").assume_role(
            RoleArn=deployed["Role"], RoleSessionName=name, DurationSeconds=3600
        )["Credentials"]
        return SimpleNamespace(
            name=name,
            arn=deployed["FunctionArn"],
            environment=deployed["Environment"]["Variables"]
            | {"AWS_LAMBDA_FUNCTION_NAME": deployed["FunctionName"]},
            handler=runpy.run_path(str(packaging.APPLICATION / folder / "handler.py"))["handler"],
            keys=Credentials(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]),
        )

    @functools.cache  # noqa: B019
    def _statements(self, role):
        iam, name = self._iam, self.stack.resources[role]
        documents = [
            iam.get_role_policy(RoleName=name, PolicyName=policy)["PolicyDocument"]
            for policy in iam.list_role_policies(RoleName=name)["PolicyNames"]
        ] + [
            iam.get_policy_version(PolicyArn=arn, VersionId="v1")["PolicyVersion"]["Document"]
            for policy in iam.list_attached_role_policies(RoleName=name)["AttachedPolicies"]
            if ":aws:policy" not in (arn := policy["PolicyArn"])
        ]
        return [each for document in documents for each in document["Statement"]]

    def _take_over_botocore(self):
        self._iam = aws.client("iam")
        table = aws.client("dynamodb").describe_table(TableName=self.stack.resources["Table"])
        self._table_arn = table["Table"]["TableArn"]
        deployer, deployment = Credentials("test", "test"), self

        class WhoeverIsRunning:
            def __getattr__(self, name):
                return getattr(deployment._running.keys if deployment._running else deployer, name)

        aws.forget()
        session = aws.session()
        session._credentials = WhoeverIsRunning()
        session.register("before-parameter-build", self._note_call)
        session.register("before-call.sfn", self._play_step_functions)

    def _note_call(self, params, model, **_):
        if self._running:
            self.calls.append((self._running.name, model.name, params))
            self.before_call(self._running.name, model.name, params)

    def _note_table_call(self, operation, parameters, actions, index=None):
        resource = f"{self._table_arn}/index/{index}" if index else self._table_arn
        self.authorize(operation, parameters, [f"dynamodb:{each}" for each in actions], resource)

    def _play_step_functions(self, params, model, **_):
        asked, executions = json.loads(params["body"]), self.workflows.executions
        resource = asked.get("stateMachineArn") or asked["executionArn"]
        if not self.allows(f"states:{model.name}", resource):
            return _refusal("AccessDeniedException")
        if model.name == "DescribeExecution":
            if resource not in executions:
                return _refusal("ExecutionDoesNotExist")
            return SimpleNamespace(status_code=200), {"status": executions[resource].status}
        assert model.name == "StartExecution"
        assert len(asked["name"]) <= 80
        arn = f"{resource.replace(':stateMachine:', ':execution:')}:{asked['name']}"
        if arn in executions:
            return _refusal("ExecutionAlreadyExists")
        self.workflows.start(arn, self._definitions[resource], asked["input"])
        return SimpleNamespace(status_code=200), {"executionArn": arn}


@contextmanager
def _environment(variables):
    """Cheaper than mock.patch.dict, which copies the whole environment twice."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _refusal(code):
    return SimpleNamespace(status_code=400), {"Error": {"Code": code, "Message": code}}


def _listed(value):
    return value if isinstance(value, list) else [value]


@contextmanager
def deployed(template=None):
    with local_stack(template=template) as stack:
        deployment, real = Deployment(stack), aws.client

        def client(service):
            if service == "lambda" and deployment._running:
                return Invoker(deployment)
            stand_ins = {"dynamodb": deployment.table} | deployment.stand_ins
            return stand_ins.get(service) or real(service)

        with mock.patch.object(aws, "client", client):
            yield deployment
