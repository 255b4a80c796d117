"""Transactions between their broadcast and their block. All nodes share one mempool."""

from collections import deque
from dataclasses import dataclass, field
from decimal import Decimal

from leaseguard_local.simulators.akash.errors import Rejected
from leaseguard_local.simulators.akash.state import State
from leaseguard_local.simulators.akash.transactions import ante, messages, wire
from leaseguard_local.simulators.akash.transactions.gas import GasMeter
from leaseguard_local.simulators.akash.transactions.wire import Transaction

# A panic unwinds past the code that would name the failing message.
_PANIC = "recovered: negative decimal coin amount: -1.000000000000000000\nstack:\n...: panic"


@dataclass(frozen=True)
class Landed:
    hash: str
    height: int
    code: int
    type_urls: list[str]  # Each MsgExec is followed by the messages that it carries.
    codespace: str
    log: str
    gas_used: int
    tx: Transaction = field(repr=False)


class Mempool:
    """The mempool's methods take a view of the state, which they may change but never commit."""

    def __init__(self) -> None:
        self.stalled = False
        self.gas_growth = 1.0
        self.panicking: set[int] = set()
        self.staged_failures: deque[Rejected] = deque()
        self.landed: list[Landed] = []
        self.by_hash: dict[str, Landed] = {}
        self._waiting: dict[str, Transaction] = {}

    def submit(
        self, latest: State, tx_bytes: bytes, chain_id: str, minimum_gas_price: Decimal
    ) -> None:
        """Acts as CheckTx, which runs no message, so only the block shows whether they succeed."""
        tx = wire.decode(tx_bytes)
        # The node's cache of seen transactions keeps those that succeeded, too.
        earlier = self.by_hash.get(tx.hash)
        if tx.hash in self._waiting or (earlier and earlier.code == 0):
            raise Rejected("sdk", 19, "")
        ante.admit(
            self.recheck(latest),
            tx,
            _meter(tx),
            verify_for_chain=chain_id,
            minimum_gas_price=minimum_gas_price,
        )
        self._waiting[tx.hash] = tx

    def simulate(self, latest: State, tx_bytes: bytes, meter: GasMeter) -> Transaction:
        tx, state = wire.decode(tx_bytes), self.recheck(latest)
        ante.admit(state, tx, meter)
        self._run(state, tx, meter)
        return tx

    def _run(self, state: State, tx: Transaction, meter: GasMeter) -> None:
        messages.run_all(state, tx.messages, meter)
        closes = (each for outer in tx.messages for each in (outer, *outer.inner))
        if any(c.type_url == wire.CLOSE and c.fields.id.dseq in self.panicking for c in closes):
            raise Rejected("undefined", 111222, _PANIC)

    def recheck(self, state: State) -> State:
        """Drops invalid transactions. Returns the state after the others' fees and sequences."""
        for tx in list(self._waiting.values()):
            admitted = state.fork()
            try:
                ante.admit(admitted, tx, _meter(tx))
                state = admitted
            except Rejected:
                del self._waiting[tx.hash]
        return state

    def fill_block(self, state: State) -> State:
        if not self.stalled:
            for tx in self._waiting.values():
                state = self._deliver(state, tx)
            self._waiting.clear()
        return state

    def _deliver(self, state: State, tx: Transaction) -> State:
        meter = GasMeter(tx.auth_info.fee.gas_limit, self.gas_growth)
        codespace, code, log = "", 0, ""
        try:
            admitted = state.fork()
            ante.admit(admitted, tx, meter)
            state = admitted  # From here on, the fee and the sequence are spent.
            if self.staged_failures:
                raise self.staged_failures.popleft()
            executed = state.fork()
            self._run(executed, tx, meter)
            state = executed
        except Rejected as error:
            codespace, code, log = error.codespace, error.code, error.log
        urls = [each.type_url for outer in tx.messages for each in (outer, *outer.inner)]
        self.landed.append(
            Landed(tx.hash, state.height, code, urls, codespace, log, meter.used, tx)
        )
        self.by_hash[tx.hash] = self.landed[-1]
        return state


def _meter(tx: Transaction) -> GasMeter:
    return GasMeter(tx.auth_info.fee.gas_limit)
