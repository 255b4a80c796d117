"""The upload of one snapshot: one or more scans, and then the index of the last."""

import hashlib
import logging
import threading
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Dict, List, Optional, Set, Union

from leaseguard_pod.archive.contents import Contents, contents_of
from leaseguard_pod.archive.links import Links
from leaseguard_pod.guard import Guard
from leaseguard_pod.packs.index import UNSENT, Index
from leaseguard_pod.packs.reader import PackReader, read_manifest
from leaseguard_pod.packs.scan import Scan
from leaseguard_pod.packs.spool import Spool
from leaseguard_pod.packs.writer import PackWriter, names_of, worn_out
from leaseguard_pod.protocol import (
    MAX_SNAPSHOT_BYTES,
    LeftOut,
    Pack,
    Parent,
    SnapshotOrder,
    SnapshotResult,
)
from leaseguard_pod.snapshots.download import get_range
from leaseguard_pod.support.background import with_retries
from leaseguard_pod.support.failure import Failure, describe
from leaseguard_pod.support.web import CallFailed, call

PACK_SECONDS = 120

log = logging.getLogger(__name__)


@dataclass
class Base:
    """A snapshot that is stored. The agent keeps its last, since only that has stamps."""

    name: str = ""  # This is the name of its index.
    index: Index = field(default_factory=Index)
    packs: Dict[int, Pack] = field(default_factory=dict)


class Upload:
    def __init__(self, order: SnapshotOrder, guard: Guard, last: Base) -> None:
        self.base = last  # This becomes the new snapshot, once that is uploaded.
        self.abandoned = threading.Event()
        self.unclean: Optional[str] = None
        self.contents = Contents()
        self._order = order
        self._guard = guard
        self._writer: Optional[PackWriter] = None
        self._worn_out: Set[int] = set()
        self._index = Index()
        self._files = self._sent_bytes = 0
        self._left_out: Optional[List[LeftOut]] = None

    def progress(self) -> SnapshotResult:
        return SnapshotResult(
            self._order.id,
            "uploading",
            bytes=self._sent_bytes,
            files=self._files,
            paths=[root.path for root in self.contents.roots],
            empty=self.contents.empty,
            unclean=self.unclean,
            left_out=self._left_out or [],
        )

    def of_stopped_workload(self, unclean: Optional[str]) -> SnapshotResult:
        """Reads every file, so that a close rests on no timestamp."""
        self.unclean = unclean
        if torn := self.scan().torn:
            raise Failure(f"{torn[0]!r} changed while it was read")
        return self.finish()

    def scan(
        self, spool: Optional[Spool] = None, check: Optional[Callable[[], None]] = None, **how: Any
    ) -> Scan:
        """Reads the paths anew. With a `spool`, nothing is sent, and `send_spooled` must follow."""
        writer, contents = self._open(), contents_of(self._order.paths)
        store = (spool or writer).add
        scan = Scan(self._index, store, check or self.check, self._worn_out, **how)
        if self._left_out is None:  # Following links is slow, so only the first scan does it.
            links = Links(contents.roots)
            scan.run(contents.roots, links.note)
            self._left_out = links.left_out
        else:
            scan.run(contents.roots)
        self._index, self._files, self.contents = scan.index, scan.files, contents
        return scan

    def send_spooled(self, spool: Spool) -> None:
        sent = [self._open().add(chunk_id, chunk) for chunk_id, chunk in spool]
        for place, record in enumerate(self._index if sent else ()):
            if record.pack == UNSENT:
                self._index[place] = sent[record.offset]._replace(times=record.times)

    def finish(self) -> SnapshotResult:
        writer, used = self._open(), self._index.bytes_by_pack()
        if (size := sum(used.values())) > MAX_SNAPSHOT_BYTES:
            raise Failure(f"the snapshot is larger than {MAX_SNAPSHOT_BYTES >> 30} GiB")
        writer.flush()
        packs = {number: writer.packs[number] for number in used}
        content = self._index.to_bytes(names_of(packs))
        is_same = self.base.name.endswith(hashlib.sha256(content).hexdigest())
        self.base = Base(
            self.base.name if is_same else self._send(content).name, self._index, packs
        )
        return replace(self.progress(), state="uploaded", bytes=size, index=self.base.name)

    def check(self) -> None:
        if self.abandoned.is_set():
            raise Failure("the snapshot was abandoned")

    def _open(self) -> PackWriter:
        if self._writer is None:
            self.base = self._read_parent(self._order.parent) if self._order.parent else Base()
            self._index, self._worn_out = (
                self.base.index,
                worn_out(self.base.index, self.base.packs),
            )
            if self._worn_out:
                self._index.unstamp_packs(self._worn_out)
            self._writer = PackWriter(self._send, self.base.packs)
        return self._writer

    def _read_parent(self, parent: Parent) -> Base:
        try:
            document = with_retries(
                lambda: call("GET", parent.manifest_url, {}), "its manifest", self.abandoned
            )
            manifest = read_manifest(document, parent.manifest_sha256)
            if manifest.index is None or manifest.index.name == self.base.name:
                return self.base if manifest.index else Base()
            sign = self._guard.sign_downloads
            index, names = PackReader(manifest.index, sign, get_range, self.abandoned).index()
        except Failure as failure:
            log.warning("everything is sent again, for lack of a parent: %s", describe(failure))
            return Base()
        by_name = {pack.name: pack for pack in manifest.packs or ()}
        packs = {number: by_name[name] for number, name in enumerate(names) if name}
        return Base(manifest.index.name, index, packs)

    def _send(self, content: Union[bytes, memoryview]) -> Pack:
        sha256 = hashlib.sha256(content).hexdigest()
        with_retries(lambda: self._put(sha256, content), "sending a pack", self.abandoned)
        self._sent_bytes += len(content)
        return Pack(f"{self._order.id}/{sha256}", len(content))

    def _put(self, sha256: str, content: Union[bytes, memoryview]) -> None:
        self.check()
        try:
            upload = self._guard.sign_upload(self._order.id, sha256, len(content))
        except CallFailed as failure:
            if failure.status == 409:
                raise Failure("the guard no longer wants this snapshot") from None
            raise
        # Without a content type, urllib would call the body a form.
        headers = {"Content-Type": "application/octet-stream", **upload.headers}
        call("PUT", upload.url, headers, content, timeout=PACK_SECONDS)
