"""A node with the controls that stage a chain and tell the truth about it.

Amounts are micro-units. A control acts in the newest block, so it shows at once, and raises
`Rejected` where the chain would refuse.
"""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import count

from leaseguard_local.simulators.akash import deployments, units
from leaseguard_local.simulators.akash.account_controls import AccountControls
from leaseguard_local.simulators.akash.addresses import OWNER, PROVIDER
from leaseguard_local.simulators.akash.amounts import Amount, decimal_text, scaled
from leaseguard_local.simulators.akash.chain import Chain
from leaseguard_local.simulators.akash.console.server import Console
from leaseguard_local.simulators.akash.deployments import Deployment, Deposit, Lease, Reclamation
from leaseguard_local.simulators.akash.errors import rejected
from leaseguard_local.simulators.akash.node import Node
from leaseguard_local.simulators.akash.state import State

UNSTABLE = "lease_closed_reason_unstable"


class AkashSimulator(AccountControls):
    def __init__(
        self, *, chain_id: str = "akashnet-2", block_seconds: float = 6.0, height: int = 28_400_000
    ) -> None:
        super().__init__(Chain(chain_id, block_seconds, height))
        self._dseqs = count(height)
        self.set_wallet(0, "uakt")

    def node(self) -> Node:
        """Returns another node of this chain. Enter it like any simulator."""
        return Node(self._chain)

    def console(self, api_key: str = "console-key", owner: str = OWNER) -> Console:
        """Returns a Console that manages the wallet `owner`. Enter it like any simulator."""
        return Console(self._chain, api_key, owner)

    @property
    def height(self) -> int:
        return self._chain.catch_up()

    @property
    def block_time(self) -> float:
        """Returns the time of the newest block, which dates all that is done on the chain now."""
        return self._chain.clock.time_of(self.height)

    def halt(self, seconds: float, blocks_ago: int) -> None:
        """Stages a past halt of `seconds`, after the block that lies `blocks_ago` back."""
        with self._chain.latest() as state:
            self._chain.clock.halt_after(state.height - blocks_ago, seconds)

    def halt_now(self, seconds: float) -> None:
        """No block comes for `seconds`, as during an upgrade. Nodes go on answering."""
        with self._chain.latest():
            self._chain.clock.halt_now(seconds)

    @property
    def providers_settle(self) -> bool:
        return self._chain.providers_settle

    @providers_settle.setter
    def providers_settle(self, value: bool) -> None:
        with self._chain.latest():  # The blocks so far must run under the old setting.
            self._chain.providers_settle = value

    def deploy(
        self,
        dseq: str | None = None,
        *,
        deposit: Amount = 5_000_000,
        price: Amount | None = 1000,
        denom: str = "uact",
        age_blocks: int = 0,
        settled_blocks_ago: int | None = None,
        transferred: Amount = 0,
        manifest_hash: bytes | str | None = None,
        persistent: bool = False,
        volumes: Sequence[int] | None = None,
        owner: str = OWNER,
    ) -> str:
        """Stages a deployment whose last settlement left `deposit`; the wallet is not debited.

        `manifest_hash` is bytes or base64. If the provider's withdrawal is overdue already, it
        comes in the next block. Each entry of `volumes` is a container with that many persistent
        volumes; `persistent` is short for `volumes=(1,)`.
        """
        if volumes is None:
            volumes = (int(persistent),)
        elif persistent or not volumes or min(volumes) < 0:
            raise ValueError("give either persistent, or volumes with a number for each container")
        digest = _hash(manifest_hash or b"")
        with self._chain.latest() as state:
            number = self._free_dseq(state, owner, dseq)
            created_at = state.height - max(age_blocks, settled_blocks_ago or 0)
            settled_at = (
                created_at if settled_blocks_ago is None else state.height - settled_blocks_ago
            )
            leases = []
            if price is not None:
                leases = [Lease(1, 1, PROVIDER, scaled(price), created_at)]

            def record(height: int, funds: int, paid: int) -> None:
                past = self._chain.state_at(height)
                past.save(
                    Deployment(
                        owner=owner,
                        dseq=number,
                        manifest_hash=digest or hashlib.sha256(b"%d" % number).digest(),
                        units=units.staged(volumes),
                        created_at=created_at,
                        settled_at=height,
                        denoms=(denom,),
                        deposits=(Deposit(owner, created_at, "balance", denom, funds),),
                        transferred=paid,
                        leases=tuple(replace(lease, earned=paid) for lease in leases),
                    )
                )
                self._chain.commit(past)

            if settled_at > created_at:  # A read from before that settlement finds this record.
                rent = sum(lease.rent(settled_at - created_at) for lease in leases)
                record(created_at, scaled(deposit) + rent, max(scaled(transferred) - rent, 0))
            record(settled_at, scaled(deposit), scaled(transferred))
            return str(number)

    def update(self, dseq: str, *, manifest_hash: bytes | str, owner: str = OWNER) -> None:
        """Acts as the owner's MsgUpdateDeployment. The hash is bytes or base64."""
        with self._chain.latest() as state:
            state.save(deployments.update(state.deployment(owner, int(dseq)), _hash(manifest_hash)))

    def add_lease(self, dseq: str, price: Amount, *, owner: str = OWNER) -> None:
        """Leases the first group that has no live lease, or else a new group like the first."""
        with self._chain.latest() as state:
            deployment = state.deployment(owner, int(dseq))
            state.save(deployments.add_lease(deployment, state.height, scaled(price), PROVIDER))

    def withdraw(self, dseq: str, *, owner: str = OWNER) -> None:
        with self._chain.latest() as state:
            deployment = state.deployment(owner, int(dseq))
            if deployment.state != "active":
                raise rejected("escrow", 2)
            state.save(deployments.settle(deployment, state.height))

    def provider_close(
        self, dseq: str, reason: str = UNSTABLE, *, gseq: int | None = None, owner: str = OWNER
    ) -> None:
        """Closes every live lease, or only the lease of group `gseq`."""
        with self._chain.latest() as state:
            for lease in _live_leases(state.deployment(owner, int(dseq)), gseq):
                if lease.reclamation and state.time < lease.reclamation.deadline:
                    raise rejected("sdk", 18, "reclamation window has not elapsed")
            _close_leases(state, (owner, int(dseq)), gseq, reason)

    def owner_close_lease(self, dseq: str, *, gseq: int | None = None, owner: str = OWNER) -> None:
        """In the block of the last settlement, this leaves the payment open and accruing."""
        with self._chain.latest() as state:
            _close_leases(state, (owner, int(dseq)), gseq, "lease_closed_owner")

    def owner_close(self, dseq: str, *, owner: str = OWNER) -> None:
        with self._chain.latest() as state:
            state.save(deployments.close(state.deployment(owner, int(dseq)), state.height, "owner"))

    def reclaim(
        self,
        dseq: str,
        seconds: int,
        reason: str = "lease_closed_reason_decommission",
        *,
        owner: str = OWNER,
    ) -> None:
        """The provider gives notice. The lease bills on, past the deadline, until it is closed."""
        with self._chain.latest() as state:
            deployment = state.deployment(owner, int(dseq))
            notice = Reclamation(int(seconds), state.height, int(state.time + seconds), reason)
            for lease in _live_leases(deployment, None):
                reclaiming = replace(lease, state="reclaiming", reclamation=notice)
                deployment = deployments.with_lease(deployment, reclaiming)
            state.save(deployment)

    def owner_deposit(
        self, dseq: str, amount: int, denom: str | None = None, *, owner: str = OWNER
    ) -> None:
        """Like `deploy`, this does not debit the wallet."""
        with self._chain.latest() as state:
            deployment = state.deployment(owner, int(dseq))
            denom = denom or deployment.denom
            deposit = Deposit(owner, state.height, "balance", denom, scaled(amount))
            state.save(deployments.top_up(deployment, [deposit]))

    def dseqs(self, *, owner: str = OWNER) -> list[str]:
        """Returns the dseqs of open and closed deployments alike."""
        with self._chain.latest() as state:
            return [str(dseq) for each, dseq in state.deployments.sorted_keys if each == owner]

    def is_open(self, dseq: str, *, owner: str = OWNER) -> bool:
        return self._now(dseq, owner)[0].state == "active"

    def is_billing(self, dseq: str, *, owner: str = OWNER) -> bool:
        return any(lease.payment_state == "open" for lease in self._now(dseq, owner)[0].leases)

    def spent(self, dseq: str, *, owner: str = OWNER) -> Decimal:
        """The result is at most what was deposited, since no wallet pays for a shortfall."""
        deployment, accrued = self._now(dseq, owner)
        covered = min(accrued, max(deployment.funds(deployment.denom), 0))
        return Decimal(decimal_text(deployment.transferred + covered))

    def remaining(self, dseq: str, *, owner: str = OWNER) -> Decimal:
        """The result is negative when the escrow is in arrears."""
        deployment, accrued = self._now(dseq, owner)
        return Decimal(decimal_text(deployment.funds(deployment.denom) - accrued))

    def closed_at(self, dseq: str, *, owner: str = OWNER) -> float | None:
        height = self._now(dseq, owner)[0].closed_on
        return None if height is None else self._chain.clock.time_of(height)

    def closed_by(self, dseq: str, *, owner: str = OWNER) -> str | None:
        return self._now(dseq, owner)[0].closed_by

    def deposits(self, dseq: str, *, owner: str = OWNER) -> list[int]:
        return list(self._now(dseq, owner)[0].top_ups)

    def _now(self, dseq: str, owner: str) -> tuple[Deployment, int]:
        """Returns the deployment, and the rent that it has accrued since it was settled."""
        with self._chain.latest() as state:
            deployment = state.deployment(owner, int(dseq))
            return deployment, deployment.accrued(state.height)

    def _free_dseq(self, state: State, owner: str, wanted: str | None) -> int:
        if wanted is None:
            return next(dseq for dseq in self._dseqs if not state.deployments.get((owner, dseq)))
        if state.deployments.get((owner, int(wanted))):
            raise rejected("deployment", 3)
        return int(wanted)


def _hash(given: bytes | str) -> bytes:
    return base64.b64decode(given, validate=True) if isinstance(given, str) else given


def _live_leases(deployment: Deployment, gseq: int | None) -> list[Lease]:
    leases = [lease for lease in deployment.leases if lease.live and gseq in (None, lease.gseq)]
    if not leases:
        raise rejected("market", 10)
    return leases


def _close_leases(state: State, key: tuple[str, int], gseq: int | None, reason: str) -> None:
    for group in [lease.gseq for lease in _live_leases(state.deployment(*key), gseq)]:
        deployment = state.deployment(*key)
        if deployment.state == "active":  # Closing an earlier lease may have overdrawn the escrow.
            [lease] = _live_leases(deployment, group)
            state.save(deployments.close_lease(deployment, lease, state.height, reason))
