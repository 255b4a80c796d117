"""Snapshots and launches in S3. A pod reaches them only through URLs signed for one object."""

import base64
import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from botocore.exceptions import ClientError

from leaseguard.model.agent import PartRequest, PartUrl
from leaseguard.model.errors import GuardError
from leaseguard.model.launch import Launch
from leaseguard.model.snapshot import MAIN, Save, Upload
from leaseguard.services import aws

URL_SECONDS = 900
ARCHIVE, MANIFEST = "archive.tar.gz", "manifest.json"


class Unsound(GuardError):
    """What is in S3 is not what the agent says that it sent."""


@dataclass(frozen=True)
class Stored:
    """An object, or an upload that was never completed."""

    job: str
    id: str
    key: str
    at: datetime
    upload_id: str | None = None


class SnapshotStore:
    def __init__(self, bucket: str) -> None:
        self._bucket = bucket
        self._s3 = aws.client("s3")

    def open_upload(self, job: str, snapshot: str, member: str) -> str:
        where = self._where(job, snapshot, member, ARCHIVE)
        return str(
            self._s3.create_multipart_upload(**where, ChecksumAlgorithm="SHA256")["UploadId"]
        )

    def part_url(self, job: str, snapshot: str, save: Save, part: PartRequest) -> PartUrl:
        """Returns a URL signed over the checksum, so that S3 takes these bytes and no others."""
        parameters = self._where(job, snapshot, save.member, ARCHIVE) | {
            "UploadId": save.upload_id,
            "PartNumber": part.number,
            "ChecksumSHA256": part.sha256,
        }
        url = self._s3.generate_presigned_url("upload_part", parameters, URL_SECONDS)
        return PartUrl(url=url, headers={"x-amz-checksum-sha256": part.sha256})

    def download_url(self, job: str, snapshot: str, member: str, name: str = ARCHIVE) -> str:
        where = self._where(job, snapshot, member, name)
        return str(self._s3.generate_presigned_url("get_object", where, URL_SECONDS))

    def verify(self, job: str, snapshot: str, save: Save, said: Upload) -> str:
        """Completes the upload, checks the object itself, and returns the manifest's SHA-256."""
        if not said.bytes:
            raise Unsound("it is empty")
        archive, manifest = (
            self._where(job, snapshot, save.member, n) for n in (ARCHIVE, MANIFEST)
        )
        try:
            self._complete(archive, manifest, str(save.upload_id), said)
        except ClientError as error:
            code = error.response["Error"]["Code"]
            if code in ("EntityTooSmall", "InvalidPart"):
                raise Unsound(f"S3 refuses its parts ({code})") from None
            if code != "NoSuchUpload":  # An earlier try may have completed the upload.
                raise
        try:
            head = self._s3.head_object(**archive, ChecksumMode="ENABLED")
            listed = self._s3.get_object(**manifest)["Body"].read()
        except ClientError as error:
            if error.response["Error"]["Code"] not in ("404", "NoSuchKey"):
                raise
            raise Unsound("its upload has vanished from S3") from None
        if (head["ContentLength"], head.get("ChecksumSHA256")) != (said.bytes, said.checksum):
            raise Unsound("the object in S3 has another size or checksum")
        return hashlib.sha256(listed).hexdigest()

    def put_launch(self, job: str, launch: Launch) -> None:
        key = f"launches/{job}/{launch.digest}/launch.json"
        body = json.dumps({"format": 1, "launch": launch.model_dump(mode="json")})
        self._s3.put_object(Bucket=self._bucket, Key=key, Body=body.encode())

    def get_launch(self, job: str, digest: str) -> Launch:
        stored = self._s3.get_object(
            Bucket=self._bucket, Key=f"launches/{job}/{digest}/launch.json"
        )
        return Launch.model_validate(json.load(stored["Body"])["launch"])

    def everything(self) -> Iterator[Stored]:
        for folder in ("snapshots/", "launches/"):
            for each in self._pages("list_objects_v2", "Contents", Prefix=folder):
                yield from _stored(each["Key"], each["LastModified"])
        for each in self._pages("list_multipart_uploads", "Uploads", Prefix="snapshots/"):
            yield from _stored(each["Key"], each["Initiated"], each["UploadId"])

    def remove(self, stored: Stored) -> None:
        where = {"Bucket": self._bucket, "Key": stored.key}
        if stored.upload_id is None:
            self._s3.delete_object(**where)
            return
        with suppress(self._s3.exceptions.NoSuchUpload):
            self._s3.abort_multipart_upload(**where, UploadId=stored.upload_id)

    def _complete(
        self, archive: dict[str, Any], manifest: dict[str, Any], upload_id: str, said: Upload
    ) -> None:
        parts = list(self._pages("list_parts", "Parts", Key=archive["Key"], UploadId=upload_id))
        if [part["PartNumber"] for part in parts] != list(range(1, len(parts) + 1)) or len(
            parts
        ) != said.parts:
            raise Unsound(f"S3 holds {len(parts)} of its {said.parts} parts")
        digests = b"".join(base64.b64decode(part.get("ChecksumSHA256", "")) for part in parts)
        if (
            f"{base64.b64encode(hashlib.sha256(digests).digest()).decode()}-{len(parts)}"
            != said.checksum
        ):
            raise Unsound("the parts in S3 have other checksums")
        # The manifest is written first, since S3 lists the parts only until the upload completes.
        listed = [{"size": part["Size"], "sha256": part["ChecksumSHA256"]} for part in parts]
        body = json.dumps({"format": 1, "paths": said.paths, "parts": listed})
        self._s3.put_object(**manifest, Body=body.encode())
        fields = ("PartNumber", "ETag", "ChecksumSHA256")
        chosen = {"Parts": [{field: part[field] for field in fields} for part in parts]}
        self._s3.complete_multipart_upload(**archive, UploadId=upload_id, MultipartUpload=chosen)

    def _pages(self, operation: str, field: str, **parameters: str) -> Iterator[dict[str, Any]]:
        for page in self._s3.get_paginator(operation).paginate(Bucket=self._bucket, **parameters):
            yield from page.get(field, [])

    def _where(self, job: str, snapshot: str, member: str, name: str) -> dict[str, Any]:
        name = name if member == MAIN else f"{member}.{name}"
        return {"Bucket": self._bucket, "Key": f"snapshots/{job}/{snapshot}/{name}"}


def _stored(key: str, at: datetime, upload_id: str | None = None) -> Iterator[Stored]:
    if len(parts := key.split("/")) == 4:  # A key of any other shape is not the guard's.
        yield Stored(parts[1], parts[2], key, at, upload_id)
