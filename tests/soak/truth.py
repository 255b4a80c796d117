"""What the owner asked for, and what the simulators say came of it."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

NEVER = float("inf")
_UNSEEN_STOP = 130 + 60  # Two looks may be 130 s apart, and the first shows a stop 60 s late.
_NOT_THE_GUARD = (None, "owner", "credit", "a higher bid")


@dataclass
class Wish:
    """A job as its owner requested it.

    An unanswered call may have worked, so a limit is a range.
    """

    id: str
    account: str  # This follows the job when it moves.
    kind: str
    hard: bool
    method: str | None  # "paths" or "hook"
    tenant: bool
    caps: list  # These are the last accepted cap and the highest that may have been accepted.
    runtimes: list
    services: tuple = (None,)  # Each rental runs an agent for each service.
    revision: int = 2  # This is the revision of its agents.
    pods: int = 1
    recovers: bool = False
    warned: bool = False  # An answer has said that its limit may erase what is not saved.
    env: dict = field(default_factory=dict)
    env_for: str | None = None  # The guard issued `env` for this account.
    asked: set = field(default_factory=set)  # The guard has yet to carry out these calls.
    calling: list = field(default_factory=list)  # These calls are in progress.
    finish_asked_at: float = NEVER
    finished_at: float = NEVER
    launches_left: int = 0
    # The current resume has started these stopped pods.
    started_again: set = field(default_factory=set)
    rentals: list = field(default_factory=list)
    was_lied_about: bool = False  # A stale list has shown an outdated state of one of its pods.

    def wants(self, call):
        return call in self.asked or call in self.calling


@dataclass
class Rented:
    id: str
    account: str
    wish: Wish | None
    rate: float  # dollars a second
    told: bool = False  # The guard knows its job from the owner or from a mark.
    is_known: bool = False  # Its owner has named it, or its job has adopted it.
    protected: bool = False
    close_asked: bool = False
    discard_asked: bool = False
    billing: bool = False
    is_open: bool = True
    launched_by_guard: bool = False
    closed_by_guard: bool = False
    was_lost: bool = False  # It has stopped billing, and not by the guard.
    is_reclaimed: bool = False  # Its provider has announced that it will take it back.
    is_returning: bool = False  # The market has just freed its GPUs.
    is_left: bool = False  # Its job has gone on without it.
    created_at: float = field(default_factory=lambda: time.time())
    started_at: float = 0  # Its last run began at this time.
    stopped_at: float = 0
    spent: float = 0
    spent_when_released: float | None = None  # Its job keeps the cost up to then.
    spent_at_departure: float | None = None  # It was at rest when its job began to move.
    is_released_at_stop: bool = False  # Its job has left it while a stop was still billing.
    runs: int = 0
    arrears: float = 0
    last_arrears: float = 0  # It owed this when it last billed.
    ran_dry: bool = False  # A late deposit would pay its arrears, so its cost is uncertain.
    spent_last_month: float = 0
    deposits: int = 0
    transfers: list = field(default_factory=list)  # Each is a time and its cost.
    transfers_shown: int = 0
    unseen_stops: float = 0  # These seconds may have passed between two looks.
    traffic_carried: float = 0  # Last month's traffic may be reported, and counted, in this one.
    work: int = 0  # This rises whenever its workload writes.
    has_disk: bool = False
    agents: list = field(default_factory=list)
    use: object = None  # Only a pod under the policy has this.

    @property
    def can_stop(self):
        return self.account != "agents"

    @property
    def seconds_billed(self):
        return (self.spent - sum(usd for _, usd in self.transfers)) / self.rate

    @property
    def spent_for_job(self):
        return self.spent if self.spent_when_released is None else self.spent_when_released


def spent_by(wish, rentals):
    """Returns the spend that counts against the job's cap, by the simulators' meters."""
    starts_afresh = wish.kind == "service" and datetime.now(UTC).month > 1
    return sum(max(r.spent_for_job - r.spent_last_month * starts_afresh, 0) for r in rentals)


class Truth:
    def __init__(self, world, story):
        self.world, self.story = world, story
        self.wishes, self.rentals = {}, {}
        self.on_launch = self.on_start = self.on_deposit = None
        self.on_guards_close = self._height = self._glanced_at = None
        self.is_list_stale = False

    def add(self, rental_id, account, wish, rate, **more):
        rented = self.rentals[rental_id] = self._new(rental_id, account, wish, rate, **more)
        if wish:
            wish.rentals.append(rented)
        self.look()
        return rented

    def _new(self, rental_id, account, wish, rate, **more):
        created_at = self.world.akash.block_time if account == "agents" else time.time()
        return Rented(rental_id, account, wish, rate, **{"created_at": created_at} | more)

    def has_stopped(self, rented):
        """Vast may bill for a minute after it has stopped an instance's contract."""
        if rented.stopped_at or rented.account != "spot":
            return bool(rented.stopped_at)
        return not rented.is_open or "stopped" in self.world.vast.truth(rented.id).contract.values

    def is_stopping(self, rented):
        is_instance = rented.account == "spot" and rented.billing
        return is_instance and self.world.vast.truth(rented.id).contract.now == "stopped"

    def look(self):
        """Catches up with the simulators, and calls back for each change."""
        self._height = self._glanced_at = None
        self.glance()

    def glance(self):
        """Does a cheaper `look` when nobody has written, as only new blocks matter then."""
        if self._glanced_at == time.time():
            return
        self._glanced_at = time.time()
        seen, self._height = self._height, self.world.akash.height
        if seen is None:
            self._find_launches()
        for rented in list(self.rentals.values()):
            if rented.is_open and (rented.can_stop or seen != self._height):
                self._follow(rented)
            elif rented.ran_dry and seen != self._height:  # A late deposit pays its arrears.
                rented.spent = self._read(rented)[2]

    def _find_launches(self):
        """Finds the guard's launches.

        The owner records its own at once, so all others are the guard's.
        """
        world = self.world
        for pod in world.runpod.all_pod_ids():
            if pod not in self.rentals:
                job = world.runpod.env_of(pod)["LEASEGUARD_JOB"]
                self._launched(pod, "render", job, float(world.pod_usd_per_hour) / 3600)
        for instance in world.vast.ids(with_gone=True):
            if instance not in self.rentals:
                found = world.vast.truth(instance)
                rate = float(found.dph_base + found.disk_per_hour) / 3600
                self._launched(instance, "spot", found.env["LEASEGUARD_JOB"], rate)
        for dseq in world.akash.dseqs():
            if dseq not in self.rentals:
                job = world.env_of(dseq)["LEASEGUARD_JOB"]
                self._launched(dseq, "agents", job, world.console.bid_prices[0] / 6e6)

    def _launched(self, rental_id, account, job, rate):
        wish = self.wishes[job]
        rented = self.rentals[rental_id] = self._new(rental_id, account, wish, rate, told=True)
        rented.has_disk = account == "spot"
        wish.rentals.append(rented)
        self.on_launch(rented)

    def _follow(self, rented):
        billing, is_open, spent, by_guard = self._read(rented)
        was_billing, rented.billing, rented.is_open = rented.billing, billing, is_open
        rented.spent = spent
        if rented.account == "agents":
            owed = -float(self.world.akash.remaining(rented.id)) / 1e6 if billing else 0
            rented.arrears, rented.ran_dry = max(owed, 0), rented.ran_dry or owed > 0
            rented.last_arrears = rented.arrears if billing else rented.last_arrears
        if billing != was_billing and rented.wish and rented.account == "render":
            rented.wish.was_lied_about |= self.is_list_stale
        if billing and not was_billing:
            if rented.account == "spot" and time.time() - (rented.stopped_at or 0) < _UNSEEN_STOP:
                rented.unseen_stops += time.time() - rented.stopped_at
            rented.started_at, rented.runs = time.time(), rented.runs + 1
            self.on_start(rented)
        if by_guard and (not is_open or (was_billing and not billing)):
            self.on_guards_close(rented, was_billing)
        if was_billing and not billing:
            rented.stopped_at, rented.was_lost = time.time(), rented.was_lost or not by_guard
            if rented.is_released_at_stop and rented.spent_when_released is None:
                rented.spent_when_released = spent
        if rented.account == "agents":
            for uact in self.world.akash.deposits(rented.id)[rented.deposits :]:
                rented.deposits += 1
                self.on_deposit(rented, uact / 1e6)

    def _read(self, rented):
        akash, runpod, id_ = self.world.akash, self.world.runpod, rented.id
        if rented.account == "spot":
            found, spent = self.world.vast.truth(id_), self.world.vast.running_cost_of(id_)
            phase, by_guard = found.phases.now, found.ended_by not in _NOT_THE_GUARD
            return phase == "running", phase != "gone", float(spent), by_guard
        if rented.account == "render":
            by_guard = runpod.ended_by(id_) not in _NOT_THE_GUARD
            spent = float(runpod.running_cost_of(id_))
            return runpod.is_billing(id_), runpod.status(id_) is not None, spent, by_guard
        by_guard = akash.closed_by(id_) in (self.world.address, "console")
        return akash.is_billing(id_), akash.is_open(id_), float(akash.spent(id_)) / 1e6, by_guard
