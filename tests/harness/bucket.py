"""MiniStack's S3, less the round trip for the config that every invocation makes."""

import io

from leaseguard.services import aws, settings


class Bucket:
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
        return {
            "Body": io.BytesIO(self._config["Body"]),
            "Metadata": self._config.get("Metadata", {}),
        }
