"""Reading a snapshot from its signed URLs, as its agent would, into a file or a trial folder."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx

from leaseguard.model.documents import SnapshotDownload
from leaseguard.model.errors import BadInput, RemoteError
from leaseguard_client.connection import Corrupt, http_client
from leaseguard_pod.archive.entries import inflate
from leaseguard_pod.archive.paths import Root, is_file, walk
from leaseguard_pod.archive.unpack import unpack
from leaseguard_pod.packs.reader import PackReader, read_manifest, read_parts
from leaseguard_pod.protocol import Manifest
from leaseguard_pod.support.failure import Failure
from leaseguard_pod.support.web import CallFailed


class Source(NamedTuple):
    links: Callable[[], SnapshotDownload]
    sign_packs: Callable[[list[str]], list[str]]
    progress: Callable[[int], object]


def download(source: Source, file: Path) -> None:
    """The file is either whole or absent."""
    if file.exists():
        raise BadInput(f"{file}: exists already; give another name")
    with _failing_plainly(file), tempfile.TemporaryDirectory(".part", ".", file.parent) as folder:
        draft = Path(folder, "archive")
        draft.touch(0o600)
        with _opened(source) as (_, pieces), draft.open("wb") as output:
            output.writelines(pieces)
        draft.rename(file)


def try_restore(source: Source, folder: Path | None) -> int:
    """Restores into a folder of its own, which it removes again. Returns the number of files."""
    place = folder or Path(tempfile.gettempdir())
    with (
        _failing_plainly(place),
        tempfile.TemporaryDirectory(prefix="leaseguard-", dir=place) as trial,
        _opened(source) as (manifest, pieces),
    ):
        # Each path gets a folder of its own, so that none can lead into another.
        top = Path(trial).resolve()
        paths = enumerate(sorted(manifest.paths))
        roots = [Root(path, str(top / str(number) / "root"), frozenset()) for number, path in paths]
        unpack(inflate(pieces), roots, roots)
        return sum(is_file(status) for _, status in walk(Root("/", str(top), frozenset())))


@contextmanager
def _opened(source: Source) -> Iterator[tuple[Manifest, Iterator[bytes]]]:
    """Provides the manifest, and the .tar.gz in pieces that match their checksums."""
    links, abandoned = source.links(), threading.Event()

    def get_part(start: int, size: int) -> bytes:
        nonlocal links
        try:
            return _get_range(s3, str(links.url), start, size)
        except CallFailed:
            links = source.links()  # The URL may have expired.
            raise

    def counted(piece: bytes) -> bytes:
        source.progress(len(piece))
        return piece

    # The download has a client of its own, so that the token does not go to S3.
    with http_client(links.manifest_url) as s3:
        manifest = read_manifest(_get(s3, links.manifest_url), str(links.manifest_sha256))
        if manifest.index:
            reader = PackReader(
                manifest.index, source.sign_packs, partial(_get_range, s3), abandoned
            )
            pieces: Iterator[bytes] = (packed for packed, _ in reader.chunks())
        else:
            pieces = read_parts(manifest.parts or [], get_part, abandoned)
        try:
            yield manifest, map(counted, pieces)
        finally:
            abandoned.set()


def _get_range(s3: httpx.Client, url: str, start: int, size: int) -> bytes:
    return _get(s3, url, {"Range": f"bytes={start}-{start + size - 1}"})


def _get(s3: httpx.Client, url: str, headers: dict[str, str] | None = None) -> bytes:
    try:
        return s3.get(url, headers=headers).raise_for_status().content
    except httpx.HTTPError as error:  # The error's text would show the signed URL.
        status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
        raise CallFailed(f"HTTP {status}" if status else type(error).__name__, status) from None


@contextmanager
def _failing_plainly(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{place}: {error.strerror}; give a place in a folder with room") from None
    except CallFailed as failure:
        raise RemoteError(f"the download failed ({failure}); try again") from None
    except Failure as failure:
        raise Corrupt(
            f"the snapshot could not be read: {failure}; try again, or take an older one"
        ) from None
