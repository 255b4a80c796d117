"""The pushed config, in S3, and the secrets that it refers to, in SSM."""

import functools
import os
import time

from botocore.exceptions import ClientError

from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput, RemoteError
from leaseguard.services import aws

CONFIG_KEY = "config/leaseguard.json"
_SECRET_SECONDS = 900


class Settings:
    def __init__(self, bucket: str) -> None:
        try:
            stored = aws.client("s3").get_object(Bucket=bucket, Key=CONFIG_KEY)
        except ClientError as error:
            if error.response["Error"]["Code"] != "NoSuchKey":
                raise
            self.config, self.push = Config(), ""
        else:
            self.config = _parse(stored["Body"].read())
            self.push = stored["Metadata"].get("push", "")

    def secret(self, reference: str) -> str:
        """Returns the secret, which is cached until the next push or for up to 15 minutes."""
        try:
            return _cached(reference, self.push, int(time.time()) // _SECRET_SECONDS)
        except BadInput as error:
            raise RemoteError(str(error), lasting=True) from None


@functools.lru_cache(maxsize=1)
def _parse(stored: bytes) -> Config:
    """Every invocation reads the config, which rarely changes."""
    return Config.model_validate_json(stored)


@functools.lru_cache(maxsize=128)
def _cached(reference: str, _push: str, _period: int) -> str:
    return read_secret(reference)


def read_secret(reference: str) -> str:
    source, _, name = reference.partition(":")
    secret = (os.environ.get(name, "") if source == "env" else _parameter(name)).strip()
    if not secret:
        where = "export it in the environment" if source == "env" else "store it in SSM"
        raise BadInput(f"{reference} is not set; {where}")
    if not (secret.isascii() and secret.isprintable()):
        raise BadInput(f"{reference} holds line breaks or other odd characters; copy it again")
    return secret


def _parameter(name: str) -> str:
    try:
        answer = aws.client("ssm").get_parameter(Name=name, WithDecryption=True)
    except ClientError as error:
        if error.response["Error"]["Code"] != "ParameterNotFound":
            raise
        return ""
    return str(answer["Parameter"]["Value"])
