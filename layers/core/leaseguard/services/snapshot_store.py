"""Snapshots and launches in S3. A pod reaches them only through URLs signed for one object."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from botocore.exceptions import ClientError

from leaseguard.model.agent import PackRequest, PartRequest, PartUrl
from leaseguard.model.errors import Unsound
from leaseguard.model.launch import Launch
from leaseguard.model.packs import Manifest
from leaseguard.model.snapshot import MAIN, Save, Upload
from leaseguard.services import aws

URL_SECONDS = 900
ARCHIVE, MANIFEST = "archive.tar.gz", "manifest.json"
# These are an archive in packs once it is joined, and the manifest of format 1 for that.
JOINED, JOINED_MANIFEST = "joined.tar.gz", "joined.json"
_PACK = ".pack"

_Where = dict[str, Any]


@dataclass(frozen=True)
class Stored:
    """An object, or an upload that was never completed."""

    job: str
    id: str
    key: str
    at: datetime
    upload_id: str | None = None

    @property
    def pack(self) -> str | None:
        """Returns the name of the pack, if this is one."""
        name = self.key.rpartition("/")[2]
        return f"{self.id}/{name.removesuffix(_PACK)}" if name.endswith(_PACK) else None

    @property
    def is_copy(self) -> bool:
        return self.key.endswith((JOINED, JOINED_MANIFEST))


class Whole(NamedTuple):
    """What S3 has of an archive in one piece."""

    bytes: int
    checksum: str | None
    manifest_sha256: str


class SnapshotStore:
    def __init__(self, bucket: str) -> None:
        self._bucket = bucket
        self._s3 = aws.client("s3")

    # Archives in packs

    def pack_url(self, job: str, snapshot: str, pack: PackRequest) -> PartUrl:
        """The key is the checksum that the URL is signed for, so no pack can be overwritten."""
        checksum = base64.b64encode(bytes.fromhex(pack.sha256)).decode()
        parameters = self._pack(job, f"{snapshot}/{pack.sha256}") | {"ChecksumSHA256": checksum}
        url = self._s3.generate_presigned_url("put_object", parameters, URL_SECONDS)
        return PartUrl(url=url, headers={"x-amz-checksum-sha256": checksum})

    def pack_download_url(self, job: str, name: str) -> str:
        return str(
            self._s3.generate_presigned_url("get_object", self._pack(job, name), URL_SECONDS)
        )

    def packs(self, job: str) -> dict[str, int]:
        """Returns the size of each of the job's packs, by name."""
        listed = self._pages("list_objects_v2", "Contents", Prefix=f"snapshots/{job}/")
        found = (
            (s.pack, each) for each in listed for s in _stored(each["Key"], each["LastModified"])
        )
        return {name: each["Size"] for name, each in found if name}

    def read_pack(self, job: str, name: str, start: int, end: int) -> bytes:
        answer = self._s3.get_object(**self._pack(job, name), Range=f"bytes={start}-{end - 1}")
        return bytes(answer["Body"].read())

    def put_manifest(self, job: str, snapshot: str, member: str, manifest: Manifest) -> str:
        """Returns the manifest's SHA-256."""
        body = manifest.model_dump_json().encode()
        self._s3.put_object(**self._where(job, snapshot, member, MANIFEST), Body=body)
        return hashlib.sha256(body).hexdigest()

    def manifest(self, job: str, snapshot: str, member: str) -> Manifest | None:
        body = self._read(self._where(job, snapshot, member, MANIFEST))
        return None if body is None else Manifest.model_validate_json(body)

    # Archives in one piece

    def open_upload(self, job: str, snapshot: str, member: str, name: str = ARCHIVE) -> str:
        where = self._where(job, snapshot, member, name)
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
            parts = self._parts(archive, str(save.upload_id))
            _expect_parts(parts, said)
            self._complete(archive, manifest, str(save.upload_id), parts, said.paths)
        except ClientError as error:
            code = error.response["Error"]["Code"]
            if code in ("EntityTooSmall", "InvalidPart"):
                raise Unsound(f"S3 refuses its parts ({code})") from None
            if code != "NoSuchUpload":  # An earlier try may have completed the upload.
                raise
        if (whole := self._whole(archive, manifest)) is None:
            raise Unsound("its upload has vanished from S3")
        if (whole.bytes, whole.checksum) != (said.bytes, said.checksum):
            raise Unsound("the object in S3 has another size or checksum")
        return whole.manifest_sha256

    def joined(self, job: str, snapshot: str, member: str) -> Whole | None:
        return self._whole(
            *(self._where(job, snapshot, member, n) for n in (JOINED, JOINED_MANIFEST))
        )

    def join(
        self,
        job: str,
        snapshot: str,
        member: str,
        paths: Sequence[str],
        parts_from: Callable[[int], Iterator[bytes]],
    ) -> None:
        """Uploads the parts that are still missing, and completes the archive after the last.

        `parts_from` gets the number of parts that are there, and may end the call by raising.
        """
        archive, manifest = (
            self._where(job, snapshot, member, n) for n in (JOINED, JOINED_MANIFEST)
        )
        begun = self._pages("list_multipart_uploads", "Uploads", Prefix=archive["Key"])
        upload_id = min((each["UploadId"] for each in begun), default=None)
        upload = {"UploadId": upload_id or self.open_upload(job, snapshot, member, JOINED)}
        with suppress(self._s3.exceptions.NoSuchUpload):  # Another call has completed it.
            done = len(self._parts(archive, upload["UploadId"]))
            for number, part in enumerate(parts_from(done), done + 1):
                checksum = base64.b64encode(hashlib.sha256(part).digest()).decode()
                self._s3.upload_part(
                    **archive, **upload, PartNumber=number, Body=part, ChecksumSHA256=checksum
                )
            parts = self._parts(archive, upload["UploadId"])
            self._complete(archive, manifest, upload["UploadId"], parts, paths)

    # Launches, and the sweep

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

    def _parts(self, archive: _Where, upload_id: str) -> list[dict[str, Any]]:
        return list(self._pages("list_parts", "Parts", Key=archive["Key"], UploadId=upload_id))

    def _complete(
        self,
        archive: _Where,
        manifest: _Where,
        upload_id: str,
        parts: list[dict[str, Any]],
        paths: Sequence[str],
    ) -> None:
        # The manifest is written first, since S3 lists the parts only until the upload completes.
        listed = [{"size": part["Size"], "sha256": part["ChecksumSHA256"]} for part in parts]
        body = json.dumps({"format": 1, "paths": paths, "parts": listed})
        self._s3.put_object(**manifest, Body=body.encode())
        fields = ("PartNumber", "ETag", "ChecksumSHA256")
        chosen = {"Parts": [{field: part[field] for field in fields} for part in parts]}
        self._s3.complete_multipart_upload(**archive, UploadId=upload_id, MultipartUpload=chosen)

    def _whole(self, archive: _Where, manifest: _Where) -> Whole | None:
        if (listed := self._read(manifest)) is None:
            return None
        try:
            head = self._s3.head_object(**archive, ChecksumMode="ENABLED")
        except ClientError as error:
            if error.response["Error"]["Code"] not in ("404", "NoSuchKey"):
                raise
            return None
        digest = hashlib.sha256(listed).hexdigest()
        return Whole(head["ContentLength"], head.get("ChecksumSHA256"), digest)

    def _read(self, where: _Where) -> bytes | None:
        try:
            return bytes(self._s3.get_object(**where)["Body"].read())
        except self._s3.exceptions.NoSuchKey:
            return None

    def _pack(self, job: str, name: str) -> _Where:
        return {"Bucket": self._bucket, "Key": f"snapshots/{job}/{name}{_PACK}"}

    def _pages(self, operation: str, field: str, **parameters: str) -> Iterator[dict[str, Any]]:
        for page in self._s3.get_paginator(operation).paginate(Bucket=self._bucket, **parameters):
            yield from page.get(field, [])

    def _where(self, job: str, snapshot: str, member: str, name: str) -> _Where:
        name = name if member == MAIN else f"{member}.{name}"
        return {"Bucket": self._bucket, "Key": f"snapshots/{job}/{snapshot}/{name}"}


def _expect_parts(parts: list[dict[str, Any]], said: Upload) -> None:
    if [part["PartNumber"] for part in parts] != list(range(1, len(parts) + 1)) or (
        len(parts) != said.parts
    ):
        raise Unsound(f"S3 holds {len(parts)} of its {said.parts} parts")
    digests = b"".join(base64.b64decode(part.get("ChecksumSHA256", "")) for part in parts)
    composite = base64.b64encode(hashlib.sha256(digests).digest()).decode()
    if f"{composite}-{len(parts)}" != said.checksum:
        raise Unsound("the parts in S3 have other checksums")


def _stored(key: str, at: datetime, upload_id: str | None = None) -> Iterator[Stored]:
    if len(parts := key.split("/")) == 4:  # A key of any other shape is not the guard's.
        yield Stored(parts[1], parts[2], key, at, upload_id)
