"""One invocation's access to the stack. Each part is reached only when used, under its role."""

import logging
import os
import random
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TypeVar

from aws_lambda_powertools import Logger

from leaseguard.model import capacity
from leaseguard.model.account import Inventory, Known, Reading
from leaseguard.model.activity import Resuming
from leaseguard.model.config import Config
from leaseguard.model.controls import Hold
from leaseguard.model.errors import Conflict, Damaged, Refused
from leaseguard.model.finding import Notice, Pass
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import Clock
from leaseguard.providers.protocol import Provider
from leaseguard.providers.registry import connect
from leaseguard.providers.remote import BUDGET_SECONDS
from leaseguard.services import alerts, aws
from leaseguard.services.notes import Notes
from leaseguard.services.pace import Pace
from leaseguard.services.settings import Settings
from leaseguard.services.signing_key import SigningKey
from leaseguard.services.snapshot_store import SnapshotStore
from leaseguard.services.workflows import Workflow
from leaseguard.store.table import Table

T = TypeVar("T")

logger = Logger(service="leaseguard")
# Lambda's JSON logs take every library's INFO lines, and those of httpx would show secret URLs.
logging.getLogger("httpx").setLevel(logging.WARNING)


class Guard:
    def __init__(
        self, environment: Mapping[str, str] | None = None, *, has_write_keys: bool = False
    ) -> None:
        self._has_write_keys = has_write_keys
        self.environment = dict(os.environ if environment is None else environment)
        self._pace = Pace(alerts.EMAIL_RATE)

    @cached_property
    def table(self) -> Table:
        return Table(aws.client("dynamodb"), self.environment["TABLE"])

    @cached_property
    def settings(self) -> Settings:
        return Settings(self.environment["BUCKET"])

    @property
    def config(self) -> Config:
        return self.settings.config

    @property
    def snapshot_store(self) -> SnapshotStore:
        return SnapshotStore(self.environment["BUCKET"])

    @property
    def notes(self) -> Notes:
        return Notes(self.environment["BUCKET"])

    def workflow(self, subject: Job | RentalRecord) -> Workflow:
        """Returns the workflow that carries out the subject's activity."""
        resuming = isinstance(subject.activity, Resuming)
        return Workflow(f"{self.environment['WORKFLOWS']}-{'resume' if resuming else 'pause'}")

    @property
    def looks(self) -> Workflow:
        return Workflow(f"{self.environment['WORKFLOWS']}-look")

    @property
    def signing_key(self) -> SigningKey:
        return SigningKey(self.environment["SIGNING_KEY"])

    @property
    def api_url(self) -> str:
        return self.environment["API_URL"]

    @property
    def pass_memory(self) -> int:
        return int(self.environment["PASS_MEMORY"])

    @property
    def function_memory(self) -> int:
        return int(self.environment["FUNCTION_MEMORY"])

    def check_accounts_fit(self, names: Iterable[str]) -> None:
        """Raises Refused if an answer that loads these accounts at once would be cut off."""
        rentals = sum(self.reading(name).rentals for name in names)
        most = min(capacity.rentals_in(self.function_memory), capacity.MOST_IN_A_VIEW)
        if rentals > most:
            can_grow = most < capacity.MOST_IN_A_VIEW
            fix = "deploy it with a higher FunctionMemory" if can_grow else "use several stacks"
            raise Refused(
                f"the stack has {rentals:,} rentals, and this answer can cover {most:,}; {fix}. "
                "Every account is still guarded, and findings and jobs can be listed"
            )

    def tell(self, notice: Notice) -> None:
        self._pace.take_turn()
        alerts.publish(self.environment["ALERTS_TOPIC"], notice)

    def hold(self) -> Hold:
        return self.table.get(Hold) or Hold()

    def is_held(self) -> bool:
        return self.hold().on

    def secret(self, reference: str) -> str:
        return self.settings.secret(reference)

    def reading(self, account: str, judged_by: Pass = "reconcile_leases") -> Reading:
        return self.table.get(Reading, account, judged_by) or Reading(
            account=account, judged_by=judged_by
        )

    def clock(self, account: str) -> Clock:
        return self.reading(account).billing_clock

    def provider(self, last: Reading, seconds: float = BUDGET_SECONDS) -> Provider:
        """Connects to the provider.

        While the read key is refused, a role that has the write key reads with that key.
        """
        account = self.config.account(last.account)
        if self._has_write_keys and last.refused:
            account = account.reading_with_write_key() or account
        return connect(account, self, last, seconds)

    def provider_of(self, account: str) -> Provider:
        """Connects to the provider for a call that needs no earlier reading, such as a write."""
        return self.provider(Reading(account=account, judged_by="reconcile_leases"))

    def known(self, account: str) -> Known:
        """Returns the account's open records.

        Call this before reading the provider, so that the records are the older of the two.
        """
        jobs = self.table.indexed(Job, "jobs", account)
        rentals = self.table.indexed(RentalRecord, "rentals", account)
        closing = self.table.indexed(RentalRecord, "closing-rentals", account)
        inventory, damaged = self._inventory(account)
        damaged |= {*jobs.damaged, *rentals.damaged, *closing.damaged}
        return Known(
            account=account,
            jobs={job.id: job for job in jobs},
            rentals={record.id: record for record in (*rentals, *closing)},
            inventory=inventory,
            damaged=frozenset(damaged),
            policies=self.config.policies_of(account),
        )

    def known_around(self, subject: Job | RentalRecord, job: Job | None) -> Known:
        """Returns only what it takes to judge one job or rental. `job` is the subject's job."""
        account, record = subject.account, subject if isinstance(subject, RentalRecord) else None
        if record and record.seen and record.seen.is_storage:  # Any pod may mount a volume.
            known = self.known(account)
        else:
            ids = [(account, each.id) for each in job.open_rentals] if job else []
            records = self.table.get_many(RentalRecord, ids)
            is_claimed = job and job.state != "finished" and not job.policy
            known = Known(
                account=account,
                rentals={each.id: each for each in records},
                inventory=None if is_claimed else self._inventory(account)[0],
                damaged=frozenset(records.damaged),
                policies=self.config.policies_of(account),
            )
        # The index may lag, so what was read directly replaces its copy.
        known.rentals.update({record.id: record} if record else {})
        if job:
            known.note(job)
        return known

    def _inventory(self, account: str) -> tuple[Inventory | None, set[str]]:
        """Returns the inventory, and its name if it cannot be opened."""
        try:
            return self.table.get(Inventory, account), set()
        except Damaged:
            return None, {"the inventory"}


def until_committed(try_once: Callable[[], T]) -> T:
    """Repeats `try_once`, which reads, decides and commits, while other writers come between."""
    for tries in range(15):
        try:
            return try_once()
        except Conflict:
            # A random wait lets rival writers drift apart.
            time.sleep(random.uniform(0, 0.02 * tries**2 / 4))
    return try_once()
