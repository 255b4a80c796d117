"""A deployed stack, as its deployer reaches it: by AWS credentials and the stack's outputs."""

import re
from dataclasses import dataclass

from botocore.exceptions import ClientError

from leaseguard.model.errors import BadInput, NotFound
from leaseguard.runtime.guard import Guard
from leaseguard.services import aws

DEFAULT = "leaseguard"
_MEMORY = {"PassMemory": "PASS_MEMORY", "FunctionMemory": "FUNCTION_MEMORY"}
_VARIABLES = {
    "ApiUrl": "API_URL",
    "TableName": "TABLE",
    "BucketName": "BUCKET",
    "AlertsTopic": "ALERTS_TOPIC",
    "AlarmsTopic": "ALARMS_TOPIC",
}


@dataclass(frozen=True)
class Stack:
    name: str
    guard: Guard
    parameters: dict[str, str]
    loopback_only: bool  # This marks a local stack that may not write to real providers.


def find_stack(name: str) -> Stack:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,127}", name):
        raise BadInput("--stack: give the stack's name, which has letters, digits and hyphens")
    try:
        cloudformation = aws.client("cloudformation")
    except ValueError as error:
        # botocore raises this for a region or an endpoint that it cannot use.
        raise BadInput(f"AWS is not set up here: {error}; check AWS_DEFAULT_REGION") from None
    try:
        stack = cloudformation.describe_stacks(StackName=name)["Stacks"][0]
    except ClientError as error:
        if "does not exist" not in str(error):
            raise
        raise NotFound(
            f"there is no stack {name} in {cloudformation.meta.region_name}; check --stack and "
            "AWS_DEFAULT_REGION, or deploy it with `sam build && sam deploy --guided`"
        ) from None
    outputs = {each["OutputKey"]: each["OutputValue"] for each in stack.get("Outputs", [])}
    if not outputs.keys() >= _VARIABLES.keys():
        raise NotFound(
            f"stack {name} ({stack['StackStatus']}) lacks the guard's outputs; "
            "check --stack, or wait until `sam deploy` has finished"
        )
    environment = {variable: outputs[output] for output, variable in _VARIABLES.items()}
    environment |= {"STACK": name, "SIGNING_KEY": outputs.get("SigningKeyArn", "")}
    parameters = {p["ParameterKey"]: p["ParameterValue"] for p in stack.get("Parameters", [])}
    environment |= {variable: parameters.get(key, "512") for key, variable in _MEMORY.items()}
    _, partition, _, region, account, _ = outputs["AlertsTopic"].split(":")
    environment["WORKFLOWS"] = f"arn:{partition}:states:{region}:{account}:stateMachine:{name}"
    return Stack(name, Guard(environment), parameters, "LoopbackOnly" in outputs)
