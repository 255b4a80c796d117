"""A rental as its job knows it, and the rentals that a job leaves behind."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from leaseguard.model.money import ZERO
from leaseguard.model.rental import Counted, EndedBy, Facts, RentalState
from leaseguard.model.values import Value
from leaseguard.model.workload import NO_FAILURES, Failures


class JobRental(Facts):
    """A job's own meter on one rental, so that a limit can be judged from the job alone."""

    id: str
    kind: str | None = None  # This is None until a read has shown the rental.
    state: RentalState | Literal["named"] = "named"
    banked_usd: Decimal = ZERO  # The rental spent this much before `since`.
    rate_usd: Decimal = ZERO  # The rental costs this much for each tick from `since` on.
    since: Decimal = ZERO
    # The run began at this tick, which tells one run of a pod from the next.
    started: Decimal | None = None
    running_since: datetime | None = None
    earlier_seconds: int = 0  # The rental's earlier runs lasted this long in all.
    prior_usd: Decimal = ZERO  # Other jobs have counted this much of the rental's cost.
    funded_usd: Decimal = ZERO
    refund_usd: Decimal | None = None
    priced: bool = True
    has_disk: bool = False
    has_volume: bool = False
    volumes: tuple[str, ...] = ()  # The first release did not store the ids of volumes.
    # The disk was in use before the rental joined the job, and no pause has saved it since.
    came_used: bool = False
    containers: int = 1
    persistent_volumes: int = 0
    manifest_hash: str | None = None
    # The rental was not launched for the job, so the default runtime spares it.
    by_hand: bool = False
    wanted: bool = False  # The owner has named the rental, and has not given it up for a retry.
    unrestored: bool = False  # The job's hook has yet to restore into the rental.
    # The hook's restore failed with this error, and the hook is not asked again.
    restore_error: str | None = None
    doubted: bool = False
    # A read last showed the rental at this tick. None means that the last pass showed it.
    seen_until: Decimal | None = None
    # Lists have lacked the rental since this tick, and no direct read has asked for it.
    missed_at: Decimal | None = None
    closed_at: Decimal | None = None  # The provider accepted the guard's close at this tick.
    run_rate_usd: Decimal | None = None  # A stopped pod has this rate again if it is started.
    is_queued: bool = False  # A call to start the rental may yet take effect.
    reason: str | None = None
    ended_by: EndedBy | None = None
    name: str | None = None  # Only a rental that was started by hand is known by its name.
    came_up: bool = False  # A sample has shown the container of the present run.
    # Samples have shown these failures in the present run. They are kept only for `max_crashes`.
    failures: Failures = NO_FAILURES
    # The job has left the rental behind in this account, and so takes it as ended.
    left_in: str | None = None

    @property
    def may_be_outbid(self) -> bool:
        """Returns whether it is stopped, and may be waiting for its turn to run again."""
        return self.may_start and self.state == "stopped" and self.ended_by != "guard"


class Origin(Value):
    """Where a job was before a resume on new rentals. If the resume fails, the job goes back."""

    account: str
    provider: str
    pods: tuple[JobRental, ...]  # These are its stopped pods, as they were.
    last_running: tuple[str, ...]


class LeftBehind(Value):
    account: str
    rental: str
    counted: Counted
