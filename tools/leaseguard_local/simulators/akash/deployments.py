"""A deployment with its leases and escrow account, and the ways it changes.

Records are immutable, so history and rollback need no copies. Money is scaled by 10^18.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

from leaseguard_local.simulators.akash.amounts import ONE
from leaseguard_local.simulators.akash.errors import rejected
from leaseguard_local.simulators.akash.units import Unit


@dataclass(frozen=True)
class Deposit:
    owner: str
    height: int
    source: str
    denom: str
    balance: int


@dataclass(frozen=True)
class Reclamation:
    window_seconds: int
    started_at: int
    deadline: int
    reason: str


@dataclass(frozen=True)
class Lease:
    """A lease and its escrow payment, whose states do not always agree."""

    gseq: int
    oseq: int
    provider: str
    rate: int
    created_at: int
    state: str = "active"
    closed_on: int = 0
    reason: str = "lease_closed_invalid"
    reclamation: Reclamation | None = None
    payment_state: str = "open"
    earned: int = 0
    unsettled: int = 0

    @property
    def live(self) -> bool:
        return self.state in ("active", "reclaiming")

    def rent(self, blocks: int) -> int:
        return self.rate * blocks // ONE * ONE if self.payment_state == "open" else 0


@dataclass(frozen=True)
class Deployment:
    owner: str
    dseq: int
    manifest_hash: bytes
    units: tuple[Unit, ...]  # Every group has the same units.
    created_at: int
    settled_at: int
    denoms: tuple[str, ...]  # Rent is paid in the first denom.
    deposits: tuple[Deposit, ...]
    transferred: int = 0
    placement: str = "dcloud"  # The placement comes from the SDL, and names the group.
    escrow_state: str = "open"
    groups: tuple[str, ...] = ("open",)  # These are the states of the groups, in order of gseq.
    leases: tuple[Lease, ...] = ()
    # The chain does not tell the fields below, which are kept for assertions.
    top_ups: tuple[int, ...] = ()
    closed_on: int | None = None
    closed_by: str | None = None

    @property
    def key(self) -> tuple[str, int]:
        return self.owner, self.dseq

    @property
    def denom(self) -> str:
        return self.denoms[0]

    @property
    def state(self) -> str:
        return "active" if self.escrow_state == "open" else "closed"

    def funds(self, denom: str) -> int:
        debt = sum(lease.unsettled for lease in self.leases) if denom == self.denom else 0
        return sum(each.balance for each in self.deposits if each.denom == denom) - debt

    def accrued(self, height: int) -> int:
        return sum(lease.rent(height - self.settled_at) for lease in self.leases)

    def runs_dry_at(self) -> int | None:
        """Returns the first height at which a settlement overdraws, or None if no rent is due."""
        rate = sum(lease.rate for lease in self.leases if lease.payment_state == "open")
        if not rate:
            return None
        funds = self.funds(self.denom)
        # Each payment rounds down by less than one unit, which bounds the search.
        earliest = self.settled_at + funds // rate
        heights = range(earliest, earliest + (len(self.leases) + 1) * ONE // rate + 3)
        return earliest + bisect_left(heights, True, key=lambda h: self.accrued(h) > funds)


def settle(deployment: Deployment, height: int) -> Deployment:
    """Moves the rent to the payments. Ends the deployment if its escrow runs short."""
    blocks = height - deployment.settled_at
    paid = _pay(replace(deployment, settled_at=height), lambda lease: lease.rent(blocks))
    if any(lease.unsettled for lease in paid.leases):
        return _end(paid, height, "overdraft", overdrawn=True)
    return paid


def close(deployment: Deployment, height: int, by: str) -> Deployment:
    if deployment.state != "active":
        raise rejected("deployment", 5)
    settled = settle(deployment, height)
    if settled.escrow_state == "overdrawn":
        return replace(settled, closed_by=by)
    return _end(settled, height, by, overdrawn=False)


def top_up(deployment: Deployment, deposits: list[Deposit]) -> Deployment:
    """A deposit does not settle an open escrow. An overdrawn one pays its debt, but stays dead."""
    if deployment.escrow_state == "closed":
        raise rejected("escrow", 2)
    funded = replace(
        deployment,
        deposits=(*deployment.deposits, *deposits),
        denoms=tuple(dict.fromkeys([*deployment.denoms, *(each.denom for each in deposits)])),
        top_ups=(*deployment.top_ups, sum(each.balance for each in deposits) // ONE),
    )
    if funded.escrow_state == "open":
        return funded
    paid = _pay(funded, lambda lease: lease.unsettled)
    leases = tuple(
        lease if lease.unsettled else replace(lease, payment_state="closed")
        for lease in paid.leases
    )
    in_debt = any(lease.unsettled for lease in leases)
    return replace(paid, leases=leases, escrow_state="overdrawn" if in_debt else "closed")


def update(deployment: Deployment, manifest_hash: bytes) -> Deployment:
    """An update keeps the groups and the leases, and does not settle the escrow."""
    if deployment.state != "active":
        raise rejected("deployment", 5)
    if not manifest_hash:
        raise rejected("deployment", 9)
    if len(manifest_hash) != 32 or manifest_hash == deployment.manifest_hash:
        raise rejected("deployment", 10)
    return replace(deployment, manifest_hash=manifest_hash)


def add_lease(deployment: Deployment, height: int, rate: int, provider: str) -> Deployment:
    """Leases the first group that has no live lease, or else a new group."""
    if deployment.state != "active":
        raise rejected("deployment", 5)
    settled = settle(deployment, height)
    if settled.escrow_state == "overdrawn":
        raise rejected("escrow", 4)
    taken = {lease.gseq for lease in settled.leases if lease.live}
    gseq = min(set(range(1, len(settled.groups) + 2)) - taken)
    oseq = 1 + sum(lease.gseq == gseq for lease in settled.leases)
    leases = [*settled.leases, Lease(gseq, oseq, provider, rate, height)]
    return replace(
        _with_group(settled, gseq, "open"),
        leases=tuple(sorted(leases, key=lambda lease: (lease.gseq, lease.oseq))),
    )


def close_lease(deployment: Deployment, lease: Lease, height: int, reason: str) -> Deployment:
    """Leaves the deployment active and its deposit locked."""
    by_owner = reason == "lease_closed_owner"
    closed = with_lease(deployment, replace(lease, state="closed", closed_on=height, reason=reason))
    closed = _with_group(closed, lease.gseq, "open" if by_owner else "paused")
    if by_owner and deployment.settled_at == height:
        # A second settlement in one block skips open payments, so this one goes on accruing.
        return closed
    settled = settle(closed, height)
    if settled.escrow_state == "overdrawn":
        return settled
    paid = settled.leases[deployment.leases.index(lease)]
    return with_lease(settled, replace(paid, payment_state="closed"))


def with_lease(deployment: Deployment, changed: Lease) -> Deployment:
    leases = (
        changed if (lease.gseq, lease.oseq) == (changed.gseq, changed.oseq) else lease
        for lease in deployment.leases
    )
    return replace(deployment, leases=tuple(leases))


def _with_group(deployment: Deployment, gseq: int, state: str) -> Deployment:
    groups = deployment.groups
    return replace(deployment, groups=(*groups[: gseq - 1], state, *groups[gseq:]))


def _pay(deployment: Deployment, due: Callable[[Lease], int]) -> Deployment:
    """Pays each lease in turn from the oldest deposits; what is missing becomes its debt."""
    available = sum(each.balance for each in deployment.deposits if each.denom == deployment.denom)
    spent = 0
    leases = []
    for lease in deployment.leases:
        payment = min(due(lease), available - spent)
        spent += payment
        leases.append(replace(lease, earned=lease.earned + payment, unsettled=due(lease) - payment))
    to_take = spent
    deposits = []
    for deposit in deployment.deposits:
        taken = min(deposit.balance, to_take) if deposit.denom == deployment.denom else 0
        to_take -= taken
        if deposit.balance > taken:
            deposits.append(replace(deposit, balance=deposit.balance - taken))
    return replace(
        deployment,
        leases=tuple(leases),
        deposits=tuple(deposits),
        transferred=deployment.transferred + spent,
    )


def _end(deployment: Deployment, height: int, by: str, *, overdrawn: bool) -> Deployment:
    escrow_state, state, reason = (
        ("overdrawn", "insufficient_funds", "lease_closed_reason_insufficient_funds")
        if overdrawn
        else ("closed", "closed", "lease_closed_owner")
    )

    def ended(lease: Lease) -> Lease:
        if lease.payment_state == "open":
            lease = replace(lease, payment_state=escrow_state)
        return replace(lease, state=state, closed_on=height, reason=reason) if lease.live else lease

    return replace(
        deployment,
        escrow_state=escrow_state,
        groups=(state,) * len(deployment.groups),
        leases=tuple(map(ended, deployment.leases)),
        closed_on=height,
        closed_by=by,
    )
