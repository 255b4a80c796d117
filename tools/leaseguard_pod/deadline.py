"""The timer that ends a pod. It never waits long for the guard, a disk or the workload."""

import logging
import os
import threading
import time
from concurrent.futures import wait
from typing import Optional

from leaseguard_pod.guard import BRIEF_SECONDS, Guard
from leaseguard_pod.hosts import PodApi
from leaseguard_pod.limits import (
    DeadlineAnswer,
    Facts,
    FirstBoot,
    Pod,
    deadline_of,
    ending_of,
    obstacle_of,
)
from leaseguard_pod.settings import Settings
from leaseguard_pod.state import DISK_SECONDS, State
from leaseguard_pod.support.background import backoff, in_background
from leaseguard_pod.support.failure import Complaints, Failure, describe
from leaseguard_pod.support.web import CALL_SECONDS, CallFailed

TICK_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 30
FIRST_READ_SECONDS = CALL_SECONDS + 2 * DISK_SECONDS

log = logging.getLogger(__name__)


class Deadline:
    def __init__(
        self, settings: Settings, guard: Guard, state: State, complaints: Complaints
    ) -> None:
        self.accepted = False  # The provider has agreed to end the pod.
        self._settings = settings
        self._guard = guard
        self._state = state
        self._complaints = complaints
        self._this_boot = time.time()
        self._title = settings.host.title if settings.host else ""
        self._own_key = settings.host.own_key if settings.host else None
        self._api: Optional[PodApi] = None
        if self._own_key and settings.provider and settings.rental:
            self._api = self._own_key.connect(settings.provider, settings.rental)
        self._pod_is_fresh = False
        self._has_read_pod = False
        self._first_read_over = threading.Event()
        self._settled = threading.Event()

    def start(self) -> None:
        in_background(self._keep_reading_pod)
        in_background(self._watch)

    def await_facts(self) -> None:
        """Waits a few seconds at most, after which `is_due` is as right as it can be."""
        self._settled.wait()

    def await_first_read(self) -> None:
        """A workload that crashes faster than the provider answers must not outrun the deadline."""
        self._first_read_over.wait(self._this_boot + FIRST_READ_SECONDS - time.time())

    def is_due(self) -> bool:
        deadline = deadline_of(self._facts()) if self._own_key else None
        return deadline is not None and deadline <= time.time()

    def _facts(self) -> Facts:
        first_boot = self._state.get(FirstBoot)
        return Facts(
            limits=self._settings.limits,
            this_boot=self._this_boot,
            first_boot=first_boot.at if first_boot else self._this_boot,
            pod=self._state.get(Pod),
            answer=self._state.get(DeadlineAnswer),
            is_read_in_this_boot=self._has_read_pod,
        )

    def _watch(self) -> None:
        self._settle()
        while True:
            self._complain_of_obstacle()  # The guard's answer may set a deadline, or lift it.
            if self.is_due():
                self._end_pod()
            time.sleep(TICK_SECONDS)

    def _settle(self) -> None:
        self._state.sync()
        if self._state.get(FirstBoot) is None:
            self._state.put(FirstBoot(self._this_boot))
        self._first_read_over.wait(BRIEF_SECONDS)
        self._settled.set()

    def _end_pod(self) -> None:
        """Returns only if the deadline moves."""
        log.warning("the deadline has come")
        self._guard.tell(ending=True)
        self._guard.ask_briefly()
        self._freshen_pod()
        pauses = backoff(1, LONGEST_PAUSE_SECONDS)
        while self.is_due():
            next_try = time.monotonic() + max(self._try_ending(), next(pauses))
            while self.is_due() and time.monotonic() < next_try:
                time.sleep(TICK_SECONDS)
            self._freshen_pod()
        log.info("the deadline has moved")
        self._complaints.withdraw("ending")
        self._guard.tell(ending=False)

    def _try_ending(self) -> float:
        """Returns the least seconds to the next try. Only the pod's end proves success."""
        facts = self._facts()
        # The agent already complains of both cases.
        if self._api is None or (facts.pod and facts.pod.in_cluster):
            return LONGEST_PAUSE_SECONDS
        try:
            if facts.pod and facts.pod.locked:
                self._api.unlock()
            ending = self._api.end(ending_of(facts))
        except Exception as error:  # noqa: BLE001
            # No error may end the tries.
            self._complaints.add("ending", f"cannot end this pod: {describe(error)}")
            self._pod_is_fresh = False  # The pod may have been locked since it was read.
            return error.retry_after if isinstance(error, CallFailed) else 0
        log.warning("%s has agreed to %s this pod", self._title, ending)
        self._complaints.withdraw("ending")
        self.accepted = True
        return LONGEST_PAUSE_SECONDS

    def _complain_of_obstacle(self) -> None:
        if obstacle := obstacle_of(self._facts()):
            self._complaints.add("obstacle", obstacle)
        else:
            self._complaints.withdraw("obstacle")

    def _freshen_pod(self) -> None:
        if not self._pod_is_fresh:
            wait([in_background(self._read_pod)], BRIEF_SECONDS)

    def _keep_reading_pod(self) -> None:
        """Goes on reading while the pod is locked, so that the complaint ends with the lock."""
        for pause in backoff(1, 300):
            retry_after = self._read_pod()
            self._first_read_over.set()
            pod = self._state.get(Pod)
            if self._api is None or (self._pod_is_fresh and pod and not pod.locked):
                return
            time.sleep(max(pause, retry_after))

    def _read_pod(self) -> float:
        """Returns the least seconds to the next try."""
        if self._api is None:
            return 0
        try:
            self._adopt(self._api.read())
        except Failure as failure:
            self._complaints.add("pod", self._say_unreadable(failure))
            self._guard.refresh()
            self._state.sync()
            self._keep_state_on_volume(self._state.get(Pod))
            return failure.retry_after if isinstance(failure, CallFailed) else 0
        return 0

    def _adopt(self, pod: Pod) -> None:
        # The volume is read first, since its state may extend the deadline that `pod` implies.
        self._keep_state_on_volume(pod)
        self._state.put(pod)
        self._has_read_pod = True
        self._pod_is_fresh = pod.started_at is not None
        self._complaints.withdraw("pod")
        self._complain_of_obstacle()
        if self._settings.limits.budget_usd is not None and not pod.usd_per_hour:
            why = f"{self._title} gives no cost, so the budget sets no deadline"
            self._complaints.add("pod", why)
            self._guard.refresh()

    def _keep_state_on_volume(self, pod: Optional[Pod]) -> None:
        def keep(volume: str) -> None:
            if os.path.isdir(volume):
                self._state.keep_in(volume)
                self._state.sync()

        if pod and pod.volume_path:
            volume = pod.volume_path
            wait([in_background(lambda: keep(volume))], DISK_SECONDS)

    def _say_unreadable(self, failure: Failure) -> str:
        is_refused = isinstance(failure, CallFailed) and failure.status in (401, 403, 404)
        if is_refused and self._own_key:
            key = self._own_key.key_variable
            return f"{self._title} refuses {key} ({failure}), so the agent cannot end this pod"
        return f"cannot read this pod's start and cost from {self._title}: {failure}"
