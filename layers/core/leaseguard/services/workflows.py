"""Step Functions executions, named so that starting one twice starts it once."""

import hashlib
import json
import re
import secrets

from botocore.exceptions import ClientError

from leaseguard.model.values import Value
from leaseguard.model.workflow import Ticket
from leaseguard.services import aws


class Workflow:
    def __init__(self, arn: str) -> None:
        self._arn = arn

    def start(self, ticket: Ticket) -> None:
        try:
            aws.client("stepfunctions").start_execution(
                stateMachineArn=self._arn,
                name=_name(ticket),
                input=json.dumps({"ticket": ticket.model_dump()}),
            )
        except ClientError as error:
            if error.response["Error"]["Code"] != "ExecutionAlreadyExists":
                raise

    def start_unnamed(self, payload: Value) -> None:
        """Starts an Express workflow, which does not remember the names of its executions."""
        aws.client("stepfunctions").start_execution(
            stateMachineArn=self._arn, name=secrets.token_hex(16), input=payload.model_dump_json()
        )

    def status(self, ticket: Ticket) -> str | None:
        """Returns the execution's status, or None if it was never started."""
        arn = f"{self._arn.replace(':stateMachine:', ':execution:')}:{_name(ticket)}"
        try:
            return str(aws.client("stepfunctions").describe_execution(executionArn=arn)["status"])
        except ClientError as error:
            if error.response["Error"]["Code"] != "ExecutionDoesNotExist":
                raise
            return None


def _name(ticket: Ticket) -> str:
    subject = f"{ticket.account}/{ticket.job}/{ticket.rental}"
    legible = re.sub(r"[^A-Za-z0-9_-]", "-", ticket.job or ticket.rental or "")[:48]
    return f"{legible}-{hashlib.sha256(subject.encode()).hexdigest()[:16]}-{ticket.generation}"
