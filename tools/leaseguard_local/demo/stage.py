"""What an incident has to work with: the simulators, and the guard as its owner reaches it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import httpx

from leaseguard.model.finding import Notice
from leaseguard_local.simulated import Simulated

T = TypeVar("T")

PATIENCE_SECONDS = 75


class WrongOutcome(Exception):
    pass


class Outcome(NamedTuple):
    brief: str  # This fits on the last screen, beside the incident's name.
    told: str


@dataclass(frozen=True)
class Stage:
    providers: Simulated
    api: httpx.Client
    emails: list[Notice]
    folder: Path  # The disks of simulated rentals go here.
    kill_guard: Callable[[], None]  # This ends the local AWS, and the whole stack with it.
    over: threading.Event = field(default_factory=threading.Event)

    def call(self, method: str, path: str, body: object = None, **query: str) -> Any:
        answer = self.api.request(method, f"/v1{path}", json=body, params=query)
        expect(answer.is_success, f"{method} {path} answered {answer.text}")
        return answer.json()

    def service(self, job_id: str, account: str, dseq: str, **more: object) -> Any:
        body = {"account": account, "kind": "service", "rentals": [dseq], **more}
        return self.call("PUT", f"/jobs/{job_id}", body)

    def until(
        self, read: Callable[[], T | None], failure: str, patience: float = PATIENCE_SECONDS
    ) -> T:
        deadline = time.monotonic() + patience
        while not (value := read()):
            expect(time.monotonic() < deadline and not self.over.wait(1), failure)
        return value

    def job_when(self, job_id: str, state: str) -> dict[str, Any]:
        def read() -> dict[str, Any] | None:
            job = self.call("GET", f"/jobs/{job_id}")
            return dict(job) if job["state"] == state else None

        return self.until(read, f"job {job_id} never became {state}")

    def email_about(self, subject: str, words: str, patience: float = PATIENCE_SECONDS) -> Notice:
        def find() -> Notice | None:
            return next((e for e in self.emails if subject in e.subject and words in e.body), None)

        return self.until(find, f"no {subject} e-mail mentions {words}", patience)


def expect(holds: object, failure: str) -> None:
    if not holds:
        raise WrongOutcome(failure)
