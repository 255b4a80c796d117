"""A snapshot's bytes, none of which is handed on before its checksum has been checked.

The agent and the client both read through this module, each with its own HTTP.
"""

import hashlib
import itertools
import threading
from concurrent.futures import Future
from functools import partial
from typing import Callable, Dict, Iterable, Iterator, List, Optional, Sequence, Tuple, TypeVar

from leaseguard_pod.packs.compression import decompress
from leaseguard_pod.packs.index import Index, PackNames, Record, read_index
from leaseguard_pod.protocol import Manifest, Pack, Part, checksum
from leaseguard_pod.support.background import in_background, with_retries
from leaseguard_pod.support.failure import Failure
from leaseguard_pod.support.shapes import parse
from leaseguard_pod.support.web import CallFailed

T = TypeVar("T")

MOST_PART_BYTES = 16 << 20
WINDOW_BYTES = 8 << 20  # The chunks of this much of the archive are fetched together.
CALLS_AT_ONCE = 8
CHEAP_GAP_BYTES = 256 << 10  # Another call would take longer than fetching this much for nothing.
URLS_AT_ONCE = 100

# The arguments are a URL, the first byte and the number of bytes. A failure raises CallFailed.
Get = Callable[[str, int, int], bytes]
Fetched = Dict[bytes, bytes]  # These are packed chunks, by id.


def read_manifest(document: bytes, sha256: str) -> Manifest:
    if hashlib.sha256(document).hexdigest() != sha256.lower():
        raise Failure("the manifest does not match its checksum")
    manifest = parse(Manifest, document, "manifest")
    parts = manifest.parts or []
    if not (manifest.index or (parts and all(0 < part.size <= MOST_PART_BYTES for part in parts))):
        raise Failure("manifest.parts is not valid")
    return manifest


def read_parts(
    parts: Sequence[Part], get: Callable[[int, int], bytes], abandoned: threading.Event
) -> Iterator[bytes]:
    """Yields the .tar.gz of a snapshot of format 1."""

    def get_checked(start: int, part: Part) -> bytes:
        if checksum(content := get(start, part.size)) != part.sha256:
            raise CallFailed("it does not match its checksum")
        return content

    starts = itertools.accumulate((part.size for part in parts), initial=0)
    return _one_ahead(
        partial(with_retries, partial(get_checked, start, part), f"part {number}", abandoned)
        for number, (start, part) in enumerate(zip(starts, parts), 1)
    )


class PackReader:
    """Reads a snapshot of format 2."""

    def __init__(
        self,
        index: Pack,
        sign: Callable[[List[str]], List[str]],
        get: Get,
        abandoned: threading.Event,
    ) -> None:
        self._index = index
        self._sign = sign
        self._get = get
        self._abandoned = abandoned
        self._packs: PackNames = []
        self._urls: Dict[str, str] = {}
        self._signing = threading.Lock()

    def index(self) -> Tuple[Index, PackNames]:
        def get_checked() -> bytes:
            content = self._get_range(self._index.name, 0, self._index.size)
            if not self._index.name.endswith(hashlib.sha256(content).hexdigest()):
                raise CallFailed("it does not match its checksum")
            return content

        return read_index(with_retries(get_checked, "fetching the index", self._abandoned))

    def chunks(self) -> Iterator[Tuple[bytes, bytes]]:
        """Yields each chunk in order, as gzip and as it is in the tar."""
        index, self._packs = self.index()
        windows = (partial(self._fetch_window, window) for window in _windows(index))
        for window, fetched in _one_ahead(windows):
            for record in window:
                packed = fetched[record.id]
                chunk = decompress(packed, record.id)
                pair = (packed, chunk) if chunk else self._fetch_again(record)
                yield from itertools.repeat(pair, record.times)

    def _fetch_window(self, window: List[Record]) -> Tuple[List[Record], Fetched]:
        runs, fetched = _runs(window), {}
        lanes = (runs[lane::CALLS_AT_ONCE] for lane in range(min(len(runs), CALLS_AT_ONCE)))
        for lane in [in_background(partial(self._fetch_runs, each)) for each in lanes]:
            fetched.update(lane.result())
        return window, fetched

    def _fetch_runs(self, runs: List[List[Record]]) -> Fetched:
        fetched = {}
        for run in runs:
            name, start = str(self._packs[run[0].pack]), run[0].offset
            get = partial(self._get_range, name, start, run[-1].offset + run[-1].length - start)
            content = with_retries(get, f"fetching pack {run[0].pack}", self._abandoned)
            for record in run:
                at = record.offset - start
                fetched[record.id] = content[at : at + record.length]
        return fetched

    def _fetch_again(self, record: Record) -> Tuple[bytes, bytes]:
        def get_checked() -> Tuple[bytes, bytes]:
            packed = self._get_range(str(self._packs[record.pack]), record.offset, record.length)
            if not (chunk := decompress(packed, record.id)):
                raise CallFailed("a chunk does not match its checksum")
            return packed, chunk

        return with_retries(get_checked, f"fetching pack {record.pack}", self._abandoned)

    def _get_range(self, name: str, start: int, size: int) -> bytes:
        try:
            content = self._get(self._url_of(name), start, size)
        except CallFailed:
            self._urls = {}  # They may have expired.
            raise
        if len(content) != size:
            raise CallFailed("the answer was cut short")
        return content

    def _url_of(self, name: str) -> str:
        with self._signing:
            if (url := self._urls.get(name)) is None:
                later = self._packs[self._packs.index(name) :] if name in self._packs else [name]
                unsigned = (each for each in later if each and each not in self._urls)
                names = list(itertools.islice(unsigned, URLS_AT_ONCE))
                signed = dict(zip(names, self._sign(names)))
                self._urls, url = {**self._urls, **signed}, signed[name]
            return url


def _windows(records: Iterable[Record]) -> Iterator[List[Record]]:
    window: List[Record] = []
    size = 0
    for record in records:
        if window and size + record.length > WINDOW_BYTES:
            yield window
            window, size = [], 0
        window.append(record)
        size += max(record.length, 512)  # Each record takes some memory too.
    yield window


def _runs(window: List[Record]) -> List[List[Record]]:
    """Groups the chunks that lie near each other in a pack, so that one call gets them."""
    runs: List[List[Record]] = []
    last: Optional[Record] = None
    waste = 0  # The gaps in the present run exceed its chunks by this much.
    for record in sorted(set(window), key=lambda each: (each.pack, each.offset, each.length)):
        gap = record.offset - last.offset - last.length if last else 0
        if not last or record.pack != last.pack or waste + gap > CHEAP_GAP_BYTES:
            runs.append([])
            waste = gap = 0
        runs[-1].append(record)
        last, waste = record, waste + gap - record.length
    return runs


def _one_ahead(fetches: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Runs each fetch while the result of the one before is used."""
    begun: Iterator[Future[T]] = map(in_background, fetches)
    upcoming = next(begun, None)
    while upcoming:
        result = upcoming.result()
        upcoming = next(begun, None)
        yield result
