"""One snapshot of a running workload: what a power cut at a well-chosen instant would leave.

Most is sent while the workload runs. A brief freeze then covers only what has changed since.
"""

import os
import threading
import time
from contextlib import suppress
from dataclasses import replace
from stat import S_ISDIR, S_ISREG
from typing import Callable, List, Optional, Sequence, Tuple

from leaseguard_pod.archive.paths import VANISHED
from leaseguard_pod.live.freeze import TooLong, frozen
from leaseguard_pod.live.readiness import Habits, Series
from leaseguard_pod.packs.scan import MOST_NOTED, Scan
from leaseguard_pod.packs.spool import Spool, SpoolFull, new_spool
from leaseguard_pod.protocol import SnapshotOrder, SnapshotResult
from leaseguard_pod.settings import OUTPUTS
from leaseguard_pod.snapshots.upload import Upload
from leaseguard_pod.stopping import cuts
from leaseguard_pod.stopping.forms import DURABLE, final_name, is_download, is_output, is_temporary
from leaseguard_pod.stopping.processes import (
    descendants,
    is_hidden,
    may_have_written,
    other_processes,
)
from leaseguard_pod.stopping.writes import (
    Change,
    OpenFile,
    change_from,
    change_of,
    mapped_for_writing,
    open_for_writing,
    read_form,
)
from leaseguard_pod.support.failure import clip, describe

FREEZE_SECONDS = (
    4.5  # All freezes of one snapshot share this. With the watchdog's lag, it is under 5.
)
QUICK_SCAN_SECONDS = 1.5  # After a scan this quick, the next will fit in a freeze.
MOST_SCANS = 5
POLL_SECONDS = 0.1


