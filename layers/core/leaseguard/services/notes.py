"""Small state in S3, for the parts of the guard that must work without the table."""

from botocore.exceptions import ClientError

from leaseguard.model.errors import Conflict
from leaseguard.services import aws


class Notes:
    def __init__(self, bucket: str) -> None:
        self._bucket = bucket

    def read(self, key: str) -> tuple[bytes, str] | None:
        """Returns the note's bytes and version, or None if there is no note."""
        try:
            stored = aws.client("s3").get_object(Bucket=self._bucket, Key=key)
        except ClientError as error:
            if error.response["Error"]["Code"] != "NoSuchKey":
                raise
            return None
        return stored["Body"].read(), stored["ETag"]

    def write(self, key: str, body: str, version: str | None) -> str:
        """Writes the note, and returns its new version.

        Raises Conflict unless the stored note has `version`. None means that no note may exist.
        """
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        try:
            stored = aws.client("s3").put_object(
                Bucket=self._bucket, Key=key, Body=body.encode(), **condition
            )
        except ClientError as error:
            if error.response["Error"]["Code"] in (
                "PreconditionFailed",
                "ConditionalRequestConflict",
            ):
                raise Conflict(f"{key} changed meanwhile") from None
            raise
        return str(stored["ETag"])
