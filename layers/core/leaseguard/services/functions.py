"""Lambda, for a function that starts further invocations of itself."""

import json
import os

from leaseguard.services import aws


def invoke_again(event: dict[str, str]) -> None:
    """Invokes this function again, and does not wait.

    A failure there counts among the function's errors, which its alarm watches.
    """
    aws.client("lambda").invoke(
        FunctionName=os.environ["AWS_LAMBDA_FUNCTION_NAME"],
        InvocationType="Event",
        Payload=json.dumps(event),
    )
