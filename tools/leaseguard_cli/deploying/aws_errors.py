"""What to tell a person whose call to AWS has failed."""

from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    HTTPClientError,
    NoCredentialsError,
    NoRegionError,
)
from botocore.exceptions import ConnectionError as NoConnection

from leaseguard.model.errors import BadInput, GuardError
from leaseguard_client import Denied

FAILURES = (BotoCoreError, ClientError)


def explain(error: BotoCoreError | ClientError) -> GuardError:
    use = "use the credentials that deployed the stack (`aws configure`, or set AWS_PROFILE)"
    if isinstance(error, NoRegionError):
        return BadInput("no AWS region is set; export AWS_DEFAULT_REGION with the stack's region")
    if isinstance(error, NoCredentialsError):
        return Denied(f"there are no AWS credentials here; {use}")
    if isinstance(error, NoConnection | HTTPClientError):
        return GuardError(f"AWS gave no answer; check the network and the region ({error})")
    if isinstance(error, BotoCoreError):
        return BadInput(f"AWS is not set up here: {str(error).rstrip('.')}; {use}")
    code = error.response.get("Error", {}).get("Code", "")
    if any(word in code for word in ("Denied", "Token", "Auth", "Signature", "Unrecognized")):
        return Denied(f"AWS refused: {str(error).rstrip('.')}; {use}")
    return GuardError(f"AWS failed: {error}")
