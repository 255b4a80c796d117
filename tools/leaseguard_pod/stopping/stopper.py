"""Stops the workload without cutting a write in half, or else says that it did."""

import logging
import math
import signal
import stat
import threading
import time
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Callable, Optional, Sequence, Set

from leaseguard_pod.protocol import SnapshotOrder
from leaseguard_pod.settings import OUTPUTS, STOP_CODES, Settings
from leaseguard_pod.state import State
from leaseguard_pod.stopping import cuts
from leaseguard_pod.stopping.cuts import Scene, Write
from leaseguard_pod.stopping.processes import descendants, other_processes
from leaseguard_pod.stopping.watch import Watch
from leaseguard_pod.stopping.workload import Workload
from leaseguard_pod.stopping.writes import (
    CTIME_LAG_SECONDS,
    Change,
    change_of,
    files_changed,
    latest_change,
    open_for_writing,
    read_form,
)
from leaseguard_pod.support.background import TICK_SECONDS, await_result
from leaseguard_pod.support.failure import Failure, clip

Check = Callable[[], None]

_CRASHES = range(128 + signal.SIGILL, 128 + signal.SIGSEGV + 1)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unclean:
    """Why a stop was unclean. The reason stands until the workload starts again.

    Until then, a second snapshot would save the same files.
    """

    reason: Optional[str]


