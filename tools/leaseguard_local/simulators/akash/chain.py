"""The chain that all nodes share. It produces blocks only when asked, and only eventful ones."""

import heapq
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from leaseguard_local.simulators.akash.clock import BlockClock
from leaseguard_local.simulators.akash.deployments import Deployment, settle
from leaseguard_local.simulators.akash.state import State
from leaseguard_local.simulators.akash.transactions.mempool import Mempool

PROVIDER_CHECK_SECONDS = 600


class Chain:
    def __init__(self, chain_id: str, block_seconds: float, height: int) -> None:
        self.lock = threading.RLock()
        self.id = chain_id
        self.clock = BlockClock(height, block_seconds)
        self.providers_settle = True
        self.mempool = Mempool()
        self._height = height
        self._history = State()
        # This is a heap, ordered by height.
        self._withdrawals: list[tuple[int, tuple[str, int]]] = []

    def catch_up(self) -> int:
        """Returns the present height, which never falls."""
        with self.lock:
            height = self.clock.height_now()
            if height > self._height:
                # All waiting transactions go in the next block, as a broadcast catches up first.
                self.commit(self.mempool.fill_block(self.state_at(self._height + 1)))
                self._settle_exhausted(height)
                self.mempool.recheck(self.state_at(height))
                self._height = height
            return self._height

    def state_at(self, height: int) -> State:
        return self._history.at(height, self.clock.time_of(height))

    @contextmanager
    def latest(self, *, backdate: bool = False) -> Iterator[State]:
        """Yields the newest block's state. Changes join that block, unless the caller raises."""
        with self.lock:
            state = self.state_at(self.catch_up())
            yield state
            self.commit(state, backdate=backdate)

    def commit(self, state: State, *, backdate: bool = False) -> None:
        state.commit(backdate=backdate)
        for deployment in state.deployments.changes.values():
            if deployment and (due := self._withdrawal_due(deployment)):
                heapq.heappush(self._withdrawals, (due, deployment.key))

    def _withdrawal_due(self, deployment: Deployment) -> int | None:
        dry_at = deployment.runs_dry_at()
        # No provider watches a payment whose lease has closed.
        if dry_at is None or not any(lease.live for lease in deployment.leases):
            return None
        return dry_at - 1 + math.ceil(PROVIDER_CHECK_SECONDS / self.clock.block_seconds)

    def _settle_exhausted(self, until: int) -> None:
        while self.providers_settle and self._withdrawals and self._withdrawals[0][0] <= until:
            due, key = heapq.heappop(self._withdrawals)
            state = self.state_at(max(due, self._height + 1))
            deployment = state.deployment(*key)
            # A different height means that the deployment was topped up or closed since.
            if self._withdrawal_due(deployment) == due:
                state.save(settle(deployment, state.height))
                self.commit(state)
