"""What the guard knows of an account as a whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Self

from pydantic import AwareDatetime, Field

from leaseguard.model.finding import Finding, Pass
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO
from leaseguard.model.policy import Policy
from leaseguard.model.record import Key, Record
from leaseguard.model.rental import Funds, Rental, RentalRecord
from leaseguard.model.times import FRESH_FOR, MINUTE, WALL_CLOCK, Clock
from leaseguard.model.values import RentalId, Value
from leaseguard.model.workload import NO_TELEMETRY, Telemetry

HALTED_AFTER = 2 * MINUTE
MOST_INVENTORY_IDS = 15_000
MOST_INVENTORY_BYTES = 350_000  # An inventory must fit one table item.


class Outlook(Value):
    """What one list of an account's rentals says of its money, so no second list is needed."""

    rentals: int
    usd_per_hour: Decimal
    paid_usd_per_hour: Decimal  # The account's own funds pay this part of the rate.
    attention_at: datetime | None = None  # The first escrow or reclaim needs a closer look then.


class Census(Value):
    """The sums of an account's open records, so that the status page need not read them all."""

    rentals: int = 0
    unknown: int = 0  # The state of this many is unknown.
    is_whole: bool = True  # The rates leave nothing out.
    usd_per_hour: Decimal = ZERO
    paid_usd_per_hour: Decimal = ZERO  # The account's own funds pay this part of the rate.
    foremost: tuple[str, ...] = ()  # These are the costliest, and the first to run dry.


class Roll(Value):
    """The same for an account's unfinished jobs."""

    jobs: int = 0
    damaged: int = 0
    setbacks: int = 0  # This many were lost, or ended at a limit, within a day and still are.
    latest: tuple[str, ...] = ()  # These are the latest of those.


class Reading(Record, key=Key("reading", ("account",), ("judged_by",))):
    """One pass's latest try to read an account. A failed try keeps the last good figures."""

    account: str
    judged_by: Pass
    tried_at: datetime | None = None
    read_at: datetime | None = None
    clock: Clock = WALL_CLOCK
    tick: Decimal = Decimal(0)
    identity: str | None = None
    funds: Funds | None = None
    error: str | None = None
    failing_since: datetime | None = None
    retry_at: datetime | None = None
    refused: bool = False  # The provider refuses the read until a person acts.
    is_too_large: bool = False  # The list is longer than a pass can load.
    # The pass has stored all that the provider's list showed at this tick.
    listed_until: Decimal = Decimal(0)
    audit_refused_at: datetime | None = None
    billed_at: datetime | None = None  # A pass last found the bill due for a read at this time.
    passed_at: datetime | None = None  # The last good read on the schedule began at this time.
    is_looking_fast: bool = False
    push: str = ""  # The keys were tried under this push of the config.
    same_account_as: str | None = None  # The read key with this identity sees the same pods.
    has_had_jobs: bool = False  # A job that launches rentals has been registered here.
    rentals: int = 0  # The pass had this many rentals in memory.
    jobs: int = 0
    outlook: Outlook | None = None
    census: Census = Census()
    roll: Roll = Roll()
    unexplained: bool = False  # The account spent more than its rentals explain.
    telemetry: Telemetry = NO_TELEMETRY

    def is_fresh(self, now: datetime) -> bool:
        return self.error is None and self.read_at is not None and now - self.read_at <= FRESH_FOR

    @property
    def billing_clock(self) -> Clock:
        """Returns the clock, stopped if the chain seems halted, since a halt takes no rent."""
        if self.clock == WALL_CLOCK or self.error is None or self.tried_at is None:
            return self.clock
        has_halted = self.tried_at - self.clock.at > HALTED_AFTER and not self.is_too_large
        return self.clock.halted_until(self.tried_at) if has_halted else self.clock


class InventoryReport(Value):
    """The body of `PUT /v1/accounts/{name}/inventory`."""

    as_of: AwareDatetime
    rentals: tuple[RentalId, ...] = Field(max_length=MOST_INVENTORY_IDS)


class Inventory(Record, key=Key("inventory", ("account",))):
    account: str
    as_of: datetime
    rentals: frozenset[str]


@dataclass(frozen=True)
class Known:
    """The records that a view is compared with.

    `check` builds them from a file, and the passes build them from the table.
    """

    account: str
    jobs: dict[str, Job] = field(default_factory=dict)  # Finished jobs are left out.
    rentals: dict[str, RentalRecord] = field(default_factory=dict)
    inventory: Inventory | None = None
    has_had_jobs: bool = False
    # The jobs and rentals with these ids have records that cannot be opened.
    damaged: frozenset[str] = frozenset()
    policies: tuple[Policy, ...] = ()
    telemetry: Telemetry = NO_TELEMETRY

    def job_of(self, rental_id: str) -> Job | None:
        record = self.rentals.get(rental_id)
        return self.jobs.get(record.job) if record and record.job else None

    def in_inventory(self, rental_id: str) -> bool:
        return self.inventory is not None and rental_id in self.inventory.rentals

    def policy_for(self, rental: Rental) -> Policy | None:
        """Returns the first policy that matches, whether or not something claims the rental."""
        matching = (each for each in self.policies if each.matches(rental.name))
        return None if rental.is_storage else next(matching, None)

    def with_reading(self, reading: Reading) -> Self:
        """Adds what the account's reading remembers."""
        launching = (job.launches_rentals for job in self.jobs.values())
        has_had_jobs = reading.has_had_jobs or any(launching)
        return replace(self, has_had_jobs=has_had_jobs, telemetry=reading.telemetry)

    def with_labels(self, findings: Iterable[Finding]) -> list[Finding]:
        """Returns the findings with the labels of their jobs, so that alerts say whose each is."""
        pairs = ((each, self.jobs.get(each.job or "")) for each in findings)
        return [f.replace(labels=j.terms.labels) if j and j.terms.labels else f for f, j in pairs]

    def mounted(self) -> set[str]:
        pods = (each.seen for each in self.rentals.values() if each.seen and each.is_open)
        return {volume for pod in pods for volume in pod.volumes}

    def note(self, job: Job, records: Iterable[RentalRecord] = ()) -> None:
        """Takes in what a pass has just stored."""
        self.rentals.update({record.id: record for record in records})
        if job.state == "finished":
            self.jobs.pop(job.id, None)
        else:
            self.jobs[job.id] = job