class LiveSnapshot:
    def __init__(
        self, order: SnapshotOrder, upload: Upload, habits: Habits, outputs: Sequence[str]
    ) -> None:
        self._paths = order.paths
        self._upload = upload
        self._habits = habits
        self._outputs = outputs
        self._patience = order.stop_seconds  # This much is left for waiting.
        self._freeze_seconds = FREEZE_SECONDS
        self._freezing = threading.Lock()
        self._files: List[OpenFile] = []
        self._newest: List[Change] = []  # These are the large files that were written last.
        self._scanned_at = 0.0

    def run(self, unclean: Optional[str]) -> SnapshotResult:
        """Files that may be torn are uploaded all the same, since there may be nothing better."""
        trouble = self._capture()
        self._upload.unclean = unclean or (trouble and clip(trouble))
        return self._upload.finish()

    def abandon(self) -> None:
        """Returns once the workload is let go, and no freeze can follow."""
        self._upload.abandoned.set()
        if self._freezing.acquire(timeout=FREEZE_SECONDS + 1):
            self._freezing.release()

    def _capture(self) -> Optional[str]:
        """Returns why the files of the last scan may be torn, or None."""
        series = None
        while True:
            self._await_whole_files()
            scan, is_still = self._catch_up()
            series = series or Series(self._habits, time.monotonic())
            trouble = self._say_series(series, scan)
            if not (is_still or (trouble and self._patience > 0)):
                try:
                    trouble = self._scan_frozen(series)
                except TooLong:
                    return _say_too_long(scan)
                except SpoolFull as error:
                    return describe(error)
            if trouble is None or self._patience <= 0:
                return trouble or self._say_cut_short()
            self._wait(trouble, cuts.LULL_SECONDS)

    def _catch_up(self) -> Tuple[Scan, bool]:
        """Scans while that leaves ever less for the freeze.

        Also returns whether a whole scan has found no change, which makes a freeze needless.
        """
        last_seconds = float("inf")
        for number in range(MOST_SCANS):
            is_whole, contents = self._half_written() is None, self._upload.contents
            began, scan = time.monotonic(), self._scan()
            seconds = time.monotonic() - began
            is_same = (
                number > 0 and contents == self._upload.contents and len(scan.changed) < MOST_NOTED
            )
            changed = (*scan.torn, *(item.real for item in scan.changed))
            if is_whole and is_same and all(map(_is_log, changed)):
                return scan, True
            if seconds < QUICK_SCAN_SECONDS or seconds > 0.8 * last_seconds:
                break
            last_seconds = seconds
        return scan, False

    def _scan_frozen(self, series: Series) -> Optional[str]:
        while True:
            self._await_whole_files()
            with new_spool() as spool:
                with self._freezing:
                    self._upload.check()
                    began, scan = time.monotonic(), None
                    with frozen(self._freeze_seconds) as check_time:
                        half = self._half_written()
                        if half is None or self._patience <= 0:
                            scan = self._scan(spool, check_time)
                    self._freeze_seconds -= time.monotonic() - began
                if scan is None:  # A write began just before the freeze.
                    continue
                trouble = _say_half_written(half) or self._say_series(series, scan, began)
                self._upload.send_spooled(spool)
                return trouble or _say_torn(scan)

    def _scan(
        self, spool: Optional[Spool] = None, check_time: Callable[[], None] = lambda: None
    ) -> Scan:
        def check() -> None:
            self._upload.check()
            check_time()

        how = {
            "trusts_stamps": True,
            "unstamped": mapped_for_writing(self._paths, other_processes()),
            "left_out": {draft.path for draft in self._drafts()},
            "previous_began": self._scanned_at,
            "recent_since": time.time() - cuts.LULL_SECONDS,
        }
        self._scanned_at = time.time()
        for _ in range(MOST_SCANS):
            with suppress(*VANISHED):  # A path, such as a database's journal, has just gone.
                return self._note(self._upload.scan(spool, check, **how))
        return self._note(self._upload.scan(spool, check, **how))

    def _note(self, scan: Scan) -> Scan:
        self._newest = [change_from(item.real, item.status) for item in scan.newest]
        return scan

    def _half_written(self) -> Optional[Change]:
        self._files = open_for_writing(self._paths, other_processes())
        named = (file for file in self._files if not is_temporary(file.change.path))
        judged = [file for file in named if not self._is_output(file.change.path)]
        return self._habits.half_written(judged, time.monotonic())

    def _drafts(self) -> List[Change]:
        files = (file.change for file in self._files if file.form not in DURABLE)
        return [change for change in files if is_temporary(change.path)]

    def _is_output(self, real: str) -> bool:
        names = (real, final_name(real))
        return is_download(real) or any(is_output(name, self._outputs) for name in names)

    def _say_series(self, series: Series, scan: Scan, now: float = 0) -> Optional[str]:
        now, held = now or time.monotonic(), {file.change.path for file in self._files}
        files = [change_from(i.real, i.status) for i in scan.recent if S_ISREG(i.status.st_mode)]
        forms = {each.path: read_form(each) for each in files}
        closed = (each for each in files if not (each.path in held or self._is_output(each.path)))
        changes = [each for each in closed if forms[each.path] not in (*DURABLE, "lines")]
        drafts = [each for each in self._drafts() if not self._is_output(each.path)]
        # A folder that has changed, though nothing in it but a log has, may have lost a file.
        others = (i.real for i in scan.recent if forms.get(i.real) not in ("log", "lines"))
        explained = set(map(os.path.dirname, others))
        folders = (i for i in scan.recent if S_ISDIR(i.status.st_mode) and i.real not in explained)
        emptied = [replace(change_from(item.real, item.status), size=0) for item in folders]
        if latest := series.unfinished([*changes, *emptied], drafts, now):
            return (
                f"the workload kept writing a series of files, such as {latest.path!r}; if each "
                f"is whole by itself, match them with {OUTPUTS}"
            )
        # The kernel does not show which files such a process has open.
        fresh = [each for each in changes if now - each.at < cuts.LULL_SECONDS]
        if fresh and any(is_hidden(pid) and may_have_written(pid) for pid in descendants()):
            return _say_half_written(fresh[0])
        return None

    def _say_cut_short(self) -> Optional[str]:
        """A workload that crashed in mid-save has left a file that no process has open."""
        held = {file.change.path for file in self._files}
        files = (f for f in self._newest if not (f.path in held or self._is_output(f.path)))
        for file in files:
            if (form := read_form(file)) == "truncated":
                return f"{file.path!r} was written last, and lacks its end; replace or remove it"
            if form not in (*DURABLE, "lines", "text"):
                break
        return None

    def _await_whole_files(self) -> None:
        until = time.monotonic() + self._patience
        while (half := self._half_written()) and self._patience > 0:
            self._wait(_say_half_written(half), POLL_SECONDS)
            self._patience = until - time.monotonic()  # Each look takes time too.
        self._upload.unclean = None

    def _wait(self, reason: Optional[str], seconds: float) -> None:
        self._upload.unclean = reason and clip(reason)  # The guard shows why the snapshot waits.
        self._upload.abandoned.wait(min(seconds, self._patience))
        self._upload.check()
        self._patience -= seconds


def _is_log(real: str) -> bool:
    change = change_of(real)
    return change is not None and read_form(change) in ("log", "lines")


def _say_half_written(file: Optional[Change]) -> Optional[str]:
    if file is None:
        return None
    return (
        f"the workload kept writing {file.path!r}; write it under a name that ends in .tmp and "
        f"then rename it, or, if any beginning of it is of use, match it with {OUTPUTS}"
    )


def _say_torn(scan: Scan) -> Optional[str]:
    torn = next((real for real in scan.torn if not _is_log(real)), None)
    return torn and f"a process outside the workload changed {torn!r} while it was read"


def _say_too_long(scan: Scan) -> str:
    largest = max(scan.recent, key=lambda item: item.content_bytes, default=None)
    busy = f", such as {largest.real!r}," if largest and largest.content_bytes else ""
    return (
        f"the files that keep changing{busy} could not be read within a freeze of 5 s; "
        "have `before` copy them into the paths, and keep them outside"
    )