class Stopper:
    def __init__(self, workload: Workload, settings: Settings, state: State) -> None:
        self._workload = workload
        self._grace = settings.stop_seconds
        self._stop_codes = settings.stop_codes
        self._outputs = settings.outputs
        self._state = state
        self._sigterm_at = math.inf  # SIGTERM was sent at this time.
        # This is the last write that was seen after SIGTERM.
        self._writing: Optional[Change] = None
        self._scene: Optional[Scene] = None  # This is the scene at the moment of SIGTERM.
        self._gone_at = math.inf

    @property
    def has_begun(self) -> bool:
        return self._sigterm_at < math.inf

    @property
    def unclean(self) -> Optional[str]:
        record = self._state.get(Unclean)
        return record.reason if record else None

    def stop(self, order: SnapshotOrder, check: Check) -> None:
        """`check` may end any wait by raising. A later call goes on from where this one ended."""
        limit = time.monotonic() + order.stop_seconds
        if not self.has_begun:
            # The grace after SIGTERM must fit in as well.
            latest = max(limit - self._grace, time.monotonic() + self._grace)
            self._terminate_in_a_lull(order.paths, latest, check)
        self._await_exit(order.paths, max(limit, self._sigterm_at + self._grace), check)
        if not self._kill():
            raise Failure("a process of the workload outlives SIGKILL")
        if scene := self._scene:
            self._note_failed_save(scene, order.paths, check)
            self._note_abandoned(scene, check)
            self._note_cut_by_sigterm(scene, check)
            self._scene = None
        self._gone_at = time.monotonic()
        self.expect_no_stranger(order.paths, check)

    def expect_no_stranger(self, paths: Sequence[str], check: Check) -> None:
        """With the workload gone, any process that still writes is beyond our signals."""
        for file in await_result(lambda: open_for_writing(paths, other_processes()), check):
            if cuts.spoils_a_snapshot(file, time.monotonic(), self._grace, self._gone_at):
                raise Failure(
                    f"process {file.pid} is not part of the workload, "
                    f"and is writing {file.change.path!r}"
                )

    def finish(self) -> bool:
        """Waits only for the rest of the grace. Returns False if a process outlives SIGKILL."""
        self._terminate()
        self._wait_until(self._sigterm_at + self._grace, lambda: None)
        return self._kill()

    def reset(self) -> None:
        """Call this just before the workload starts."""
        self._sigterm_at, self._writing, self._scene = math.inf, None, None
        if self.unclean:
            self._remember(Unclean(None))

    def _terminate_in_a_lull(self, paths: Sequence[str], limit: float, check: Check) -> None:
        """Sends SIGTERM once it would cut no write, or once the time is up."""
        watch = Watch(
            paths, self._outputs, max(self._grace, cuts.RECENT_SECONDS), self._workload.began
        )
        while self._workload.reap():
            began = time.monotonic()
            if not cuts.should_wait(await_result(watch.look, check)) or time.monotonic() >= limit:
                # The workload is suspended, so it opens no file between this look and the signal.
                with self._workload.suspended():
                    scene = await_result(watch.glance, check)
                    if scene.now >= limit or not cuts.should_wait(scene):
                        self._terminate(scene)
                        break
            # Looking must not take the processor from the write that we are waiting for.
            pause = max(time.monotonic() - began, TICK_SECONDS)
            self._wait_until(min(time.monotonic() + pause, limit), check)
        self._terminate()

    def _note_failed_save(self, scene: Scene, paths: Sequence[str], check: Check) -> None:
        """A handler may crash in its save, or be killed by a wrapper."""
        failures = self._workload.ends.codes.difference(self._stop_codes)

        def find_cut() -> Optional[Change]:
            since, patience = self._sigterm_at - CTIME_LAG_SECONDS, max(self._grace, 1)
            were_open = (change_of(each.file.change.path) for each in cuts.unfinished(scene))
            changed = files_changed(paths, since, time.monotonic() + patience)
            forms = ((each, read_form(each)) for each in chain(filter(None, were_open), changed))
            if (cut := cuts.cut_after_sigterm(forms, scene, bool(failures))) or not failures:
                return cut
            gone = (each.file for each in scene.writes if not change_of(each.file.change.path))
            folders = files_changed(paths, since, time.monotonic() + patience, stat.S_ISDIR)
            return cuts.lost_file(folders, gone)

        if self.unclean or (cut := await_result(find_cut, check)) is None:
            return
        if not failures:
            self._note_stopped(cut, scene)
            return
        self._note(f"the workload was changing {cut.path!r} as it stopped, {_say(failures)}")

    def _note_abandoned(self, scene: Scene, check: Check) -> None:
        """A handler that renames or removes such a file has dealt with it."""
        for cut in cuts.abandoned(scene):
            if not self.unclean and await_result(partial(change_of, cut.path), check):
                self._note_stopped(cut, scene)

    def _note_cut_by_sigterm(self, scene: Scene, check: Check) -> None:
        """Go and Node.js catch SIGTERM only to die of it, which shows only once they have gone."""
        cut = None
        for write in cuts.unfinished(scene):
            if self._workload.ends.may_have_died_of_sigterm(write.file.pid):
                change = await_result(partial(change_of, write.file.change.path), check)
                # A handler that finishes the file, and then dies of the signal, has changed it.
                if change and (write.is_fast or not self._is_since_told(change)):
                    cut = change
        self._note_stopped(cut, scene)

    def _await_exit(self, paths: Sequence[str], limit: float, check: Check) -> None:
        """Returns when the workload has gone, or is to be killed."""
        quiet_at = self._sigterm_at + self._grace
        while self._wait_until(min(quiet_at, limit), check):
            now = time.monotonic()
            change = self._change_since_told(paths, check)
            quiet_at = limit if change else now  # A save may pause between its files.
            is_recent = change and change.at > now - min(self._grace, cuts.RECENT_SECONDS)
            self._writing = change if is_recent else None
            for file in await_result(lambda: open_for_writing(paths, descendants()), check):
                if file.form == "log":
                    continue
                if self._is_since_told(file.change):
                    self._writing = file.change
                    quiet_at = max(quiet_at, file.change.at + self._grace)
                elif cuts.is_unfinished(Write(file), now, self._grace):
                    self._writing = file.change
            if now >= min(quiet_at, limit) and self._workload.reap():
                return

    def _change_since_told(self, paths: Sequence[str], check: Check) -> Optional[Change]:
        abandoned = threading.Event()

        def keep_watch() -> None:
            check()
            if not self._workload.reap():
                abandoned.set()

        try:
            change = await_result(partial(latest_change, paths, abandoned), keep_watch)
        finally:
            abandoned.set()
        return change if change and self._is_since_told(change) else None

    def _is_since_told(self, change: Change) -> bool:
        return change.at >= self._sigterm_at - CTIME_LAG_SECONDS

    def _wait_until(self, moment: float, check: Check) -> bool:
        """Returns whether the workload lives on."""
        while self._workload.reap():
            check()
            if time.monotonic() >= moment:
                return True
            time.sleep(TICK_SECONDS)
        return False

    def _terminate(self, scene: Optional[Scene] = None) -> None:
        if not self.has_begun:
            self._sigterm_at = time.monotonic()
            self._scene = scene
            self._workload.terminate()
            if scene:
                self._note_stopped(cuts.cut_at_once(scene), scene)

    def _kill(self) -> bool:
        if not self._workload.reap():
            return True
        log.warning("the workload has not stopped on SIGTERM: killing it")
        is_gone = self._workload.kill()
        self._note_killed(self._writing)
        return is_gone

    def _note_stopped(self, cut: Optional[Change], scene: Scene) -> None:
        if cut is None:
            return
        if cut is scene.shard:
            self._note(
                f"the workload was stopped in a series of files, after {cut.path!r}; if each "
                f"file is whole by itself, match them with {OUTPUTS}"
            )
            return
        texts = {each.file.change.path for each in scene.writes if each.file.form == "text"}
        may_be_a_log = not cut.size or cut.path in texts
        hint = "; if it is a log, append to it or name it *.log" if may_be_a_log else ""
        self._note(f"the workload was stopped while it was writing {cut.path!r}{hint}")

    def _note_killed(self, writing: Optional[Change]) -> None:
        if writing:
            self._note(f"the workload was killed while it was writing {writing.path!r}")

    def _note(self, reason: str) -> None:
        log.warning("%s", clip(reason))
        self._remember(Unclean(clip(reason)))

    def _remember(self, record: Unclean) -> None:
        self._state.put(record)
        self._state.sync()


def _say(failures: Set[Optional[int]]) -> str:
    code = max(filter(None, failures), default=None)
    if code is None:
        return "and a wrapper hid how its command ended; start that with exec"
    if code == 128 + signal.SIGKILL:
        return "and was killed, by its launcher or for lack of memory; give it more time or memory"
    advice = f"; if a whole save ends so, add that code to {STOP_CODES}"
    return f"and failed with exit code {code}{'' if code in _CRASHES else advice}"
