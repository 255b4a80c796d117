"""Downloading a snapshot from its signed URLs to a file that is either whole or absent."""

import base64
import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path

import httpx
from pydantic import BaseModel

from leaseguard.model.documents import SnapshotDownload
from leaseguard.model.errors import BadInput, GuardError, RemoteError
from leaseguard_client.connection import http_client

_CHUNK_BYTES = 1 << 20


class Corrupt(GuardError):
    """What was downloaded is not what the guard verified."""


class _Part(BaseModel):
    size: int
    sha256: str


class _Manifest(BaseModel):
    parts: list[_Part]


def download(snapshot: SnapshotDownload, file: Path, progress: Callable[[int], object]) -> None:
    try:
        if file.exists():
            raise BadInput(f"{file}: exists already; give another name")
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".leaseguard-") as folder:
            partial = Path(folder, "archive")
            partial.touch(0o600)
            _verify(partial, _fetch(snapshot, partial, progress))
            partial.rename(file)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}; give a file in a folder with room") from None
    except (httpx.HTTPError, ValueError) as error:  # The error's text would show the signed URL.
        status = isinstance(error, httpx.HTTPStatusError) and error.response.status_code
        why = status or type(error).__name__
        raise RemoteError(f"the download failed ({why}); try again") from None


def _fetch(snapshot: SnapshotDownload, file: Path, progress: Callable[[int], object]) -> _Manifest:
    # The download has a client of its own, so that the token does not go to S3.
    with http_client(snapshot.url) as s3, file.open("wb") as output:
        listed = s3.get(snapshot.manifest_url).raise_for_status().content
        if hashlib.sha256(listed).hexdigest() != snapshot.manifest_sha256:
            raise _corrupt("its manifest has changed since the guard verified it")
        with s3.stream("GET", snapshot.url) as response:
            for chunk in response.raise_for_status().iter_bytes(_CHUNK_BYTES):
                progress(output.write(chunk))
    return _Manifest.model_validate_json(listed)


def _verify(file: Path, manifest: _Manifest) -> None:
    if file.stat().st_size != sum(part.size for part in manifest.parts):
        raise _corrupt("its size is not the one in its manifest")
    with file.open("rb") as archive:
        for number, part in enumerate(manifest.parts, start=1):
            digest = hashlib.sha256()
            for start in range(0, part.size, _CHUNK_BYTES):
                digest.update(archive.read(min(_CHUNK_BYTES, part.size - start)))
            if base64.b64encode(digest.digest()).decode() != part.sha256:
                raise _corrupt(f"part {number} does not have the checksum in its manifest")


def _corrupt(why: str) -> Corrupt:
    return Corrupt(f"the snapshot was not saved: {why}; try again, or take an older one")
